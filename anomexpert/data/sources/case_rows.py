"""Combines the rows of a sheet that belong to one case."""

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
_ADVICE_FOR_CASES = (
    "Correct it if it is a mistake. If these are twins, or two pregnancies or visits, keep both: "
    "give them different case ids and the same patient."
)
_ADVICE_FOR_STUDIES = (
    "Correct it if it is a mistake. If these are two pregnancies or visits, keep both, and give "
    "each row its study's accession. If twins share this study, put each twin's files into a "
    "folder. Then list the folders as two cases of one patient, in a sheet with case and image "
    "columns."
)


@dataclass
class CaseRows:
    """The images and values of one case, collected row by row."""

    images: list[tuple[Image, str]] = field(default_factory=list)
    """Each image, with the label in its row."""
    values: dict[str, dict[str, RowName]] = field(default_factory=lambda: defaultdict(dict))
    """Column → each value → the first row that has it."""

    def add(self, number: RowName, row: dict[str, str], images: Sequence[Image]) -> None:
        self.images += [(image, row.get("label", "")) for image in images]
        for name, value in row.items():
            if name not in _PER_IMAGE:
                self.values[name].setdefault(value, number)

    def lacks(self, row: dict[str, str]) -> bool:
        """Whether `row` has a value that no earlier row of the case has."""
        return any(value not in self.values[name] for name, value in row.items())

    def only(self, column: str, advice: str = "Correct it.") -> str:
        """The case's value in this column. It is an error if its rows have different values."""
        values = self.values[column]
        where = ", ".join(f"{value!r} in row {number}" for value, number in values.items())
        require(len(values) < 2, f"has more than one {column}: {where}. {advice}")
        return next(iter(values), "")


