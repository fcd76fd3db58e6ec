"""A case: one exam's images, with one label."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from anomexpert.errors import InputError

SPLITS = ("train", "val", "test")
NO_IMAGE = "it is a report or a DICOMDIR, with no image"
_UID = re.compile(r"(?<![\d.])(?=[\d.]{24})[012](\.\d+){2,}")
_SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


@dataclass(frozen=True, slots=True)
class Image:
    """One frame of one file. Its plane and relevance are for evaluation, and often unknown."""

    file: Path
    frame: int = 0
    plane: str = field(default="", compare=False)
    relevance: float = field(default=math.nan, compare=False)
    found_in_folder: bool = field(default=False, compare=False, repr=False)
    """As against named by a row of its own. Runs of format 1 passed over some such files."""
    row: str = field(default="", compare=False, repr=False)
    """The row of a sheet that names it."""


@dataclass(frozen=True, slots=True)
class Case:
    """An unknown label or split is the empty string."""

    id: str
    images: tuple[Image, ...]
    patient: str
    label: str = ""
    split: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    diagnoses: tuple[str, ...] = ()
    """The parts of a multi-label case's label. Of a normal case, that label alone."""
    row: str = field(default="", compare=False, repr=False, kw_only=True)
    """Its first row in a sheet."""
    accession: str = field(default="", compare=False, repr=False, kw_only=True)

    @property
    def classes(self) -> tuple[str, ...]:
        """The groups that it counts in, for splits and tables."""
        return self.diagnoses or (self.label,)

    @property
    def name(self) -> str:
        return _case_name(self.id, self.accession)

    @property
    def whereabouts(self) -> str:
        """What else a person finds it by. It may be empty."""
        needs_patient = self.name != self.id and self.patient not in ("", self.id)
        patient = f"patient {with_short_uids(self.patient)!r}" if needs_patient else ""
        return ", ".join(filter(None, [patient, self.row and f"row {self.row}"]))

    @property
    def cited(self) -> str:
        """For a message: `'c1' (row 2)`, or `'accession A7' (patient 'P1', row 2)`."""
        return f"{self.name!r} ({self.whereabouts})" if self.whereabouts else repr(self.name)

    def at(self, file: Path) -> "Case":
        """With the row that names this file in place of its first."""
        rows = (image.row for image in self.images if image.file == file)
        return replace(self, row=next(rows, "") or self.row)


class Excluded(NamedTuple):
    case: str
    reason: str


class Skipped(NamedTuple):
    case: str
    file: Path
    reason: str


@dataclass
class Cohort:
    """What a source holds. Problems are collected, so that a user sees them all at once."""

    cases: list[Case] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    incomplete: set[str] = field(default_factory=set)
    """The cases that lack an image because of a problem."""
    unplaced: list[Skipped] = field(default_factory=list)
    """Files of a DICOM tree whose study cannot be read."""
    doubts: list[str] = field(default_factory=list)
    """Problems that runs of format 1 were not checked for. Their cases are in `cases` all the
    same, so that such a run can go on. Anything else refuses them like any problem."""

    accessions: dict[str, str] = field(default_factory=dict)
    """By case id, from a sheet or from its DICOM tree."""
    excluded: list[Excluded] = field(default_factory=list)
    """The cases that the user's rules leave out."""
    places: dict[tuple[str, str], str] = field(default_factory=dict)
    """By (case, ""), the sheet and the case's first row. By (case, column), another one."""

    def place(self, case: str, column: str) -> str:
        """The start of a message about one of a case's cells."""
        row = self.places.get((case, column), self.places.get((case, "")))
        name = _case_name(case, self.accessions.get(case, ""))
        return f"{row}: case {name!r}" if row else f"Case {name!r}"

    def sound_cases(self) -> list[Case]:
        raise_problems(self.problems + self.doubts)
        return self.cases


def raise_problems(problems: list[str], shown: int = 3) -> None:
    if problems:
        rest = [f"There are {len(problems) - shown} more."] if len(problems) > shown else []
        raise InputError("\n".join(problems[:shown] + rest))


def some_cases(cases: Sequence[Case], limit: int = 5) -> str:
    """Cite the first few, and count the rest."""
    rest = f" and {len(cases) - limit} more" if len(cases) > limit else ""
    return ", ".join(case.cited for case in cases[:limit]) + rest


def _case_name(case_id: str, accession: str) -> str:
    """Its id, unless that is a DICOM UID, which nobody can read or look up."""
    if accession:
        return _UID.sub(lambda _: f"accession {accession}", case_id)
    return with_short_uids(case_id)


def with_short_uids(text: str) -> str:
    """The UIDs of one scanner begin alike, so their ends are kept."""
    return _UID.sub(lambda uid: f"…{uid[0][-10:]}", text)


def in_reading_order(images: Iterable[Image]) -> tuple[Image, ...]:
    """By file name first, so that an exam keeps its order when it is copied into one folder."""
    return tuple(sorted(images, key=lambda image: (image.file.name, str(image.file), image.frame)))


def without_repeats(cases: Sequence[Case]) -> list[Case]:
    """Each image once, in the first case that has it."""
    first_case = {image: case.id for case in reversed(cases) for image in case.images}
    thinned = [
        replace(case, images=tuple(i for i in case.images if first_case[i] == case.id))
        for case in cases
    ]
    return [case for case in thinned if case.images]


def split_named(text: str) -> str | None:
    name = _SPLIT_SPELLINGS.get(text.casefold(), text.casefold())
    return name if name in SPLITS else None


def is_synthetic(cases: Iterable[Case]) -> bool:
    return any(case.metadata.get("synthetic") == "yes" for case in cases)
