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

    def __str__(self) -> str:
        return f"{self.level.name.capitalize()}. {self.text}"


def as_warnings(texts: Iterable[str]) -> list[Caution]:
    """Empty texts are left out."""
    return [Caution(Level.WARNING, text) for text in texts if text]


def gravest_first(cautions: Iterable[Caution]) -> list[Caution]:
    """Each caution once. Those of one level keep their order."""
    return sorted(dict.fromkeys(cautions), key=lambda caution: -caution.level)