@dataclass(frozen=True)
class CaseMaker:
    layout: SheetFormat
    metadata: list[str]
    labelled: bool
    source: str
    blank_label: str = ""
    """The label of a case whose label cells are all empty."""

    def add_cases(
        self, cohort: Cohort, by_case: dict[str, CaseRows], spelling: dict[str, str]
    ) -> None:
        """All spellings of an id become one case. If their rows disagree, they stay apart."""
        spellings = defaultdict(list)
        for case_id in by_case:
            spellings[spelling[case_id]].append(case_id)
        for case_id, written in sorted(spellings.items()):
            rows = _merged([by_case[name] for name in written])
            named = self._named(case_id, rows, cohort.accessions.get(case_id, ""))
            cohort.accessions[case_id] = named.accession
            try:
                cohort.cases.append(self._case(named, rows))
                self._note_places(cohort, case_id, rows)
            except InputError as error:
                if len(written) == 1:
                    cohort.problems.append(f"{self.source}: case {named.cited} {error}")
                    continue
                names = " and ".join(map(ascii, written))
                cohort.doubts.append(f"{self.source}: the case that is spelled {names} {error}")
                cohort.incomplete.update(written)
                for name in written:
                    self.add_cases(cohort, {name: by_case[name]}, {name: name})

    def _note_places(self, cohort: Cohort, case_id: str, rows: CaseRows) -> None:
        first = next(iter(rows.values["case"].values()))
        cohort.places[case_id, ""] = f"{self.source}, row {first}"
        for name in self.metadata:
            if later := [row for row in rows.values[name].values() if row != first]:
                cohort.places[case_id, name] = f"{self.source}, row {later[-1]}"

    def _named(self, case_id: str, rows: CaseRows, dicom_accession: str) -> Case:
        """A case with only what a message needs to name it. Its rows need not agree."""
        columns = [name for name in self.metadata if "accession" in name.casefold()]
        accessions = [value for name in columns for value in rows.values.get(name, ())]
        if dicom_accession and (columns or self.layout.keep_columns is None):
            accessions = [dicom_accession]
        return Case(
            case_id,
            (),
            next(iter(rows.values["patient"]), ""),
            row=str(next(iter(rows.values["case"].values()))),
            accession=next(iter(accessions), ""),
        )

    def _case(self, named: Case, rows: CaseRows) -> Case:
        advice = _ADVICE_FOR_STUDIES if self.layout.dicom_folder else _ADVICE_FOR_CASES
        if self.layout.label_precedence and rows.values["label"]:
            label, images = self._by_precedence(rows)
        else:
            label, images = rows.only("label", advice), [image for image, _ in rows.images]
        label = label or self.blank_label
        require(
            label or not self.labelled,
            "has no label. Fill it in, or leave the case out with --data.select.drop_unlabelled "
            "true. If an empty cell means normal, set --data.sheet.rename_labels \"{'': Normal}\".",
        )
        return replace(
            named,
            images=in_reading_order(self._each_once(images)),
            patient=self._person(rows.only("patient") or named.id),
            label=label,
            split=rows.only("split"),
            metadata={
                name: SEVERAL.join(sorted(rows.values.get(name, ()))) for name in self.metadata
            },
        )

    def _each_once(self, images: Sequence[Image]) -> list[Image]:
        """A row that was pasted twice must not give its image twice the weight."""
        kept: dict[Image, Image] = {}
        for image in images:
            first = kept.setdefault(image, image)
            if image.mask in (None, first.mask):
                continue
            if first.mask is None:
                kept[image] = replace(first, mask=image.mask)
            elif self.labelled:
                raise InputError(
                    f"has two masks of {image.file.name}, in rows {first.row} and {image.row}. "
                    "Draw all its findings in one mask file."
                )
        return list(kept.values())

    def _by_precedence(self, rows: CaseRows) -> tuple[str, list[Image]]:
        """The strongest label, and the images. Those with that label are the relevant ones."""
        order = [canonical(label) for label in self.layout.label_precedence]
        unknown = [label for label in rows.values["label"] if canonical(label) not in order]
        require(not unknown, f"has the label {some(unknown)}, which sheet.label_precedence lacks.")
        label = min(rows.values["label"], key=lambda label: order.index(canonical(label)))
        is_finding = canonical(label) != order[-1]
        return label, [
            replace(image, relevance=float(is_finding and image_label == label))
            if image_label and math.isnan(image.relevance)
            else image
            for image, image_label in rows.images
        ]

    @cached_property
    def _person(self) -> Callable[[str], str]:
        return person_finder(self.layout)


def check_patients(cohort: Cohort, by_case: dict[str, CaseRows], source: str) -> None:
    named = {canonical(case_id) for case_id, rows in by_case.items() if rows.values["patient"]}
    nameless = [case_id for case_id in by_case if canonical(case_id) not in named]
    if nameless and named:
        rows = [row for case_id in nameless for row in by_case[case_id].values["case"].values()]
        cohort.problems.append(
            f"{source}: cases {some(nameless)} have no patient, and others do. "
            f"Fill it in for every case, starting with row {rows[0]}."
        )
    cohort.names_patients = bool(named)


def joined_cells(
    by_case: dict[str, CaseRows], column: str, spelling: dict[str, str]
) -> dict[str, str]:
    """Each case's values in a column."""
    return {
        spelling[case_id]: SEVERAL.join(sorted(rows.values.get(column, ())))
        for case_id, rows in by_case.items()
    }


def person_finder(layout: SheetFormat) -> Callable[[str], str]:
    """A function that follows `same_patient` to its end. In a cycle, the smallest id wins."""
    other_names = {canonical(name): other for name, other in layout.same_patient.items()}

    def person(patient: str) -> str:
        passed = []
        while patient not in passed:
            passed.append(patient)
            patient = other_names.get(canonical(patient), patient)
        return min(passed[passed.index(patient) :])

    return person


def _merged(parts: Sequence[CaseRows]) -> CaseRows:
    whole = CaseRows()
    for part in parts:
        whole.images += part.images
        for name, values in part.values.items():
            whole.values[name] |= values
    return whole
