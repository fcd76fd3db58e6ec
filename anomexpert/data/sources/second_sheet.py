"""Joining a sheet of clinical variables to the cases, by case, by patient or by another column."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from anomexpert.data.cases import Case, Cohort
from anomexpert.data.clinical import ClinicalFormat, with_checked_values, without_sentinels
from anomexpert.data.identity import canonical, folded, visible
from anomexpert.data.metadata import SEVERAL, header_words
from anomexpert.data.selection import CohortRules, selected
from anomexpert.data.sources.case_rows import person_finder
from anomexpert.data.sources.cells import Row, spoiled_cells
from anomexpert.data.sources.sheet_format import ROLES, SheetFormat, headers_of
from anomexpert.data.sources.tables import name_of, read_rows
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
    """The rules may ask for a variable, and a case that they leave out needs none."""
    if not clinical.columns:
        require(
            clinical.sheet is None and clinical == ClinicalFormat(),
            "data.clinical needs the names of the variables, as in --data.clinical.columns "
            "'[age, sex]'.",
        )
        return selected(cohort, rules, labelled)
    kept = clinical.columns if layout.keep_columns is None else layout.keep_columns
    dropped = [name for name in clinical.columns if not column_named(name, kept)]
    require(not dropped, f"sheet.keep_columns lacks the clinical variables {some(dropped)}.")
    beside = Path() if isinstance(source, pd.DataFrame) else Path(source).expanduser().parent
    cohort, without_row = _joined(cohort, clinical, layout, beside, list(rules.where))
    cohort = selected(without_sentinels(cohort, clinical), rules, labelled)
    lacking = {case.id: without_row[case.id] for case in cohort.cases if case.id in without_row}
    cohort.problems += lacking.values()
    cohort.incomplete.update(lacking)
    return with_checked_values(cohort, clinical)


def _joined(
    cohort: Cohort, clinical: ClinicalFormat, layout: SheetFormat, beside: Path, also: Sequence[str]
) -> tuple[Cohort, dict[str, str]]:
    """The cases with the variables in their metadata, and what to say of those that have no row.

    Args:
        beside: Where the sheet is looked for, after the working directory.
        also: More columns to take, if the sheet has them and the cases do not.
    """
    if clinical.sheet is None or not cohort.cases:
        return cohort, {}
    sheet = _found(clinical.sheet, beside)
    source, known = name_of(sheet), list(cohort.cases[0].metadata)
    others = [name for name in also if not column_named(name, [*known, *ROLES])]
    wanted = [*clinical.columns, *others]
    keys = [clinical.key] if clinical.key else _usual_keys(layout)
    key, columns, rows, warnings = _read(sheet, keys, wanted, known, layout.encoding)
    require(
        columns,
        f"{source} has none of the clinical variables {some(clinical.columns, 20)}. Name its "
        "columns so.",
    )
    owner, identity = _matching(key, cohort.cases, layout, source)
    rows_of: dict[str, list[Row]] = defaultdict(list)
    for number, row in rows:
        rows_of[identity(row[_KEY])].append((number, row))

    cases, places, without_row = [], dict(cohort.places), {}
    for case in cohort.cases:
        own, cells = rows_of[canonical(owner(case))], {}
        for name in columns:
            filled = [(number, row[name]) for number, row in own if name in row]
            values = {case.metadata.get(name, ""), *(value for _, value in filled)} - {""}
            cells[name] = SEVERAL.join(sorted(values))
            if filled:
                places[case.id, name] = f"{source}, row {filled[-1][0]}"
        cases.append(replace(case, metadata=case.metadata | cells))
        if not own:
            without_row[case.id] = (
                f"Case {case.cited} lacks {some(columns, 20)}: {source} has no row with the {key} "
                f"{owner(case)!r}. Add one, with empty cells for what is unknown."
            )
    cohort = replace(cohort, cases=cases, places=places, warnings=cohort.warnings + warnings)
    return cohort, without_row


def _found(sheet: str | Path | pd.DataFrame, beside: Path) -> Path | pd.DataFrame:
    if isinstance(sheet, pd.DataFrame):
        return sheet
    for folder in (Path.cwd(), beside):
        if (file := folder / Path(sheet).expanduser()).is_file():
            return file.absolute()
    raise InputError(f"clinical.sheet is {sheet}, which is no file here or beside the source.")


def _usual_keys(layout: SheetFormat) -> list[str]:
    own = [*headers_of("case", layout), "case", *headers_of("patient", layout)]
    return own + headers_of("patient", SheetFormat())


def _read(
    sheet: Path | pd.DataFrame,
    keys: list[str],
    wanted: Sequence[str],
    known: Sequence[str],
    encoding: str | None,
) -> tuple[str, list[str], list[Row], list[str]]:
    """The key's header, the wanted columns that the sheet has, its rows, and warnings."""
    source = name_of(sheet)
    header, lines, warnings = read_rows(
        sheet, [keys], encoding, "Name the column that says whose row it is in --data.clinical.key."
    )
    names = list(map(folded, header))
    key = next(name for name in keys if folded(name) in names)
    twice = [name for name in [key, *wanted] if names.count(folded(name)) > 1]
    require(not twice, f"{source} has two columns named {some(twice)}. Rename one.")
    positions = {
        column_named(name, known) or visible(header[names.index(folded(name))]): index
        for name in wanted
        for index in range(len(names))
        if names[index] == folded(name)
    }
    rows: list[Row] = []
    for number, cells in lines:
        row = {name: cells[index] for name, index in positions.items() if cells[index]}
        # A row without a key is a total or a note. If it was a case's, that case has no row.
        if owner := cells[names.index(folded(key))]:
            rows.append((number, row | {_KEY: owner}))
    return key, list(positions), rows, warnings + spoiled_cells(rows, [_KEY], source)[1]


def _matching(
    key: str, cases: Sequence[Case], layout: SheetFormat, source: str
) -> tuple[Callable[[Case], str], Callable[[str], str]]:
    """What of a case the key names, and the identity of a key's value.

    The header tells, and never the values: case 7 need not be patient 7's.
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
