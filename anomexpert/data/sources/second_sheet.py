"""Joins a sheet of clinical variables to the cases, by case, by patient or by another column."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from anomexpert.data.cases import Case, Cohort
from anomexpert.data.clinical import ClinicalFormat, with_checked_values, without_sentinels
from anomexpert.data.identity import canonical, folded, visible
from anomexpert.data.metadata import SEVERAL, header_words
from anomexpert.data.privacy import with_private_columns
from anomexpert.data.selection import CohortRules, selected
from anomexpert.data.sources.case_rows import person_finder
from anomexpert.data.sources.cells import Row, damaged_cells, filled_cells
from anomexpert.data.sources.sheet_format import ROLES, SheetFormat, headers_of
from anomexpert.data.sources.sheet_rows import name_of, read_rows
from anomexpert.data.variables import column_named
from anomexpert.errors import InputError, require, some

# No header is empty, so no variable can have this name.
_KEY = ""


def chosen_with_variables(
    cohort: Cohort,
    clinical: ClinicalFormat,
    rules: CohortRules,
    layout: SheetFormat,
    source: str | Path | pd.DataFrame,
    labelled: bool,
) -> Cohort:
    """Join the variables, apply the rules, and check the values of the cases that remain.

    A rule may use a variable, and a case that the rules leave out needs no values.
    """
    if not clinical.columns:
        require(
            clinical.sheet is None and clinical == ClinicalFormat(),
            "data.clinical needs the names of the variables, as in --data.clinical.columns "
            "'[age, sex]'.",
        )
        return selected(with_private_columns(cohort, layout.keep_columns), rules, labelled)
    kept = clinical.columns if layout.keep_columns is None else layout.keep_columns
    dropped = [name for name in clinical.columns if not column_named(name, kept)]
    require(not dropped, f"sheet.keep_columns lacks the clinical variables {some(dropped)}.")
    beside = Path() if isinstance(source, pd.DataFrame) else Path(source).expanduser().parent
    cohort, without_row = _joined(cohort, clinical, layout, beside, list(rules.where))
    cohort = with_private_columns(cohort, layout.keep_columns)
    cohort = selected(without_sentinels(cohort, clinical), rules, labelled)
    lacking = {case.id: without_row[case.id] for case in cohort.cases if case.id in without_row}
    cohort.problems += lacking.values()
    cohort.incomplete.update(lacking)
    return with_checked_values(cohort, clinical)


def _joined(
    cohort: Cohort, clinical: ClinicalFormat, layout: SheetFormat, beside: Path, also: Sequence[str]
) -> tuple[Cohort, dict[str, str]]:
    """The cohort with the variables as metadata, and a problem for each case that has no row.

    Args:
        beside: Where the sheet is looked for, after the working directory.
        also: More columns to read, if the sheet has them and the cases do not.
    """
    if clinical.sheet is None or not cohort.cases:
        return cohort, {}
    sheet = _found(clinical.sheet, beside)
    source, known = name_of(sheet), list(cohort.cases[0].metadata)
    others = [name for name in also if not column_named(name, [*known, *ROLES])]
    keys = [clinical.key] if clinical.key else _usual_keys(layout)
    warnings = list(cohort.warnings)
    key, columns, rows = _read(sheet, keys, [*clinical.columns, *others], known, layout, warnings)
    require(
        columns,
        f"{source} has none of the clinical variables {some(clinical.columns, 20)}. Give its "
        "columns these names.",
    )
    key_of, identity = _matching(key, cohort.cases, layout, source)
    rows_of: dict[str, list[Row]] = defaultdict(list)
    for number, row in rows:
        rows_of[identity(row[_KEY])].append((number, row))

    cases, places, without_row = [], dict(cohort.places), {}
    for case in cohort.cases:
        case_rows, cells = rows_of[canonical(key_of(case))], {}
        for name in columns:
            filled = [(number, row[name]) for number, row in case_rows if name in row]
            values = {case.metadata.get(name, ""), *(value for _, value in filled)} - {""}
            cells[name] = SEVERAL.join(sorted(values))
            if filled:
                places[case.id, name] = f"{source}, row {filled[-1][0]}"
        cases.append(replace(case, metadata=case.metadata | cells))
        if not case_rows:
            without_row[case.id] = (
                f"Case {case.cited} lacks {some(columns, 20)}: {source} has no row with the {key} "
                f"{key_of(case)!r}. Add one, with empty cells for what is unknown."
            )
    return replace(cohort, cases=cases, places=places, warnings=warnings), without_row


def _found(sheet: str | Path | pd.DataFrame, beside: Path) -> Path | pd.DataFrame:
    if isinstance(sheet, pd.DataFrame):
        return sheet
    for folder in (Path.cwd(), beside):
        if (file := folder / Path(sheet).expanduser()).is_file():
            return file.absolute()
    raise InputError(f"clinical.sheet is {sheet}, which is not a file here or beside the source.")


def _usual_keys(layout: SheetFormat) -> list[str]:
    mapped = [*headers_of("case", layout), "case", *headers_of("patient", layout)]
    return mapped + headers_of("patient", SheetFormat())


def _read(
    sheet: Path | pd.DataFrame,
    keys: list[str],
    wanted: Sequence[str],
    known: Sequence[str],
    layout: SheetFormat,
    warnings: list[str],
) -> tuple[str, list[str], list[Row]]:
    """The header of the key column, the wanted columns that the sheet has, and its rows."""
    advice = "Use --data.clinical.key to name the column with the case or the patient."
    header, lines, remarks = read_rows(sheet, [keys], layout.encoding, advice)
    warnings += remarks
    source, names = name_of(sheet), list(map(folded, header))
    key = next(name for name in keys if folded(name) in names)
    twice = [name for name in [key, *wanted] if names.count(folded(name)) > 1]
    require(not twice, f"{source} has two columns named {some(twice)}. Rename one.")
    found = {name: names.index(folded(name)) for name in wanted if folded(name) in names}
    positions = {column_named(name, known) or visible(header[i]): i for name, i in found.items()}
    rows = filled_cells(lines, positions | {_KEY: names.index(folded(key))})
    # A row without a key is a total or a note. If it was meant for a case, that case has no row.
    rows = [(number, row) for number, row in rows if _KEY in row]
    damaged_cells(rows, [_KEY], source, warnings)
    return key, list(positions), rows


def _matching(
    key: str, cases: Sequence[Case], layout: SheetFormat, source: str
) -> tuple[Callable[[Case], str], Callable[[str], str]]:
    """Two functions that make a case and a cell of the key column comparable.

    Only the header decides what the key is, since case 7 need not belong to patient 7.
    """
    if column := column_named(key, cases[0].metadata):
        return lambda case: case.metadata[column], canonical
    roles = [role for role in ("case", "patient") if column_named(key, headers_of(role, layout))]
    roles = roles or [role for role in ("case", "patient") if role in header_words(key).split()]
    if roles == ["patient"]:
        person = person_finder(layout)
        return lambda case: case.patient, lambda value: canonical(person(value))
    require(
        roles or all(case.id == case.patient for case in cases),
        f"The column {key!r} of {source} may name cases or patients. Rename it to `case` or "
        "`patient`, or give it the header that it has in the source.",
    )
    return lambda case: case.id, canonical
