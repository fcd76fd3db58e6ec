"""What the server knows of an exam.

One rule holds for every change, however it comes in: a result belongs to the `Inputs` that it was
made from. When an exam's inputs differ from them, it gets a new result.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from anomexpert.data.id_forms import is_placeholder
from anomexpert.data.identity import folded
from anomexpert.data.images.filing import Tags, texts_of, with_texts

DAMAGED = "damaged"
NOTICE = "withdrawn"
"""It is in the names of the DICOM objects that take a result back."""


@dataclass(frozen=True)
class Received:
    """One file of an exam."""

    instance: str
    """A digest of a scan's SOPInstanceUID. Any other file has its stored name here."""
    name: str = ""
    """What the uploader called it."""
    picture: str = ""
    """A digest of its pixels, or `DAMAGED`. It is empty if nobody has looked yet."""
    series: str = ""
    """A digest of a scan's SeriesInstanceUID, if that is known."""


@dataclass(frozen=True)
class Inputs:
    """All that a result depends on."""

    images: list[str]
    """The instance of each file."""
    case: str
    tags: Tags
    values: dict[str, str]
    """The clinical variables."""

    def has_identity_of(self, other: "Inputs") -> bool:
        return (self.case, texts_of(self.tags)) == (other.case, texts_of(other.tags))

    def has_values_of(self, other: "Inputs") -> bool:
        return _known(self.values) == _known(other.values)

    def equals(self, other: "Inputs") -> bool:
        is_alike = self.has_identity_of(other) and self.has_values_of(other)
        return is_alike and self.images == other.images


@dataclass(frozen=True)
class Result:
    number: int
    """1 for an exam's first result. Each later one replaces the one before."""
    time: str
    inputs: Inputs
    answer: str
    refer: str
    cautions: list[str]
    row: dict[str, Any]
    """Its row of `predictions.csv`."""
    entry: dict[str, Any]
    """What `POST /predict` answers."""
    variables: dict[str, str]
    """The clinical variables as the model read them."""
    has_training_image: bool | None
    has_training_patient: bool | None
    """Both are None if the model cannot tell."""
    report_uids: list[str] = field(default_factory=list)
    """The series and the instance of its structured report, if it has one."""
    lacks_objects: bool = False
    """Whether one of its DICOM objects could not be built."""


@dataclass(frozen=True)
class Exam:
    key: str
    """A digest. It alone names the exam in paths and logs."""
    case: str
    title: str = ""
    """The name that a user gave it, or the name of its folder."""
    files: dict[str, Received] = field(default_factory=dict)
    """By their stored names. A file stays listed after it is removed from the disk."""
    sent: Tags = field(default_factory=dict)
    """Whose exam it is, by its latest DICOM files."""
    corrected: dict[str, str] = field(default_factory=dict)
    """What a person typed in place of `sent`, by DICOM keyword."""
    from_sheet: dict[str, str] | None = None
    """Its clinical variables in the server's sheet, when that last had a row for it."""
    typed: dict[str, str] | None = None
    """The clinical variables that a person or a program gave."""
    opened: float = 0.0
    """When it last became pending, in seconds since 1970."""
    pending: bool = True
    """Whether it has changed since it was last decided."""
    result: Result | None = None
    """The latest that was made. `standing` is the one to use."""
    is_outdated: bool = False
    """Whether `result` no longer holds, and no other could take its place."""
    problem: str = ""
    """Why the exam as it is now has no result."""
    read: str = ""
    """When a person marked its present result as read."""
    withdrawn: str = ""
    """When it was withdrawn."""
    history: list[tuple[str, str]] = field(default_factory=list)
    """The time and a description of each correction, withdrawal and restoration."""
    unsent: list[str] = field(default_factory=list)
    """The files in `dicom/` that the PACS has not taken yet."""
    taken: list[str] = field(default_factory=list)
    """Those that it has taken. They are removed with the received files."""
    crashes: int = 0
    """How often the server was killed while it worked on this exam."""

    @cached_property
    def tags(self) -> Tags:
        return with_texts(self.sent, self.corrected)

    @cached_property
    def identity(self) -> dict[str, str]:
        """By DICOM keyword. What is unknown is absent."""
        return texts_of(self.tags)

    @property
    def study(self) -> str:
        """Its StudyInstanceUID. An exam of other files has none."""
        return self.sent.get("StudyInstanceUID", "")

    @property
    def patient(self) -> str:
        patient = self.identity.get("PatientID", "")
        return "" if is_placeholder(patient) else patient

    @property
    def accession(self) -> str:
        return self.identity.get("AccessionNumber", "")

    @property
    def values(self) -> dict[str, str]:
        """Its clinical variables, by their names in lower case."""
        given = [*(self.from_sheet or {}).items(), *(self.typed or {}).items()]
        return {folded(name): text for name, text in given}

    @property
    def inputs(self) -> Inputs:
        images = sorted(file.instance for file in self.files.values())
        return Inputs(images, self.case, self.tags, self.values)

    @property
    def standing(self) -> Result | None:
        """The result that the page, `predictions.csv` and the report show."""
        return None if self.withdrawn or self.is_outdated else self.result

    @property
    def unsent_notices(self) -> list[str]:
        return [name for name in self.unsent if NOTICE in name]

    @property
    def page(self) -> str:
        return f"cases/{self.key}.html"


@dataclass(frozen=True)
class Outcome:
    """What the worker has made of a pending exam. By default, its last result stands."""

    result: Result | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The content of the page and the DICOM objects, by their places in the folder."""
    problem: str = ""
    outdates: bool = False
    """Whether the last result no longer holds, though there is no new one."""


def digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _known(values: Mapping[str, str]) -> dict[str, str]:
    return {folded(name): text for name, text in values.items() if text}
