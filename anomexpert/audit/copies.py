"""The images that several cases share: what they mean for training, and their tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from anomexpert.data.cases import Case, Image, with_short_uids
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.copies import picture_numbers
from anomexpert.data.names import path_in
from anomexpert.data.ties import counted_by_patient, described
from anomexpert.errors import some
from anomexpert.pages.cautions import Caution, Level
from anomexpert.pages.text_table import TextTable

COPIES_FILE = "copies.csv"
LEAK, TWO_PATIENTS, ONE_PATIENT = "two splits", "two patients", "two cases of one patient"
_BOUNDARIES = {LEAK: "split", TWO_PATIENTS: "patient", ONE_PATIENT: "id"}
"""The widest first, each with the field in which the cases on its two sides differ."""
_SHOWN_CONTRADICTIONS = 3
Place = tuple[Case, Image]


@dataclass(frozen=True)
class Picture:
    """One picture, with every place at which the source has it or a copy of it."""

    places: list[Place]

    @cached_property
    def cases(self) -> list[Case]:
        return list({case.id: case for case, _ in self.places}.values())

    @cached_property
    def boundary(self) -> str:
        """The widest one that it crosses. Empty if a single case has it."""
        return _boundary_between(self.cases)

    @property
    def has_two_labels(self) -> bool:
        return len(set(map(_label, self.cases))) > 1

    def example(self, side: str = "") -> list[Place]:
        """Two places whose cases differ in this field. By default, across its boundary."""
        side, (first, image) = side or _BOUNDARIES[self.boundary], self.places[0]
        across = [p for p in self.places if getattr(p[0], side) != getattr(first, side)]
        return [(first, image), next((p for p in across if p[1] != image), across[0])]

    def pairs(self) -> Iterator[tuple[Place, Place]]:
        """Each later place with the first in another case. All pairs could be millions."""
        first, second = self.example("id")
        for place in self.places[1:]:
            yield (second if place[0].id == first[0].id else first), place


def pictures_in(cases: Sequence[Case], cache: ImageCache) -> list[Picture]:
    """Every picture that is not blank, also those with no copy."""
    numbers = picture_numbers(cases, cache)
    places: dict[int, list[Place]] = defaultdict(list)
    for case, keys in zip(cases, cache.case_keys(cases), strict=True):
        for image, key in zip(case.images, keys, strict=True):
            if key in numbers:
                places[numbers[key]].append((case, image))
    return list(map(Picture, places.values()))


def copy_cautions(pictures: Sequence[Picture]) -> Iterator[Caution]:
    """One for each kind of finding. The check of the splits reports the leaks."""
    if found := [picture for picture in pictures if picture.boundary == TWO_PATIENTS]:
        yield Caution(
            Level.WARNING,
            f"{_summed_up(found, TWO_PATIENTS)} Patients who share an image are not independent, "
            "so intervals count them as one. If they are one person, give them one id in the "
            "patient column.",
        )
    if found := [picture for picture in pictures if picture.boundary == ONE_PATIENT]:
        yield Caution(Level.NOTE, _summed_up(found, ONE_PATIENT))
    if found := [picture for picture in pictures if picture.has_two_labels]:
        example = found[0].example("label")
        labels = " and ".join(repr(case.label) for case, _ in example)
        yield Caution(
            Level.WARNING,
            f"Images under different labels: {len(found):,}, such as {described(example)}, which "
            f"are labelled {labels}.",
        )
    if pairs := _contradictions(pictures):
        shown = [
            f"{one.cited} is {one.label!r} and {other.cited} is {other.label!r}"
            for one, other in pairs[:_SHOWN_CONTRADICTIONS]
        ]
        rest = len(pairs) - len(shown)
        yield Caution(
            Level.SERIOUS,
            f"Cases with the same images have different labels: {'; '.join(shown)}"
            f"{f'; and {rest:,} more' if rest else ''}. Correct the labels, or remove the copies.",
        )


def by_patients(copies: Sequence[Picture]) -> list[list[Picture]]:
    """The pictures that the same patients share, together. The gravest come first."""

    def gravity(pictures: list[Picture]) -> tuple[int, bool, int]:
        widest = min(list(_BOUNDARIES).index(picture.boundary) for picture in pictures)
        return widest, not any(picture.has_two_labels for picture in pictures), -len(pictures)

    groups = defaultdict(list)
    for picture in sorted(copies, key=lambda picture: gravity([picture])):
        groups[frozenset(case.patient for case in picture.cases)].append(picture)
    return sorted(groups.values(), key=gravity)


def patients_table(groups: Sequence[Sequence[Picture]]) -> TextTable:
    """One row for each group of `by_patients`."""
    rows = []
    for pictures in groups:
        cases = [case for picture in pictures for case in picture.cases]
        patients, splits, labels = (
            dict.fromkeys(getattr(case, name) for case in cases)
            for name in ("patient", "split", "label")
        )
        names = with_short_uids(some(patients))
        rows.append(
            [names, len(pictures), pictures[0].boundary, " / ".join(splits), " / ".join(labels)]
        )
    header = ["Patients", "Shared images", "Across", "Splits", "Labels"]
    return TextTable("The patients who share images", header, rows)


def pairs_table(copies: Sequence[Picture]) -> pd.DataFrame:
    """The content of `COPIES_FILE`. The rows of one picture have the same number."""

    def cells(prefix: str, case: Case, image: Image) -> dict[str, object]:
        own = {"case": case.id, "patient": case.patient, "split": case.split, "label": case.label}
        where = {"row": image.row or case.row, "file": path_in(case, image.file)}
        return {prefix + name: v for name, v in (own | where | {"frame": image.frame}).items()}

    return pd.DataFrame(
        {"picture": number, "across": _boundary_between([one[0], other[0]])}
        | cells("", *one)
        | cells("copy_", *other)
        for number, picture in enumerate(copies, 1)
        for one, other in picture.pairs()
    )


def _boundary_between(cases: Sequence[Case]) -> str:
    crossed = (b for b, side in _BOUNDARIES.items() if len({getattr(c, side) for c in cases}) > 1)
    return next(crossed, "")


def _label(case: Case) -> str | float:
    """The numbers 55 and 55.0 are one label."""
    return case.label if case.number is None else case.number


def _summed_up(pictures: Sequence[Picture], boundary: str) -> str:
    counts = counted_by_patient(picture.cases for picture in pictures)
    return (
        f"Images under {boundary}: {len(pictures):,}, {counts}. The first is "
        f"{described(pictures[0].example())}."
    )


def _contradictions(pictures: Sequence[Picture]) -> list[tuple[Case, Case]]:
    """Cases with other labels may share a view. If they share all views, a label is wrong."""
    cases = {case.id: case for picture in pictures for case in picture.cases}
    pictures_of = defaultdict(list)
    for number, picture in enumerate(pictures):
        for case in picture.cases:
            pictures_of[case.id].append(number)
    first_with: dict[tuple[int, ...], Case] = {}
    pairs = [(first_with.setdefault(tuple(pictures_of[id]), c), c) for id, c in cases.items()]
    return [(first, case) for first, case in pairs if _label(first) != _label(case)]
