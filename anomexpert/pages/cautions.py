"""What a reader must know before believing a result. A terminal, a page and Word show it alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum


class Level(IntEnum):
    NOTE = 0
    """It explains the result, and casts no doubt on it."""
    WARNING = 1
    """The result is rough, or may not mean what it seems to."""
    SERIOUS = 2
    """The result must not be reported as it is."""


@dataclass(frozen=True)
class Caution:
    level: Level
    text: str
    step: str = ""
    """What to do about it, in a sentence that follows "Next:"."""
    command: str = ""
    """To be typed as it stands. It follows the step."""

    def __str__(self) -> str:
        step = self.step and f"Next: {self.step}"
        return " ".join(filter(None, [self.statement, step, self.command]))

    @property
    def statement(self) -> str:
        """For a reader who cannot act on it, such as one who was handed the model."""
        return f"{self.level.name.capitalize()}. {self.text}"


def as_warnings(texts: Iterable[str], step: str = "") -> list[Caution]:
    """Empty texts are left out."""
    return [Caution(Level.WARNING, text, step) for text in texts if text]


def gravest_first(cautions: Iterable[Caution]) -> list[Caution]:
    """Each caution once. Those of one level keep their order."""
    return sorted(dict.fromkeys(cautions), key=lambda caution: -caution.level)
