"""From all the rows of one case to that case."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from anomexpert.data.cases import Case, Cohort, Image, in_reading_order
from anomexpert.data.identity import canonical
from anomexpert.data.metadata import SEVERAL
from anomexpert.data.sources.cells import RowName
from anomexpert.data.sources.sheet_format import SheetFormat
from anomexpert.errors import InputError, require, some

_PER_IMAGE = ("image", "plane", "relevance")


@dataclass
class CaseRows:
    """What the rows of one case have said so far."""

    images: list[tuple[Image, str]] = field(default_factory=list)
    """Each with its own row's label."""
    values: dict[str, dict[str, RowName]] = field(default_factory=lambda: defaultdict(dict))
    """Column → each value → the first row that has it."""

    def add(self, number: RowName, row: dict[str, str], images: Sequence[Image]) -> None:
        self.images += [(image, row.get("label", "")) for image in images]
        for name, value in row.items():
            if name not in _PER_IMAGE:
                self.values[name].setdefault(value, number)

    def lacks(self, row: dict[str, str]) -> bool:
        """Whether the row says anything that the rows so far have not."""
        return any(value not in self.values[name] for name, value in row.items())

    def only(self, column: str) -> str:
        values = self.values[column]
        where = ", ".join(f"{value!r} in row {number}" for value, number in values.items())
        require(
            len(values) < 2,
            f"has more than one {column}: {where}. Correct it, or, if these are different fetuses "
            "or visits, make each a case of its own.",
        )
        return next(iter(values), "")


@dataclass(frozen=True)
class CaseMaker:
    layout: SheetFormat
    metadata: list[str]
    labelled: bool
    source: str

    def add_cases(
        self, cohort: Cohort, by_case: dict[str, CaseRows], spelling: dict[str, str]
    ) -> None:
        """One case for all the spellings of an id, if their rows agree."""
        spellings = defaultdict(list)
        for case_id in by_case:
            spellings[spelling[case_id]].append(case_id)
        for case_id, written in sorted(spellings.items()):
            try:
                rows = _together([by_case[name] for name in written])
                cohort.cases.append(self._case(case_id, rows))
                cohort.places |= self._places(case_id, rows)
            except InputError as error:
                if len(written) == 1:
                    cohort.problems.append(f"{self.source}: case {case_id!r} {error}")
                    continue
                names = " and ".join(map(ascii, written))
                cohort.doubts.append(f"{self.source}: the case that is spelled {names} {error}")
                cohort.incomplete.update(written)
                for name in written:
                    self.add_cases(cohort, {name: by_case[name]}, {name: name})

    def _places(self, case_id: str, rows: CaseRows) -> dict[tuple[str, str], str]:
        first = next(iter(rows.values["case"].values()))
        later = {
            name: row
            for name in self.metadata
            for row in rows.values[name].values()
            if row != first
        }
        return {
            (case_id, name): f"{self.source}, row {n}" for name, n in ({"": first} | later).items()
        }

    def _case(self, case_id: str, rows: CaseRows) -> Case:
        if self.layout.label_precedence and rows.values["label"]:
            label, images = self._by_precedence(rows)
        else:
            label, images = rows.only("label"), [image for image, _ in rows.images]
        first_row = next(iter(rows.values["case"].values()))
        require(
            label or not self.labelled,
            f"(row {first_row}) has no label. Fill it in, or remove the case, as "
            "--data.select.drop_unlabelled true does.",
        )
        return Case(
            case_id,
            # A row that was pasted twice must not give its image twice the weight.
            in_reading_order(dict.fromkeys(images)),
            self._person(rows.only("patient") or case_id),
            label,
            rows.only("split"),
            {name: SEVERAL.join(sorted(rows.values.get(name, ()))) for name in self.metadata},
        )

    def _by_precedence(self, rows: CaseRows) -> tuple[str, list[Image]]:
        """The strongest label, and the images with the relevance that follows from theirs."""
        order = [canonical(label) for label in self.layout.label_precedence]
        unknown = [label for label in rows.values["label"] if canonical(label) not in order]
        require(not unknown, f"has the label {some(unknown)}, which sheet.label_precedence lacks.")
        label = min(rows.values["label"], key=lambda label: order.index(canonical(label)))
        is_finding = canonical(label) != order[-1]
        return label, [
            replace(image, relevance=float(is_finding and own == label))
            if own and math.isnan(image.relevance)
            else image
            for image, own in rows.images
        ]

    @cached_property
    def _person(self) -> Callable[[str], str]:
        return person_finder(self.layout)


def person_finder(layout: SheetFormat) -> Callable[[str], str]:
    """To the end of a patient's chain of other names, or to the least name of a circle."""
    other_names = {canonical(name): other for name, other in layout.same_patient.items()}

    def person(patient: str) -> str:
        passed = []
        while patient not in passed:
            passed.append(patient)
            patient = other_names.get(canonical(patient), patient)
        return min(passed[passed.index(patient) :])

    return person


def _together(parts: Sequence[CaseRows]) -> CaseRows:
    whole = CaseRows()
    for part in parts:
        whole.images += part.images
        for name, values in part.values.items():
            whole.values[name] |= values
    return whole
