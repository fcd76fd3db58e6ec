"""The cells of an xlsx file, as the text that Excel shows."""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from anomexpert.data.sources.cells import UNCOMPUTED, Spread
from anomexpert.data.sources.tables import MAX_COLUMNS, Lines, require_few_cells
from anomexpert.errors import InputError, first_line, require

MAX_UNPACKED_BYTES = 500_000_000
MAX_STORED_CELLS = 10_000_000
MAX_TAGS = 6 * MAX_STORED_CELLS
EXACT_DIGITS = 15
_CHUNK_BYTES = 1_000_000

Grid = dict[int, dict[int, str]]
"""Row → column → text, from 1, for the cells that are not empty."""


class _Rounded(str):
    """The place of a number that is too long for Excel. It matters once its row is read."""


def worksheets(file: Path) -> Iterator[tuple[int, Lines]]:
    """For each visible worksheet, how many rows are not empty, and those rows."""
    with _as_input_error(file), zipfile.ZipFile(file) as archive:
        _require_within_limits(archive)
        # Programs that write formulas without computing them ask for this, and store a zero.
        is_stale = any(
            b'fullCalcOnLoad="1"' in archive.read(name)
            for name in archive.namelist()
            if name.endswith("workbook.xml")
        )
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                with _as_input_error(file):
                    grid = _grid(sheet, is_stale)
                yield len(grid), _rows(grid, file)


@contextmanager
def _as_input_error(file: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # They tell of styles and extensions that would be lost on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            yield
    except InputError as error:
        raise InputError(f"Cannot read {file}: {error}") from error
    # Parsers raise errors of every kind on a damaged file.
    except Exception as error:
        raise InputError(
            f"Cannot read {file} as a workbook: {first_line(error)}. If it is damaged or has a "
            "password, save it again from Excel, as xlsx or as CSV."
        ) from error


def _require_within_limits(archive: zipfile.ZipFile) -> None:
    """Counts tags in the unpacked bytes, which is a hundred times as fast as parsing them."""
    remedy = "Copy the rows and columns that you need into a new workbook, or save them as CSV."
    parts = [part for part in archive.infolist() if "/media/" not in part.filename]
    require(
        sum(part.file_size for part in parts) <= MAX_UNPACKED_BYTES,
        f"it unpacks to over {MAX_UNPACKED_BYTES:,} bytes, which is the limit. {remedy}",
    )
    cells = tags = 0
    for part in parts:
        if not part.filename.endswith(".xml") or "calcChain" in part.filename:
            continue
        with archive.open(part) as stream:
            for chunk in iter(partial(stream.read, _CHUNK_BYTES), b""):
                found = len(re.findall(rb"<(?:x:)?c[ />]", chunk))
                cells, tags = cells + found, tags + chunk.count(b"<")
                require(
                    cells <= MAX_STORED_CELLS and tags <= MAX_TAGS,
                    f"it has over {MAX_STORED_CELLS:,} cells, formatted empty ones included, "
                    f"which is a workbook's limit. {remedy}",
                )
                require(
                    found <= MAX_COLUMNS * (chunk.count(b"row") + 1),
                    f"a row is past the limit of {MAX_COLUMNS:,} columns. {remedy}",
                )


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's streaming worksheet drops merged ranges and formulas. Its parser has both."""

    is_stale = False

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        is_blank = cell["value"] is None and element.get("t") != "str"
        is_placeholder = self.is_stale and cell["value"] in (0, None)
        if (is_blank or is_placeholder) and element.find(FORMULA_TAG) is not None:
            cell["value"] = UNCOMPUTED
        return cell


def _grid(sheet: Any, is_stale: bool) -> Grid:
    workbook, grid = sheet.parent, Grid()
    with sheet._get_source() as source:
        parser = _Parser(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=workbook.epoch,
            date_formats=workbook._date_formats,
            timedelta_formats=workbook._timedelta_formats,
        )
        parser.is_stale = is_stale
        for number, cells in parser.parse():
            filled = [ReadOnlyCell(sheet, **cell) for cell in cells if cell["value"] is not None]
            if filled:
                grid[number] = {cell.column: _shown(cell) for cell in filled}
    if parser.merged_cells:
        _fill_merged(grid, parser.merged_cells.mergeCell)
    return grid


def _fill_merged(grid: Grid, ranges: list[Any]) -> None:
    """A merged cell's text is stored once, and holds for every row and column that it covers."""
    numbers = sorted(grid)
    width = max(map(max, grid.values()), default=0)
    require_few_cells(len(grid), width, "a worksheet with merged cells")
    for merged in ranges:
        text = grid.get(merged.min_row, {}).get(merged.min_col, "")
        covered = dict.fromkeys(range(merged.min_col, min(merged.max_col, width) + 1), Spread(text))
        covered[merged.min_col] = text
        first, end = bisect_left(numbers, merged.min_row), bisect_right(numbers, merged.max_row)
        for number in numbers[first:end]:
            grid[number] |= covered


def _rows(grid: Grid, file: Path) -> Lines:
    for number, cells in sorted(grid.items()):
        for text in cells.values():
            if isinstance(text, _Rounded):
                raise InputError(
                    f"{file}, cell {text} is a number of over {EXACT_DIGITS} digits, which "
                    "Excel rounds. Format the column as text and enter it again."
                )
        yield number, [cells.get(column, "") for column in range(1, max(cells) + 1)]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    if type(value) not in (int, float) or value != int(value):
        # Excel writes a carriage return in this way, and openpyxl leaves it.
        return str(value).replace("_x000D_", "\r")
    if abs(value) >= 10**EXACT_DIGITS:
        return _Rounded(cell.coordinate)
    zeros = re.fullmatch("0+", cell.number_format)
    return str(int(value)).zfill(len(zeros[0]) if zeros else 0)
