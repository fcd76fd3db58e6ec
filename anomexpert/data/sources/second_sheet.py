"""Joins a sheet of clinical variables to the cases, by case, by patient or by another column."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from anomexpert.data.cases import Case, Cohort
from anomexpert.data.clinical import ClinicalFormat, with_checked_values, without_sentinels
from anomexpert.data.identity import visible
from anomexpert.data.metadata import SEVERAL
from anomexpert.data.privacy import with_identities
from anomexpert.data.selection import CohortRules, selected
from anomexpert.data.sources.case_rows import person_finder
from anomexpert.data.sources.cells import damaged_cells, filled_cells
from anomexpert.data.sources.keyed_rows import KeyedRows, SecondSheet
from anomexpert.data.sources.sheet_format import ROLES, SheetFormat
from anomexpert.data.variables import column_named
from anomexpert.errors import require, some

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
        return with_identities(selected(cohort, rules, labelled), layout.keep_columns)
    kept = clinical.columns if layout.keep_columns is None else layout.keep_columns
    dropped = [name for name in clinical.columns if not column_named(name, kept)]
    require(not dropped, f"sheet.keep_columns lacks the clinical variables {some(dropped)}.")
    beside = Path() if isinstance(source, pd.DataFrame) else Path(source).expanduser().parent
    cohort, without_row = _joined(cohort, clinical, layout, beside, list(rules.where))
    cohort = selected(without_sentinels(cohort, clinical), rules, labelled)
    lacking = {case.id: without_row[case.id] for case in cohort.cases if case.id in without_row}
    cohort.problems += lacking.values()
    cohort.incomplete.update(lacking)
    cohort = with_identities(cohort, layout.keep_columns, clinical.columns)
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
    settings = ("clinical.sheet", "clinical.key")
    sheet = SecondSheet(clinical.sheet, clinical.key, settings, layout, [beside])
    known, warnings = list(cohort.cases[0].metadata), cohort.warnings + sheet.warnings
    others = [name for name in also if not column_named(name, [*known, *ROLES])]
    positions = {
        column_named(name, known) or visible(header): sheet.position(name)
        for name in [*clinical.columns, *others]
        if (header := column_named(name, sheet.header))
    }
    require(
        positions,
        f"{sheet.source} has none of the clinical variables {some(clinical.columns, 20)}. Give its "
        "columns these names.",
    )
    key_of, meaning = _matching(sheet, cohort.cases)
    rows = filled_cells(iter(sheet.lines), positions | {_KEY: sheet.position(sheet.key)})
    rows = [(number, row) for number, row in rows if _KEY in row]
    damaged_cells(rows, [_KEY], sheet.source, warnings)
    keyed = KeyedRows(rows, lambda row: meaning(row.get(_KEY, "")), sheet.key, sheet.source)

    cases, places, without_row = [], dict(cohort.places), {}
    for case in cohort.cases:
        case_rows, cells = keyed.rows_of(key_of(case)), {}
        for name in positions:
            filled = [(number, row[name]) for number, row in case_rows if name in row]
            values = {case.metadata.get(name, ""), *(value for _, value in filled)} - {""}
            cells[name] = SEVERAL.join(sorted(values))
            if filled:
                places[case.id, name] = f"{sheet.source}, row {filled[-1][0]}"
        cases.append(replace(case, metadata=case.metadata | cells))
        if not case_rows:
            without_row[case.id] = (
                f"Case {case.cited} lacks {some(positions, 20)}: {sheet.source} has no row with "
                f"the {sheet.key} {key_of(case)!r}. Add one, with empty cells for what is unknown."
            )
    return replace(cohort, cases=cases, places=places, warnings=warnings), without_row


def _matching(
    sheet: SecondSheet, cases: Sequence[Case]
) -> tuple[Callable[[Case], str], Callable[[str], str]]:
    """Two functions, which give the key of a case and the key that a cell stands for."""
    if column := column_named(sheet.key, cases[0].metadata):
        return lambda case: case.metadata[column], str
    if sheet.key_role(any(case.id != case.patient for case in cases)) == "patient":
        return lambda case: case.patient, person_finder(sheet.layout)
    return lambda case: case.id, str
