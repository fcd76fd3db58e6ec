"""Limits on the size of a sheet. It is measured as a stream, so a refusal takes little memory."""

import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from anomexpert.errors import InputError, first_line, require

MAX_BYTES = 500_000_000
MAX_LINE_BYTES = 1_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 50_000_000
MAX_WORKBOOK_CELLS = 10_000_000
MAX_WORKBOOK_TAGS = 6 * MAX_WORKBOOK_CELLS

SEPARATORS = ",;\t"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_CHUNK_BYTES = 1_000_000
_CELL_TAGS = (b"<c ", b"<c/", b"<c>", b"<x:c ", b"<x:c/", b"<x:c>")
_FEWER_COLUMNS = "Delete the columns that you do not need."
_SMALLER_WORKBOOK = "Copy the rows and columns that you need into a new workbook, or into a CSV."


def require_within_limits(sheet: Path) -> None:
    size = sheet.stat().st_size
    require(size <= MAX_BYTES, f"{sheet} has {size:,} bytes, and a sheet's limit is {MAX_BYTES:,}.")
    if sheet.suffix.lower() in WORKBOOK_SUFFIXES:
        with reading_workbook(sheet), zipfile.ZipFile(sheet) as archive:
            _measure_workbook(archive)
    else:
        _measure_text(sheet)


def require_few_cells(rows: int, columns: int, source: str) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{source} has {rows:,} rows or more, of {columns:,} columns, and a sheet's limit is "
            f"{MAX_CELLS:,} cells. {_FEWER_COLUMNS}"
        )


@contextmanager
def reading_workbook(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {file}: {error}") from error
    # Parsers raise errors of every kind on a damaged file.
    except Exception as error:
        raise InputError(
            f"Cannot read {file} as a workbook: {first_line(error)}. If it is damaged or has a "
            "password, save it again from Excel, as xlsx or as CSV."
        ) from error


def _measure_text(file: Path) -> None:
    """Cells are counted by their separators, since parsing takes a hundred times as long."""
    rows, filled_rows, width, separators = 0, 0, 0, Counter[str]()
    with file.open(encoding="latin-1") as stream:
        while chunk := stream.read(_CHUNK_BYTES) + stream.readline(MAX_LINE_BYTES + 1):
            lines = chunk.removesuffix("\n").split("\n")
            rows += len(lines)
            require(rows <= MAX_ROWS, f"{file} has over {MAX_ROWS:,} rows, which is the limit.")
            require(
                max(map(len, lines)) <= MAX_LINE_BYTES,
                f"{file} has a line past the limit of {MAX_LINE_BYTES:,} bytes. Is it a sheet?",
            )
            # Excel pads a file with the rows and columns that were once formatted.
            filled = [text for line in lines if (text := line.rstrip(f'{SEPARATORS}" \0'))]
            require(
                all(_width(line) <= MAX_COLUMNS for line in filled if len(line) > MAX_COLUMNS),
                f"{file} has a row past the limit of {MAX_COLUMNS:,} columns.",
            )
            if filled and not width:
                width = _width(filled[0])
            filled_rows += len(filled)
            require_few_cells(filled_rows, width, str(file))
            text = "".join(filled)
            separators.update({separator: text.count(separator) for separator in SEPARATORS})
            require(
                filled_rows + max(separators.values()) <= MAX_CELLS,
                f"{file} has over {MAX_CELLS:,} cells, which is a sheet's limit. {_FEWER_COLUMNS}",
            )


def _width(line: str) -> int:
    return 1 + max(map(line.count, SEPARATORS))


def _measure_workbook(archive: zipfile.ZipFile) -> None:
    """Cells are counted by their XML tags, since parsing takes far longer."""
    parts = [part for part in archive.infolist() if "/media/" not in part.filename]
    require(
        sum(part.file_size for part in parts) <= MAX_BYTES,
        f"it unpacks to over {MAX_BYTES:,} bytes, which is the limit. {_SMALLER_WORKBOOK}",
    )
    cells = tags = 0
    for part in parts:
        if not part.filename.endswith(".xml") or "calcChain" in part.filename:
            continue
        with archive.open(part) as stream:
            for chunk in iter(partial(stream.read, _CHUNK_BYTES), b""):
                found = sum(map(chunk.count, _CELL_TAGS))
                cells, tags = cells + found, tags + chunk.count(b"<")
                require(
                    cells <= MAX_WORKBOOK_CELLS and tags <= MAX_WORKBOOK_TAGS,
                    f"it has over {MAX_WORKBOOK_CELLS:,} cells, formatted empty ones included, "
                    f"which is a workbook's limit. {_SMALLER_WORKBOOK}",
                )
                require(
                    found <= MAX_COLUMNS * (chunk.count(b"row") + 1),
                    f"a row is past the limit of {MAX_COLUMNS:,} columns. {_SMALLER_WORKBOOK}",
                )
