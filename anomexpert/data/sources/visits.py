"""Which of a patient's rows in a label sheet belongs to which of their DICOM exams."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from anomexpert.data.cases import Cohort
from anomexpert.data.identity import canonical, folded
from anomexpert.data.metadata import header_words
from anomexpert.data.sources.cells import Row
from anomexpert.data.sources.sheet_format import ROLES
from anomexpert.errors import some

# An exam that is further than this from all of a row's dates belongs to another pregnancy.
_LONGEST_PREGNANCY_DAYS = 300
# A date that has lost its format is saved as a count of days.
_DAY_ZERO_OF_SPREADSHEETS = date(1899, 12, 30)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"(?<![a-z])({'|'.join(_MONTHS)})[a-z]*")
# The positions of the year, the month and the day.
_DATE_ORDERS = ((0, 1, 2), (2, 1, 0), (2, 0, 1))
# These columns describe a patient. Any other column may describe one visit only.
_OF_THE_PATIENT = re.compile(
    r"\b(site|cent(er|re)|hospital|clinic|institution|country|region|cohort|source|synthetic"
    r"|sex|gender|ethnicity|race|birth|birthdate|dob|mrn|outcome|karyotype)\b"
)
# These describe a visit, such as "clinic date" or "age at visit", but not "date of birth".
_OF_A_VISIT = re.compile(r"^(?!.*\bbirth\b).*\b(date|time|age|ga|weeks|days|accession|visit)\b")


@dataclass(frozen=True)
class Visit:
    """One DICOM study."""

    uid: str
    accession: str
    date: str
    """YYYYMMDD, or empty."""
    files: dict[Path, str] = field(default_factory=dict, compare=False)
    """Each file, with its PatientID."""


Patient = tuple[list[Row], list[Visit]]


def rows_by_visit(
    patients: Sequence[Patient], cohort: Cohort, label_other_visits: bool
) -> list[tuple[Visit, list[Row]]]:
    """Each visit with the rows that name it, and with the patient's columns of the other rows.

    A visit that no row labels is left out. `cohort` gets a warning for visits that no row names,
    and one for rows that name no visit.
    """
    # De-identification often replaces all accessions, or shifts all dates. A mismatch then means
    # nothing.
    accessions_hold = any(
        canonical(visit.accession) in _accessions(row)
        for rows, visits in patients
        for _, row in rows
        for visit in visits
    )
    date_columns = _true_date_columns(patients)
    pairs, rowless, unused = [], [], []
    withheld: dict[str, None] = {}
    for rows, visits in patients:
        found = [_visits_named(row, visits) for _, row in rows]
        labelled = [
            visits
            if label_other_visits
            else by_name or _visits_meant(row, visits, accessions_hold, date_columns)
            for (_, row), by_name in zip(rows, found, strict=True)
        ]
        named = [by_name[0] if len(by_name) == 1 else None for by_name in found]
        if len(visits) == 1 and _agree(rows):
            is_another = visits[0].accession and any(_accessions(row) for _, row in rows)
            if any(named) or (all(labelled) and not (accessions_hold and is_another)):
                named = [visits[0] for _ in rows]
        if any(named) or not any(labelled):
            unused += [row[0] for row, visit in zip(rows, named, strict=True) if visit is None]
        for visit in (visit for visit in visits if any(visit in each for each in labelled)):
            visit_rows = [row for row, its in zip(rows, named, strict=True) if its == visit]
            given = {name for _, row in visit_rows for name in row}
            shared = [
                (number, _shared_cells(row, given if visit in each else given | {"label"}))
                for (number, row), each in zip(rows, labelled, strict=True)
            ]
            if not visit_rows:
                shared.append((rows[0][0], {"accession": visit.accession}))
                if lost := [name for _, row in rows for name in row if not _is_shared(name)]:
                    withheld |= dict.fromkeys(lost)
                    rowless.append(rows[0][0])
            pairs.append((visit, visit_rows + shared))
    if rowless:
        cohort.warnings.append(
            f"Studies that no row of their patient names by accession or date: {len(rowless)}, "
            f"such as one beside row {rowless[0]}. They get the patient's label, but not the "
            f"sheet's {some(withheld, 10)}, which may be another visit's. Give each study a row "
            "with its accession."
        )
    if unused:
        cohort.warnings.append(
            f"Rows that name none of their patient's studies: {len(unused)}, such as row "
            f"{unused[0]}. They only fill in what the patient's other rows leave empty."
        )
    return pairs


def _shared_cells(row: dict[str, str], except_for: set[str]) -> dict[str, str]:
    return {name: text for name, text in row.items() if name not in except_for and _is_shared(name)}


def _is_shared(column: str) -> bool:
    if column in ROLES:
        return column not in ("accession", "mask")
    words = header_words(column)
    return bool(_OF_THE_PATIENT.search(words)) and not _OF_A_VISIT.search(words)


def _agree(rows: Sequence[Row]) -> bool:
    cells = {(name, canonical(text)) for _, row in rows for name, text in row.items()}
    return len(cells) == len({name for name, _ in cells})


def _accessions(row: dict[str, str]) -> set[str]:
    return {canonical(text) for name, text in row.items() if "accession" in name.casefold()}


def _visits_named(row: dict[str, str], visits: Sequence[Visit]) -> list[Visit]:
    """The visits that the row names by UID, else by accession, else by date."""
    cells = [text for name, text in row.items() if not _is_shared(name)]
    return (
        [visit for visit in visits if visit.uid in row.values()]
        or [visit for visit in visits if canonical(visit.accession) in _accessions(row)]
        or [visit for visit in visits if any(_days_apart(text, visit) == 0 for text in cells)]
    )


def _visits_meant(
    row: dict[str, str], visits: Sequence[Visit], accessions_hold: bool, date_columns: set[str]
) -> list[Visit]:
    """The visits that a row labels if it names none of them. It may name one that is not here."""
    dates = [text for name, text in row.items() if name in date_columns and _days_in(text)]
    near = [
        visit
        for visit in visits
        if not (dates and _days_in(visit.date)) or any(_is_near(text, visit) for text in dates)
    ]
    if not _accessions(row):
        return near
    possible = [visit for visit in near if not (accessions_hold and visit.accession)]
    return possible if len(possible) == 1 else []


def _true_date_columns(patients: Sequence[Patient]) -> set[str]:
    """The columns of which at least half of the dates lie near one of their patient's exams."""
    are_near = defaultdict(list)
    for rows, visits in patients:
        for name, text in (cell for _, row in rows for cell in row.items()):
            if not _is_shared(name) and _days_in(text):
                are_near[name].append(any(_is_near(text, visit) for visit in visits))
    return {name for name, found in are_near.items() if 2 * sum(found) >= len(found)}


