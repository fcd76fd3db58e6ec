"""Who a sheet's patients are, by its `patient` column and by others that look like one."""

from collections import defaultdict
from dataclasses import replace

from anomexpert.data.cases import Case, Cohort
from anomexpert.data.identity import canonical, likeness
from anomexpert.data.metadata import MISSING, header_words
from anomexpert.data.patients import is_placeholder
from anomexpert.data.privacy import PATIENT_HEADER, holds_ids
from anomexpert.data.sources.case_rows import CaseRows
from anomexpert.errors import some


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


def with_patient_ids(
    cohort: Cohort, by_case: dict[str, CaseRows], columns: list[str]
) -> list[Case]:
    """The ids by which this sheet, and so perhaps another source, knows each case's patient."""
    written: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for name in filter(_names_the_patient, columns):
        for case_id, rows in by_case.items():
            written[canonical(case_id)].update((name, text) for text in rows.values.get(name, ()))

    def with_ids(case: Case) -> Case:
        own = {("patient", case.patient)} if cohort.names_patients else set()
        found = [pair for pair in written[canonical(case.id)] | own if not is_placeholder(pair[1])]
        return replace(
            case,
            patient_ids=frozenset(canonical(text) for _, text in found),
            sheet_ids=frozenset((column, likeness(text)) for column, text in found),
        )

    return list(map(with_ids, cohort.cases))


def unnamed_patient_columns(
    by_case: dict[str, CaseRows], columns: list[str], source: str
) -> list[str]:
    """A problem for each column that may name the patient, and repeats between cases."""
    problems = []
    for name in columns:
        pairs = {(canonical(c), canonical(v)) for c in by_case for v in by_case[c].values[name]}
        ids = [value for _, value in pairs if value.casefold() not in MISSING]
        # A column that differs within most cases, such as an image's number, is about no patient.
        is_of_cases = len(ids) < 1.5 * len(by_case)
        may_name = _names_the_patient(name) or (is_of_cases and holds_ids(name, ids))
        if may_name and 1 < len(set(ids)) < len(ids):
            problems.append(
                f"{source}: several cases have the same {name!r}, so one patient could be in both "
                "training and test. If that column says who the patient is, rename it to patient, "
                "or name it in --data.sheet.columns.patient. If every case is another patient, "
                "name the column of the cases there."
            )
    return problems


def _names_the_patient(column: str) -> bool:
    return bool(PATIENT_HEADER.search(header_words(column)))
