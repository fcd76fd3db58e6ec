"""Which of a patient's studies a row speaks of, in a sheet that is joined by patient."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from anomexpert.data.identity import canonical
from anomexpert.data.metadata import header_words
from anomexpert.data.sources.cells import Row
from anomexpert.data.sources.sheet_format import ROLES
from anomexpert.errors import some

# A column that is not known to hold for a whole patient may hold for one visit only.
_OF_THE_PATIENT = re.compile(
    r"\b(site|cent(er|re)|hospital|clinic|institution|country|region|cohort|source|synthetic"
    r"|sex|gender|ethnicity|race|birth|birthdate|dob|mrn|outcome|karyotype)\b"
)
# Such as "clinic date" and "age at hospital visit", but not "date of birth".
_OF_A_VISIT = re.compile(r"^(?!.*\bbirth\b).*\b(date|time|age|ga|weeks|days|accession|visit)\b")


@dataclass(frozen=True)
class Visit:
    """One DICOM study."""

    uid: str
    accession: str
    date: str
    """YYYYMMDD, or empty."""
    files: dict[Path, str] = field(default_factory=dict, compare=False)
    """Each with its PatientID."""


def rows_by_visit(
    patients: Sequence[tuple[list[Row], list[Visit]]],
) -> tuple[list[tuple[Visit, list[Row]]], list[str]]:
    """Each visit with its own rows, and with what the patient's other rows say of the patient.

    The warnings tell of visits without a row, and of rows without a visit.
    """
    # De-identification often replaces all accession numbers, which then contradict nothing.
    accessions_hold = any(
        canonical(visit.accession) in _accessions(row)
        for rows, visits in patients
        for _, row in rows
        for visit in visits
    )
    pairs, rowless, unused = [], [], []
    withheld: dict[str, None] = {}
    for rows, visits in patients:
        named = [_visit_named(row, visits) for _, row in rows]
        if len(visits) == 1 and _agree(rows):
            is_another = visits[0].accession and any(_accessions(row) for _, row in rows)
            if any(named) or not (accessions_hold and is_another):
                named = [visits[0] for _ in rows]
        if any(named):
            unused += [row[0] for row, its in zip(rows, named, strict=True) if its is None]
        for visit in visits:
            own = [row for row, its in zip(rows, named, strict=True) if its == visit]
            said = {name for _, row in own for name in row}
            shared = [
                (number, {n: text for n, text in row.items() if n not in said and _is_shared(n)})
                for number, row in rows
            ]
            if not own:
                shared.append((rows[0][0], {"accession": visit.accession}))
                if lost := [name for _, row in rows for name in row if not _is_shared(name)]:
                    withheld |= dict.fromkeys(lost)
                    rowless.append(rows[0][0])
            pairs.append((visit, own + shared))
    warnings = []
    if rowless:
        warnings.append(
            f"Studies that no row of their patient names by accession or date: {len(rowless)}, "
            f"such as one beside row {rowless[0]}. They get the patient's label, but not the "
            f"sheet's {some(withheld, 10)}, which may be another visit's. Give each study a row "
            "with its accession."
        )
    if unused:
        warnings.append(
            f"Rows that name none of their patient's studies: {len(unused)}, such as row "
            f"{unused[0]}. They only fill in what the patient's other rows leave empty."
        )
    return pairs, warnings


def _is_shared(column: str) -> bool:
    if column in ROLES:
        return column != "accession"
    words = header_words(column)
    return bool(_OF_THE_PATIENT.search(words)) and not _OF_A_VISIT.search(words)


def _agree(rows: Sequence[Row]) -> bool:
    cells = {(name, canonical(text)) for _, row in rows for name, text in row.items()}
    return len(cells) == len({name for name, _ in cells})


def _accessions(row: dict[str, str]) -> set[str]:
    return {canonical(text) for name, text in row.items() if "accession" in name.casefold()}


def _visit_named(row: dict[str, str], visits: Sequence[Visit]) -> Visit | None:
    """By its UID or accession, or else by its date, if that leaves exactly one."""
    found = [v for v in visits if v.uid in row.values()] or [
        v for v in visits if canonical(v.accession) in _accessions(row)
    ]
    if not found:
        dates = [
            text
            for name, text in row.items()
            if re.search(r"\b(\w*date|\w*datum|fecha)\b", header_words(name))
            and not _is_shared(name)
        ]
        found = [v for v in visits if any(_is_day(text, v.date) for text in dates)]
    return found[0] if len(found) == 1 else None


def _is_day(text: str, date: str) -> bool:
    """Whether the text gives that day, in any of the usual orders."""
    if not re.fullmatch("[0-9]{8}", date):
        return False
    year, month, day = int(date[:4]), int(date[4:6]), int(date[6:])
    numbers = tuple(map(int, re.findall("[0-9]{1,8}", text)[:3]))
    orders = [(year, month, day), (day, month, year), (month, day, year)]
    return canonical(text) == date or numbers in orders