def _is_near(text: str, visit: Visit) -> bool:
    return _days_apart(text, visit) <= _LONGEST_PREGNANCY_DAYS


def _days_apart(text: str, visit: Visit) -> float:
    gaps = (abs((day - exam).days) for day in _days_in(text) for exam in _days_in(visit.date))
    return min(gaps, default=math.inf)


def _days_in(text: str) -> list[date]:
    """Each day that the text may give, in any of the usual orders. A time may follow it."""
    plain = _MONTH.sub(lambda month: f" {_MONTHS.index(month[1]) + 1} ", folded(text))
    if serial := re.fullmatch(r"([345]\d{4})([.,]\d+)?", plain):
        return [_DAY_ZERO_OF_SPREADSHEETS + timedelta(int(serial[1]))]
    plain = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", plain)
    if not (parts := re.match(r"\W*(\d{1,4})\D{1,3}(\d\d?)\D{1,3}(\d{4}|\d\d?)(?!\d)", plain)):
        return []
    days = []
    for positions in _DATE_ORDERS:
        year, month, day = (parts.groups()[position] for position in positions)
        # A year of two digits comes last, as in 10/05/23.
        if len(year) == 4 or (len(year) == 2 and positions[0] == 2):
            with suppress(ValueError):
                days.append(date(int(f"20{year}"[-4:]), int(month), int(day)))
    return days
