"""Checks a sheet's cells for values that a spreadsheet has damaged, and for variant spellings."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from anomexpert.data.identity import grouped, likeness, usual_spellings
from anomexpert.data.metadata import MISSING

RowName = int | str
"""A row's number in a spreadsheet, or its label in a DataFrame."""
Row = tuple[RowName, dict[str, str]]
"""A row's name, and its cells that are not empty, by role or by metadata column."""
Lines = Iterator[tuple[RowName, list[str]]]

HEADER_SEARCH_ROWS = 50
MOST_CATEGORIES = 100
UNCOMPUTED = "#FORMULA!"
"""Stands for a formula that was saved without its result."""
# Error values, as Excel in its many languages, LibreOffice and Google Sheets write them.
_ERROR_VALUE = re.compile(
    r"#[^\s\d][^\s]*[!?]|#[^\W\d]/[^\W\d]|#(NV|YOK|HIÁNYZIK|GETTING_DATA|##+)|Err:\d{3}"
)
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?[eE]\+\d{2,3}")
_IDS = ("case", "patient", "accession")
_NAMES = (*_IDS, "label", "plane")
# What Excel writes to a CSV file for a typed 1-2, in English and in German.
_MONTH = "(Jan|Feb|Mar|Mrz|Apr|May|Mai|Jun|Jul|Aug|Sep|Oct|Okt|Nov|Dec|Dez)"
_DAY_AND_MONTH = re.compile(rf"\d\d?(-|\. ){_MONTH}")
# An id may look like these, and a label may not.
_OTHER_DATE = re.compile(
    rf"{_MONTH}[- ]\d\d|\d\d?[./]\d\d?[./]\d{{4}}|\d{{4}}-\d\d-\d\d|\d\d?:\d\d:00"
)


class Spread(str):
    """The text of a merged cell, in a column to the right of its first."""


class DateCell(str):
    """The text of a cell that a workbook stores as a day, or as a time of day."""


def filled_cells(lines: Lines, positions: dict[str, int]) -> list[Row]:
    """The cells at these positions that are not empty, by name."""
    return [
        (number, {name: cells[index] for name, index in positions.items() if cells[index]})
        for number, cells in lines
    ]


def damaged_cells(
    rows: Sequence[Row], roles: Collection[str], source: str, warnings: list[str]
) -> list[tuple[RowName, str]]:
    """A problem for each damaged cell in `roles`. Other such cells are emptied, with a warning."""
    problems, emptied = [], defaultdict(list)
    for number, row in rows:
        for name, text in list(row.items()):
            row[name] = str(text)  # A DateCell goes no further.
            is_error = _ERROR_VALUE.fullmatch(text)
            if name not in roles:
                if is_error:
                    emptied[name].append(number)
                    del row[name]
                continue
            if text == UNCOMPUTED:
                cause = "a formula with no saved result. Open the workbook in Excel and save it"
                del row[name]
            elif is_error:
                cause = f"{text!r}, a spreadsheet's error value. Fix the formula, or type the value"
            elif name in _IDS and _ROUNDED_NUMBER.fullmatch(text):
                cause = f"{text!r}, a rounded number. Store the column as text, and fill it again"
            elif name in _NAMES and _is_date(text, name):
                cause = (
                    f"{text!r}, a date or a time. Excel makes one of an entry such as 1-2. Store "
                    "the column as text, and fill it again"
                )
            else:
                continue
            problems.append((number, f"{source}, row {number}: the {name} is {cause}."))
    warnings += [
        f"{source}, row {numbers[0]}: the column {name!r} holds an error value or a formula with "
        f"no saved result. Such cells are read as empty: {len(numbers)} in all."
        for name, numbers in emptied.items()
    ]
    return problems


def _is_date(text: str, role: str) -> bool:
    if isinstance(text, DateCell) or _DAY_AND_MONTH.fullmatch(text):
        return True
    return role not in _IDS and bool(_OTHER_DATE.fullmatch(text))


def spellings_in(rows: Sequence[Row], column: str, warnings: list[str]) -> dict[str, str]:
    """The usual spelling of each value. It warns of merged values, and of values that are alike."""
    first_row = {row[column]: number for number, row in reversed(rows) if column in row}
    # The values of other columns stay out of messages, since they may be anybody's name.
    is_role = column in ("case", "patient", "label", "plane")

    def where(texts: list[str]) -> str:
        return " and ".join(
            f"row {first_row[text]} ({text!a})" if is_role else f"row {first_row[text]}"
            for text in texts[:3]
        )

    groups = grouped(first_row)
    if merged := [group for group in groups if len(group) > 1]:
        warnings.append(
            f"The column {column!r} spells one value in several ways, as in {where(merged[0])}. "
            f"Such values are read as one: {len(merged)} in all."
        )
    if is_role or len(groups) <= MOST_CATEGORIES:
        alike = grouped((group[0] for group in groups), likeness)
        if unsure := [group for group in alike if len(group) > 1]:
            warnings.append(
                f"The column {column!r} has values that differ only in letter case, accents, "
                f"punctuation or leading zeros, as in {where(unsure[0])}. Such values are kept "
                f"apart: {len(unsure)} in all. If they mean the same, spell them one way."
            )
    missing = [text for text in first_row if text.casefold() in MISSING]
    if missing and column in ("case", "patient", "label"):
        warnings.append(
            f"The {column} in {where(missing)} counts as one {column}, like any other name. If it "
            "means that the value is missing, fill it in."
        )
    return usual_spellings(groups)
