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
OTHER_MODALITY = "its DICOM modality is not ultrasound"
MASK = "it is a mask or a blank picture, and no scan"
SCREENSHOT = "it is a DICOM secondary capture beside original scans, and may show the report"
RARE = "(other)"
"""What a report prints in place of a text that few patients have."""
_UID = re.compile(r"(?<![\d.])(?=[\d.]{24})[012](\.\d+){2,}")
_SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
Box = tuple[int, int, int, int]
"""Left, top, width and height, in pixels."""


@dataclass(frozen=True, slots=True)
class Image:
    """One frame of one file. Its plane and relevance are for evaluation, and often unknown."""

    file: Path
    frame: int = 0
    plane: str = field(default="", compare=False)
    relevance: float = field(default=math.nan, compare=False)
    found_in_folder: bool = field(default=False, compare=False, repr=False)
    """True if the file was found by listing a folder, and false if a row of a sheet names it."""
    row: str = field(default="", compare=False, repr=False)
    """The row of the sheet that names the file or its folder."""
    mask: Path | Box | str | None = field(default=None, compare=False, repr=False)
    """An outline of the finding. It is read, and so checked, only for a model with heat maps."""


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
    """The parts of a multi-label case's label. A normal case has that label as its only part."""
    number: float | None = field(default=None, compare=False, repr=False, kw_only=True)
    """The label's value, if the label is a number. Such a case has no classes."""
    row: str = field(default="", compare=False, repr=False, kw_only=True)
    """Its first row in a sheet."""
    accession: str = field(default="", compare=False, repr=False, kw_only=True)
    hides_accession: bool = field(default=False, compare=False, repr=False, kw_only=True)
    """If so, only messages cite it, and no page does."""
    patient_ids: frozenset[str] = field(
        default=frozenset(), compare=False, repr=False, kw_only=True
    )
    """The ids by which another source may know the patient. A count from 1 is no such id."""
    links: frozenset[tuple[str, str]] = field(
        default=frozenset(), compare=False, repr=False, kw_only=True
    )
    """Why it is one person with other cases: a reason, such as "the same 'MRN'", and the value."""
    copies: dict[int, Image] = field(default_factory=dict, compare=False, repr=False, kw_only=True)
    """Its images that other cases have too. Copies of one picture have the same number."""
    counts_as: str = field(default="", compare=False, repr=False, kw_only=True)
    """Read it as `person`. It is empty until the cases of a source have been compared."""
    stays_with: str = field(default="", compare=False, repr=False, kw_only=True)
    """Read it as `group`."""
    private: tuple[str, ...] = field(default=(), compare=False, repr=False, kw_only=True)
    """The metadata columns that may identify a patient, and that no output holds."""
    rare: tuple[str, ...] = field(default=(), compare=False, repr=False, kw_only=True)
    """The other columns in which few patients share its text."""
    root: Path | None = field(default=None, compare=False, repr=False, kw_only=True)
    """The folder from which outputs give the paths of its files."""

    @property
    def person(self) -> str:
        """Who counts for this case in an interval or a promise. Several patients may be one."""
        return self.counts_as or self.patient

    @property
    def group(self) -> str:
        """The cases of one group stay in one split. A group holds one or more whole persons."""
        return self.stays_with or self.person

    @property
    def shown(self) -> dict[str, str]:
        """The metadata that a report may print."""
        cells = self.metadata | dict.fromkeys(self.rare, RARE)
        return {name: text for name, text in cells.items() if name not in self.private}

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes in which the case counts, for splits and tables."""
        return self.diagnoses or (self.label,) if self.number is None else ()

    @property
    def name(self) -> str:
        return _case_name(self.id, "" if self.hides_accession else self.accession)

    @property
    def whereabouts(self) -> str:
        """The patient and the row, where they help a person to find the case. It may be empty."""
        needs_patient = self.name != self.id and self.patient not in ("", self.id)
        patient = f"patient {with_short_uids(self.patient)!r}" if needs_patient else ""
        return ", ".join(filter(None, [patient, self.row and f"row {self.row}"]))

    @property
    def cited(self) -> str:
        """For a message: `'c1' (row 2)`, or `'accession A7' (patient 'P1', row 2)`."""
        name = _case_name(self.id, self.accession)
        return f"{name!r} ({self.whereabouts})" if self.whereabouts else repr(name)

    def at(self, file: Path) -> "Case":
        """The same case, cited by the row that names this file instead of its first row."""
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
    """The files of a DICOM tree whose study cannot be read."""
    doubts: list[str] = field(default_factory=list)
    """Problems that leave their cases in `cases`. A stored run that was started with those cases
    can still use them. Everything else treats a doubt like any other problem."""
    accessions: dict[str, str] = field(default_factory=dict)
    """The accession number of each case id, from a sheet or from its DICOM tree."""
    excluded: list[Excluded] = field(default_factory=list)
    """The cases that the user's rules leave out."""
    places: dict[tuple[str, str], str] = field(default_factory=dict)
    """The sheet and row of each (case, column). The column "" stands for the case's first row."""
    unkept: dict[str, dict[str, str]] = field(default_factory=dict)
    """The columns that `keep_columns` drops, by case id. One of them may name the patient."""
    names_patients: bool = False
    """Whether the source says who each case's patient is."""
    is_regrouped: bool = False
    """Whether DICOM headers or the folders' names showed that some cases have the same patient."""
    roots: set[Path] = field(default_factory=set)
    """The folders from which outputs give paths."""

    def place(self, case: str, column: str) -> str:
        """The start of a message about one of a case's cells."""
        row = self.places.get((case, column), self.places.get((case, "")))
        name = _case_name(case, self.accessions.get(case, ""))
        return f"{row}: case {name!r}" if row else f"Case {name!r}"

    def without_cases(self) -> "Cohort":
        """A copy that a later step fills again, without changing this cohort's lists."""
        return replace(self, cases=[], problems=list(self.problems), skipped=list(self.skipped))

    def sound_cases(self) -> list[Case]:
        raise_problems(self.problems + self.doubts)
        return self.cases


def raise_problems(problems: list[str]) -> None:
    """Show the first three, and count the rest."""
    if problems:
        rest = [f"And {len(problems) - 3} more."] if problems[3:] else []
        raise InputError("\n".join(problems[:3] + rest))


def some_cases(cases: Sequence[Case]) -> str:
    """Cite the first five, and count the rest."""
    rest = f" and {len(cases) - 5} more" if cases[5:] else ""
    return ", ".join(case.cited for case in cases[:5]) + rest


def _case_name(case_id: str, accession: str) -> str:
    """The case's id. A DICOM UID is hard to read, so the accession number takes its place."""
    if accession:
        return _UID.sub(lambda _: f"accession {accession}", case_id)
    return with_short_uids(case_id)


def with_short_uids(text: str) -> str:
    """Keep only the end of each UID, since all UIDs of one scanner begin alike."""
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


def metadata_columns(cases: Iterable[Case]) -> list[str]:
    return list(dict.fromkeys(name for case in cases for name in case.metadata))


def is_synthetic(cases: Iterable[Case]) -> bool:
    return any(case.metadata.get("synthetic") == "yes" for case in cases)
