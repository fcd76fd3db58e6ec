"""Labels for exams that are already known. A row names a case, an accession or a patient."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from anomexpert.data.cases import raise_problems
from anomexpert.data.identity import canonical
from anomexpert.data.metadata import SEVERAL
from anomexpert.data.sources.case_rows import CaseRows
from anomexpert.data.sources.cells import Row, RowName, damaged_cells, filled_cells
from anomexpert.data.sources.keyed_rows import KeyedRows
from anomexpert.data.sources.labels import flag_columns, read_labels
from anomexpert.data.sources.sheet_format import (
    SheetFormat,
    column_positions,
    headers_of,
    kept_metadata,
)
from anomexpert.data.sources.sheet_rows import read_rows
from anomexpert.data.sources.sheets import rename_labels
from anomexpert.errors import InputError, require
from anomexpert.tasks.target import NOVELTY, SINGLE, TargetFormat


class ExamIds(NamedTuple):
    """From the most specific to the least. An unknown one is empty."""

    case: str
    accession: str
    patient: str


class LabelRows(NamedTuple):
    """What the sheet says of one exam. All of it is empty if no row names the exam."""

    label: str
    patient: str
    metadata: dict[str, str]


def labels_of_exams(
    sheet: Path, exams: Sequence[ExamIds], layout: SheetFormat, target: TargetFormat
) -> tuple[list[LabelRows], list[str]]:
    """Each exam's rows, and warnings. A row is matched by the most specific id that it has."""
    rows, metadata, warnings = _read(sheet, layout, target)
    rows_with: dict[str, list[Row]] = defaultdict(list)
    for number, row in rows:
        rows_with[next((key for key in ExamIds._fields if key in row), "")].append((number, row))
    keyed = [KeyedRows(rows_with[key], itemgetter(key), key, str(sheet)) for key in ExamIds._fields]
    gathered = [CaseRows() for _ in exams]
    patients_of: dict[tuple[RowName, str], set[str]] = defaultdict(set)
    for exam, exam_rows in zip(exams, gathered, strict=True):
        for by_key, value in zip(keyed, exam, strict=True):
            for number, row in by_key.rows_of(value):
                exam_rows.add(number, row, [])
                patients = map(canonical, (exam.patient, row.get("patient", "")))
                patients_of[number, by_key.key].update(filter(None, patients))
    problems = [
        f"{sheet}, row {number}: its {key} belongs to another patient, or to several. Correct the "
        "row, or name the case."
        for (number, key), patients in patients_of.items()
        if len(patients) > 1
    ]
    problems += [problem for by_key in keyed for problem in by_key.misspellings()]
    unmatched = [number for by_key in keyed for number in by_key.unused()]
    unmatched += [number for number, _ in rows_with[""]]
    if unmatched:
        warnings.append(
            f"Rows of {sheet.name} that name no exam: {len(unmatched)}, such as row {unmatched[0]}."
        )

    labels = []
    for exam, found_rows in zip(exams, gathered, strict=True):
        cells = {name: SEVERAL.join(sorted(found_rows.values[name])) for name in metadata}
        try:
            label = found_rows.only("label", "Correct it, or name each exam by case or accession.")
            if any(found_rows.values[key] for key in ExamIds._fields):
                label = label or layout.rename_labels.get("", "")
            labels.append(LabelRows(label, next(iter(found_rows.values["patient"]), ""), cells))
        except InputError as error:
            problems.append(f"{sheet}: case {exam.case!r} {error}")
    raise_problems(problems)
    return labels, warnings


def _read(
    sheet: Path, layout: SheetFormat, target: TargetFormat
) -> tuple[list[Row], list[str], list[str]]:
    """The rows, the names of the metadata columns, and warnings."""
    keys = [name for key in ExamIds._fields for name in headers_of(key, layout)]
    labels = [[name] for name in target.columns] or [headers_of("label", layout)]
    advice = "It needs label, and case, accession or patient. Map others in --data.sheet.columns."
    header, lines, warnings = read_rows(sheet, [keys, *labels], layout.encoding, advice)
    positions = column_positions(header, layout, str(sheet))
    flags, rows = flag_columns(target, positions), filled_cells(lines, positions)
    require(rows, f"{sheet} has a header and no rows.")
    damaged = damaged_cells(rows, [*ExamIds._fields, "label"], str(sheet), warnings)
    if target.kind in (SINGLE, NOVELTY):
        rename_labels(rows, layout.rename_labels)
    invalid = read_labels(rows, target, flags, layout.rename_labels)
    raise_problems([text for _, text in damaged] + [f"{sheet}, {text}" for text in invalid])
    metadata = kept_metadata(header, positions, layout, str(sheet))
    return rows, [n for n in metadata if n != "accession" and n not in flags.values()], warnings
