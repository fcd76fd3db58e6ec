"""The rows of a CSV, TSV or xlsx file, as people save them."""

import csv
import io
import logging
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bs4 import UnicodeDammit

from anomexpert.errors import InputError, first_line, require, some

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
HEADER_SEARCH_ROWS = 50
_USUAL = ["utf-8", "windows-1252"]

logger = logging.getLogger(__name__)


class Table(NamedTuple):
    header: list[str]
    rows: Iterator[tuple[int, list[str]]]
    """Each row that is not empty, as wide as the header, with its number in a spreadsheet."""


def read_rows(file: Path, required: Collection[Collection[str]], encoding: str | None) -> Table:
    """The header is the first row with one of each group of `required` names, in any case."""
    size = file.stat().st_size
    require(size <= MAX_BYTES, f"{file} has {size:,} bytes, and a sheet's limit is {MAX_BYTES:,}.")
    closest: tuple[int, list[str], list[Collection[str]]] = (0, [], list(required))
    for reading in _readings(file, encoding):
        rows = enumerate(([cell.strip() for cell in row] for row in reading), start=1)
        for _, header in islice(rows, HEADER_SEARCH_ROWS):
            names = Counter(name.casefold() for name in header if name)
            missing = [group for group in required if not any(n.casefold() in names for n in group)]
            if not missing:
                repeated = [name for name, count in names.items() if count > 1]
                require(not repeated, f"{file} has two columns named {some(repeated)}. Rename one.")
                return Table(header, _checked(rows, header, file))
            if (-len(missing), len(names)) > (-len(closest[2]), closest[0]):
                closest = (len(names), header, missing)
    _, header, missing = closest
    raise InputError(
        f"{file} has no column {some(next(iter(group)) for group in missing)}; its columns are "
        f"{some(filter(None, header), 10) or 'missing'}. Rename one, or map it in "
        "--data.sheet.columns."
    )


def _readings(file: Path, encoding: str | None) -> Iterator[Iterator[list[str]]]:
    """The ways to cut the file into rows. The right one shows the expected columns."""
    if file.suffix.lower() in (".xlsx", ".xlsm"):
        from anomexpert.data.sources.workbooks import worksheets

        yield from worksheets(file)
        return
    require(
        file.suffix.lower() not in (".xls", ".ods", ".numbers"), f"Save {file} as xlsx or as CSV."
    )
    # Not a statistical detector, which can take a short UTF-8 sheet for Japanese.
    named = [encoding] if encoding else []
    decoded = UnicodeDammit(file.read_bytes(), named, user_encodings=_USUAL)
    if not str(decoded.original_encoding).startswith((encoding or "utf").lower()):
        logger.warning(
            f"{file.name} is read as {decoded.original_encoding}. "
            "If names look wrong, set --data.sheet.encoding."
        )
    for separator in ",;\t":
        yield _csv_rows(decoded.unicode_markup or "", separator, file)


def _csv_rows(text: str, separator: str, file: Path) -> Iterator[list[str]]:
    # A quote that is never closed would take all later rows into its cell, and this mark too.
    lines = io.StringIO(f"{text}\n\0", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for number, row in enumerate(reader, start=1):
            if not (row and row[-1].endswith("\0")):
                yield row
            elif row != ["\0"]:
                raise InputError(f"{file}, row {number} opens a quote and does not close it.")
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {first_line(error)}.") from error


def _checked(
    rows: Iterator[tuple[int, list[str]]], header: list[str], file: Path
) -> Iterator[tuple[int, list[str]]]:
    width = max(index for index, name in enumerate(header) if name) + 1
    for number, row in rows:
        if number > MAX_ROWS:
            raise InputError(f"{file} has more than {MAX_ROWS:,} rows, which is the limit.")
        if any(row[width:]):
            raise InputError(
                f"{file}, row {number} has more cells than the header has names. "
                "Name the column, or put quotes around a cell that holds the separator."
            )
        if any(row) and row != header:
            yield number, row + [""] * (len(header) - len(row))
