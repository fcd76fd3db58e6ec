"""The rows of a CSV, TSV or xlsx file, as people save them, or of a DataFrame."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from bs4 import UnicodeDammit

from anomexpert.data.identity import folded, visible
from anomexpert.data.sources.cells import HEADER_SEARCH_ROWS, DateCell, Lines, RowName, Spread
from anomexpert.errors import InputError, first_line, require, some
from anomexpert.files.sheet_limits import (
    MAX_COLUMNS,
    MAX_ROWS,
    SEPARATORS,
    WORKBOOK_SUFFIXES,
    require_few_cells,
    require_within_limits,
)

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Table(NamedTuple):
    header: list[str]
    rows: Lines
    """The rows that are not empty, up to the last named column. Each has its row number."""
    warnings: list[str]


def name_of(sheet: Path | pd.DataFrame) -> str:
    return str(sheet) if isinstance(sheet, Path) else "The DataFrame"


def folder_of(sheet: Path | pd.DataFrame) -> Path:
    """Where its paths start. A folder that is read as a sheet is itself that place."""
    if isinstance(sheet, pd.DataFrame):
        return Path.cwd()
    return sheet if sheet.is_dir() else sheet.parent


def read_rows(
    sheet: Path | pd.DataFrame,
    required: Collection[Collection[str]],
    encoding: str | None,
    advice: str = "Rename one, or map it in --data.sheet.columns.",
) -> Table:
    """The header is the first row that has a name from each group of `required`, in any case."""

    def missing_from(row: list[str]) -> list[Collection[str]]:
        names = set(map(folded, row))
        return [group for group in required if names.isdisjoint(map(folded, group))]

    source = name_of(sheet)
    warnings: list[str] = []
    closest: tuple[list[str], list[Collection[str]]] = ([], list(required))
    for lines in _readings(sheet, encoding, lambda row: not missing_from(row), warnings):
        rows = ((number, _trimmed(row, number, source)) for number, row in lines)
        for _, header in islice(rows, HEADER_SEARCH_ROWS):
            missing = missing_from(header)
            if not missing:
                # If the header has two rows, the lower one has a name for every column.
                below = list(islice(rows, 1))
                if below and any(isinstance(name, Spread) for name in header):
                    header = header if missing_from(below[0][1]) else below[0][1]
                names = ["" if isinstance(name, Spread) else name for name in header]
                return Table(names, _checked(chain(below, rows), header, source), warnings)
            # The error must show the header and not a patient's row, so of equals the first wins.
            header = [name for name in header if name and not isinstance(name, Spread)]
            if (-len(missing), len(header)) > (-len(closest[1]), len(closest[0])):
                closest = (header, missing)
    header, missing = closest
    raise InputError(
        f"{source} has no column {some(next(iter(group)) for group in missing)}; its columns are "
        f"{some((name[:60] for name in header), 10) or 'missing'}. {advice}"
    )


def _readings(
    sheet: Path | pd.DataFrame,
    encoding: str | None,
    is_header: Callable[[list[str]], bool],
    warnings: list[str],
) -> Iterator[Lines]:
    """The sheet's rows under each separator, or of each worksheet. One has the right columns."""
    if isinstance(sheet, pd.DataFrame):
        yield _frame_rows(sheet)
        return
    suffix = sheet.suffix.lower()
    require(suffix not in (".xls", ".xlsb", ".ods", ".numbers"), f"Save {sheet} as xlsx or as CSV.")
    require(sheet.stat().st_size, f"{sheet} is empty. Save or export it again.")
    require_within_limits(sheet)
    if suffix in WORKBOOK_SUFFIXES:
        from anomexpert.data.sources.workbooks import worksheets

        yield from worksheets(sheet, is_header, warnings)
        return
    # Statistical detectors misread short sheets. This call tries the encodings in a fixed order.
    decoded = UnicodeDammit(
        sheet.read_bytes(), [encoding] if encoding else [], user_encodings=["utf-8", "windows-1252"]
    )
    used = str(decoded.original_encoding)
    if decoded.contains_replacement_characters or not used.startswith((encoding or "utf").lower()):
        advice = "If names look wrong, set --data.sheet.encoding."
        warnings.append(f"{sheet.name} is read as {used}. {advice}")
    for separator in SEPARATORS:
        yield _csv_rows(decoded.unicode_markup or "", separator, str(sheet))


def frame_as_csv(frame: pd.DataFrame) -> str:
    """An index that has a name becomes a column."""
    source = name_of(frame)
    require(frame.columns.nlevels == 1, f"{source} has columns in several levels. Flatten them.")
    require(
        len(frame) <= MAX_ROWS, f"{source} has more than {MAX_ROWS:,} rows, which is the limit."
    )
    require_few_cells(*frame.shape, source)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    table = frame.reset_index(named) if named else frame
    return table.to_csv(index=False, quoting=csv.QUOTE_ALL, lineterminator="\n")


def _frame_rows(frame: pd.DataFrame) -> Lines:
    """The frame is converted to CSV first, so that it is read exactly as its saved file is."""
    cells = (row for _, row in _csv_rows(frame_as_csv(frame), ",", name_of(frame)))
    return zip(chain(["of names"], map(repr, frame.index.tolist())), cells, strict=False)


def _csv_rows(text: str, separator: str, source: str) -> Lines:
    # An unclosed quote takes all later rows into its cell. The final \0 shows when that happens.
    lines = chain((line[0] for line in _LINE.finditer(text)), ["\0"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for number, row in enumerate(reader, start=1):
            if not (row and row[-1].endswith("\0")):
                yield number, row
            elif row != ["\0"]:
                raise InputError(f"{source}, row {number} opens a quote and does not close it.")
    except csv.Error as error:
        raise InputError(f"{source}, line {reader.line_num}: {first_line(error)}.") from error


def _trimmed(row: list[str], number: RowName, source: str) -> list[str]:
    if len(row) > MAX_COLUMNS:
        raise InputError(f"{source}, row {number} is past the limit of {MAX_COLUMNS:,} columns.")
    return [type(cell)(cell.strip()) if cell and visible(cell) else "" for cell in row]


def _checked(rows: Lines, header: list[str], source: str) -> Lines:
    width = max(index for index, name in enumerate(header) if name) + 1
    height = 0
    for number, row in rows:
        if any(cell and not isinstance(cell, Spread) for cell in row[width:]):
            raise InputError(
                f"{source}, row {number} has more cells than the header has names. "
                "Name the column, or put quotes around a cell that holds the separator."
            )
        if any(row) and row[:width] != header[:width]:
            height += 1
            require_few_cells(height, width, source)
            cells = [cell if isinstance(cell, DateCell) else str(cell) for cell in row[:width]]
            yield number, cells + [""] * (width - len(row))
