"""What a case can have or lack: a class, a grade or worse, or any anomaly."""

from dataclasses import dataclass

ANY_ANOMALY = "any anomaly"


@dataclass(frozen=True)
class Condition:
    """A case has the condition if it has any of `classes`."""

    name: str
    classes: tuple[str, ...]
