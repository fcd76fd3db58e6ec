"""Makes the names of folders safe to write to a table and to read back."""

from dataclasses import replace

from anomexpert.data.cases import Cohort
from anomexpert.files.storage import printable


def with_printable_names(cohort: Cohort) -> Cohort:
    """Ids and labels that are the same in every locale, whatever bytes their folders' names are."""
    cases = [
        replace(
            case,
            id=printable(case.id),
            patient=printable(case.patient),
            label=printable(case.label),
        )
        for case in cohort.cases
    ]
    return replace(cohort, cases=cases)
