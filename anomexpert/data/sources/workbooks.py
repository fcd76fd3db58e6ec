"""The cells of an xlsx file, as the text that Excel shows."""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from anomexpert.data.sources.cells import HEADER_SEARCH_ROWS, UNCOMPUTED, DateCell, Lines, Spread
from anomexpert.errors import InputError, some
from anomexpert.files.sheet_limits import reading_workbook, require_few_cells

EXACT_DIGITS = 15

Grid = dict[int, dict[int, str]]
"""Row → column → text, from 1, for the cells that are not empty."""


class _Rounded(str):
    """The address of a cell whose number Excel has rounded. Reading its row is an error."""


def worksheets(
    file: Path, is_header: Callable[[list[str]], bool], remarks: list[str]
) -> Iterator[Lines]:
    """The rows of each visible worksheet. `remarks` gets a warning if several have the header."""
    with _reading(file), zipfile.ZipFile(file) as archive:
        # Programs that write formulas without computing them set this flag, and store a zero.
        is_stale = any(
            b'fullCalcOnLoad="1"' in archive.read(name)
            for name in archive.namelist()
            if name.endswith("workbook.xml")
        )
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        shown = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        with _reading(file):
            alike = [sheet.title for sheet in shown if any(map(is_header, _first_rows(sheet)))]
        if len(alike) > 1:
            remarks.append(
                f"The worksheets {some(alike)} of {file.name} all have the columns, and only the "
                "first is read. To use the others' rows, copy them into it."
            )
        for sheet in shown:
            with _reading(file):
                grid = _grid(sheet, is_stale)
            yield _rows(grid, file)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    with reading_workbook(file), warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it would lose on saving. Nothing is saved.
        warnings.filterwarnings("ignore", module="openpyxl")
        yield


def _first_rows(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # Some programs store wrong dimensions.
    rows = sheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True)
    return [[str(value) for value in row if value is not None] for row in rows]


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
        columns = range(merged.min_col, min(merged.max_col, width) + 1)
        covered: dict[int, str] = dict.fromkeys(columns, Spread(text))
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
        is_whole_day = value.time() == time()
        return DateCell(value.date()) if is_whole_day else value.isoformat(sep=" ")
    if isinstance(value, time | timedelta):
        return DateCell(value)
    if type(value) not in (int, float) or value != int(value):
        # Excel writes a carriage return in this way, and openpyxl leaves it.
        return str(value).replace("_x000D_", "\r")
    if abs(value) >= 10**EXACT_DIGITS:
        return _Rounded(cell.coordinate)
    zeros = re.fullmatch("0+", cell.number_format)
    return str(int(value)).zfill(len(zeros[0]) if zeros else 0)
