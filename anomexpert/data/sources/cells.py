"""The values in a sheet's cells: those that a spreadsheet has spoiled, and those spelled twice."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from anomexpert.data.identity import grouped, usual_spellings, visible
from anomexpert.errors import some

RowName = int | str
"""A row's number in a spreadsheet, or its label in a DataFrame."""
Row = tuple[RowName, dict[str, str]]
"""With the cells that are not empty, by role or metadata column."""

UNCOMPUTED = "#FORMULA!"
"""Stands for a formula that was saved without its result."""
# As Excel in its many languages, LibreOffice and Google Sheets write them.
_ERROR_VALUE = re.compile(
    r"#[^\s\d][^\s]*[!?]|#[^\W\d]/[^\W\d]|#(NV|YOK|HIÁNYZIK|GETTING_DATA|##+)|Err:\d{3}"
)
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?[eE]\+\d{2,3}")
_IDS = ("case", "patient", "accession")


class Spread(str):
    """The text of a merged cell, in a column to the right of its first."""


def spoiled_cells(
    rows: Sequence[Row], roles: Collection[str], source: str
) -> tuple[list[str], list[str]]:
    """Refusals for the columns in `roles`, and warnings for the others, whose cell is emptied."""
    refusals, emptied = [], defaultdict(list)
    for number, row in rows:
        for name, text in list(row.items()):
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
                cause = f"{text!r}, a spreadsheet's error value. Mend the formula, or fill it in"
            elif name in _IDS and _ROUNDED_NUMBER.fullmatch(text):
                cause = f"{text!r}, a rounded number. Store the column as text, and fill it again"
            else:
                continue
            refusals.append(f"{source}, row {number}: the {name} is {cause}.")
    warnings = [
        f"{source}, row {numbers[0]}: the column {name!r} holds an error value or a formula with "
        f"no saved result. Such cells are read as empty: {len(numbers)} in all."
        for name, numbers in emptied.items()
    ]
    return refusals, warnings


def spellings_in(rows: Sequence[Row], column: str) -> tuple[dict[str, str], list[str]]:
    """The usual spelling of each of the column's values, and warnings of what that merges."""
    first_row = {row[column]: number for number, row in reversed(rows) if column in row}
    groups = grouped(first_row)
    warnings = []
    if merged := [group for group in groups if len(group) > 1]:
        # The values of other columns stay out of messages, since they may be anybody's name.
        shown = column in ("case", "patient", "label", "plane")
        where = " and ".join(
            f"row {first_row[text]} ({text!a})" if shown else f"row {first_row[text]}"
            for text in merged[0][:3]
        )
        warnings.append(
            f"The column {column!r} spells one value in several ways, as in {where}. "
            f"Such values are read as one: {len(merged)} in all."
        )
    spelling = usual_spellings(groups)
    if column in ("patient", "label"):
        alike = grouped(spelling.values(), lambda text: visible(text).lstrip("0"))
        if padded := [text for group in alike if len(group) > 1 for text in group]:
            warnings.append(
                f"The {column}s {some(padded, 4)} differ only in leading zeros, and are kept "
                "apart. If a spreadsheet has dropped the zeros, put them back."
            )
    return spelling, warnings
