"""The cells of an xlsx file, as the text that Excel shows."""

import re
import zipfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import openpyxl

from anomexpert.errors import InputError, first_line, require

MAX_UNPACKED_BYTES = 2_000_000_000
EXACT_DIGITS = 15


def worksheets(file: Path) -> Iterator[Iterator[list[str]]]:
    """The rows of each visible worksheet."""
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require(size <= MAX_UNPACKED_BYTES, f"it unpacks to over {MAX_UNPACKED_BYTES:,} bytes")
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError) as error:
        raise InputError(f"Cannot read {file} as a workbook: {first_line(error)}.") from error
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            yield _rows(sheet, file)


def _rows(sheet: Any, file: Path) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs write a wrong size, which would cut the sheet short.
    for row in sheet.iter_rows():
        yield [_shown(cell, file) for cell in row]


def _shown(cell: Any, file: Path) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    if type(value) not in (int, float) or value != int(value):
        return "" if value is None else str(value)
    if abs(value) >= 10**EXACT_DIGITS:
        raise InputError(
            f"{file}, cell {cell.coordinate} is a number of over {EXACT_DIGITS} digits, which "
            "Excel rounds. Format the column as text and enter it again."
        )
    zeros = re.fullmatch("0+", cell.number_format)
    return str(int(value)).zfill(len(zeros[0]) if zeros else 0)
