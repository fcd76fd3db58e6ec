"""Decides once what may be printed. A text that few patients share may identify one of them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from anomexpert.data.candidates import USUAL_CASES
from anomexpert.data.cases import RARE, Case, Cohort, metadata_columns
from anomexpert.data.id_forms import DATE, MEASUREMENT, Form, form_of, is_one_word
from anomexpert.data.metadata import MISSING, NUMBER, SEVERAL
from anomexpert.data.patients import with_found_patients
from anomexpert.data.sources.labels import ANOMALY_COLUMN
from anomexpert.data.variables import column_named
from anomexpert.errors import some

FEWEST_PATIENTS = 3
"""A report prints a text only if so many patients have it."""
FILES_WITH_IDS = (
    "Tables and pages of cases, such as predictions.csv, hold the ids of cases and patients and "
    "the names of files. Only their owner can read them."
)
SENTENCE_WORDS = 8
_PATIENTS_PER_TEXT = {Form.ID: FEWEST_PATIENTS, Form.NAME: USUAL_CASES, Form.WORDS: USUAL_CASES}
_CONTACT_OR_PATH = re.compile(
    r"[^@\s]@[^@\s]+\.\w"  # an e-mail address
    r"|^\+\d[\d ()./-]{7,}$|^\(?\d{2,5}\)?[ -]\d{3,4}[ -]\d{2,4}\b"  # a phone or insurance number
    r"|^(/|[A-Za-z]:[/\\]|\\\\)[^/\\]+[/\\]"  # an absolute path
)


def with_identities(
    cohort: Cohort, kept: Sequence[str] | None = None, variables: Sequence[str] = ()
) -> Cohort:
    """Decide who the patients are, which columns no output holds, and which texts are rare.

    Args:
        cohort: Its patients are found first, since their number decides what is rare.
        kept: The columns that the user asked for. They are printed as they are.
        variables: The columns that the model reads. They stay beside its predictions.
    """
    cohort = with_found_patients(cohort)
    cases, groups = cohort.cases, [case.group for case in cohort.cases]
    kept = ["synthetic", ANOMALY_COLUMN, *(kept or ())]
    judged = [n for n in metadata_columns(cases) if not column_named(n, kept)]
    shown = _printable_columns({n: [c.metadata.get(n, "") for c in cases] for n in judged}, groups)
    shown = {n: [RARE] * len(cases) for n in judged if column_named(n, variables)} | shown
    private = tuple(name for name in judged if name not in shown)
    hides = not any("accession" in name.casefold() for name in kept)
    cases = [
        replace(
            case,
            private=private,
            rare=tuple(name for name, cells in shown.items() if cells[at] == RARE),
            hides_accession=hides,
        )
        for at, case in enumerate(cases)
    ]
    warning = (
        f"The columns {some(private, 20)} hold rare texts, dates or paths, so they are not "
        "printed. To choose what is, set --data.sheet.keep_columns."
    )
    return replace(cohort, cases=cases, warnings=cohort.warnings + [warning] * bool(private))


def shown_metadata(cases: pd.DataFrame, metadata: pd.DataFrame) -> pd.DataFrame:
    """What a report may print of a stored table's metadata, where that was not decided before.

    Args:
        cases: The columns `case`, `patient` and `label`.
        metadata: The same rows, with NaN for a cell that was not stored.
    """
    cells = {str(name): column.fillna("").tolist() for name, column in metadata.items()}
    rows = zip(cases["case"], cases["patient"], cases["label"], strict=True)
    listed = [
        Case(case, (), patient, label, metadata={name: cells[name][at] for name in cells})
        for at, (case, patient, label) in enumerate(rows)
    ]
    names_patients = any(case.patient != case.id for case in listed)
    cohort = with_identities(Cohort(listed, names_patients=names_patients))
    shown = pd.DataFrame([case.shown for case in cohort.cases], metadata.index)
    return shown.where(metadata[shown.columns].notna())


def _printable_columns(
    columns: Mapping[str, Sequence[str]], patients: Sequence[str]
) -> dict[str, list[str]]:
    """The columns that identify nobody, with `RARE` for each text that few patients have."""
    shown = {}
    for name, cells in columns.items():
        holders = defaultdict(set)
        for cell, patient in zip(cells, patients, strict=True):
            if cell.casefold() not in ("", *MISSING):
                holders[cell].add(patient)
        few = {cell for cell, found in holders.items() if len(found) < FEWEST_PATIENTS}
        rare, patients_with_cell = few - _measurements(holders), sum(map(len, holders.values()))
        # A patient who was not found counts once for each case, so names need more to be shown.
        form = form_of([cell for cell in cells if cell in holders]) if len(holders) >= 10 else None
        needed = _PATIENTS_PER_TEXT.get(form or Form.OTHER, 0)
        parts = (part for cell in holders for part in cell.split(SEVERAL))
        if not (
            patients_with_cell < needed * len(holders)
            or sum(len(holders[cell]) for cell in rare) > patients_with_cell / 2
            # Among surnames, a few are common and many are rare. A category has no such tail.
            or sum(map(is_one_word, rare)) >= max(5, len(holders) / 4)
            or any(len(cell.split()) >= SENTENCE_WORDS for cell in rare)
            or any(DATE.search(part) or _CONTACT_OR_PATH.search(part) for part in parts)
        ):
            shown[name] = [RARE if cell in rare else cell for cell in cells]
    return shown


def _measurements(cells: Collection[str]) -> set[str]:
    """A long whole number counts only among shorter ones. Otherwise it may be a record number."""
    found = {cell for cell in cells if all(map(MEASUREMENT.fullmatch, cell.split(SEVERAL)))}
    return found | set(filter(NUMBER.fullmatch, cells)) if len(found) > len(cells) / 5 else found
