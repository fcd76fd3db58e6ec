"""An exam's clinical variables, from a form or from the server's sheet."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from anomexpert import CohortRules
from anomexpert.data.cases import Case, Cohort, raise_problems
from anomexpert.data.clinical import ClinicalFormat
from anomexpert.data.sources.second_sheet import chosen_with_variables
from anomexpert.data.sources.sheets import SheetFormat
from anomexpert.data.variables import Variable, column_named, values_of
from anomexpert_experiments.serve.exams import Exam


def typed_in(fields: Mapping[str, str], variables: Sequence[Variable]) -> dict[str, str]:
    """The variables that the form has a field for. A value that cannot be read is refused."""
    typed = {v.name: fields[field] for v in variables if (field := column_named(v.name, fields))}
    if typed:
        row = pd.DataFrame([{v.name: "" for v in variables} | typed | {"case": "this exam"}])
        joined = _joined([Case("this exam", (), "")], row, variables)
        raise_problems(joined.problems)
        values_of(variables, joined.cases)
    return typed


def rows_of(
    exams: Sequence[Exam], sheet: Path, variables: Sequence[Variable]
) -> tuple[dict[str, dict[str, str]], list[str]]:
    """The values of each exam that has a row, by its key, and what is wrong with any others."""
    cases = [Case(e.case, (), e.patient or e.case, accession=e.accession) for e in exams]
    joined, found = _joined(cases, sheet, variables), {}
    for exam, case in zip(exams, joined.cases, strict=True):
        values = {
            v.name: case.metadata[column_named(v.name, case.metadata) or ""] for v in variables
        }
        # A value that cannot be read counts too, or the result for the earlier one would stand.
        if any(values.values()) or case.id not in joined.incomplete:
            found[exam.key] = values
    return found, joined.problems


def _joined(cases: list[Case], sheet: Path | pd.DataFrame, variables: Sequence[Variable]) -> Cohort:
    clinical = ClinicalFormat(sheet=sheet).for_model(variables)
    return chosen_with_variables(
        Cohort(cases), clinical, CohortRules(), SheetFormat(), sheet, False
    )
