"""A table of text, and how it is fitted on A4 paper. Widths are estimates, in digits."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

PAPER, PHONE, PADDING = 96, 38, 2
LONGEST_UNBROKEN = 18
LONGEST_UNDER_TURNED_HEADER = 6


@dataclass(frozen=True)
class Cell:
    text: str
    rank: int = 0
    """1 for the best of its column, 2 for the second."""
    shade: float = 0.0
    """How strongly a page colours it, from 0 to 1."""
    link: str = ""
    """The address that it leads to on a page."""


@dataclass(init=False)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[Cell]]

    def __init__(self, title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
        """A value that is not a `Cell` becomes one with its text."""
        self.title, self.header = title, list(header)
        self.rows = [[v if isinstance(v, Cell) else Cell(str(v)) for v in row] for row in rows]

    @property
    def is_ranked(self) -> bool:
        return any(cell.rank for row in self.rows for cell in row)

    def as_text(self) -> str:
        """With `*` after the best of a column, and `+` after the second."""
        marks = ("  ", " *", " +")
        rows = [[f"{name}  " for name in self.header]]
        rows += [[cell.text + marks[cell.rank] for cell in row] for row in self.rows]
        first, *widths = (max(map(len, column)) + 1 for column in zip(*rows, strict=True))
        lines = [row[0].ljust(first) + "".join(map(str.rjust, row[1:], widths)) for row in rows]
        return "\n".join([self.title, *map(str.rstrip, lines)])


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[Cell]
    turned: bool = False
    """Whether its header runs upwards."""

    @property
    def longest(self) -> int:
        lines = (line for cell in self.cells for line in cell.text.splitlines())
        return max(map(width_of, lines), default=0)

    @property
    def wraps(self) -> bool:
        return self.longest > LONGEST_UNBROKEN

    @property
    def header_wraps_anywhere(self) -> bool:
        return self._longest_header_word() > LONGEST_UNBROKEN

    @property
    def is_text(self) -> bool:
        return any(cell.text[:1].isalpha() for cell in self.cells)

    @property
    def width(self) -> int:
        header = 4 if self.turned else self._longest_header_word() + 1  # It is bold.
        return min(max(header, self.longest), LONGEST_UNBROKEN + 1) + PADDING

    def _longest_header_word(self) -> int:
        return max(map(width_of, self.name.split()), default=0)


@dataclass(frozen=True)
class Part:
    columns: list[Column]

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def fits_phone(self) -> bool:
        return self.width <= PHONE


def parts_of(table: TextTable, whole: bool = False) -> list[Part]:
    """The whole table if it fits, with turned headers if needed. Otherwise it is cut into parts.

    Each part begins with the table's first column. With `whole`, the caller makes the table fit.
    """
    first, *others = (
        Column(name, [row[index] for row in table.rows]) for index, name in enumerate(table.header)
    )
    if whole:
        return [Part([first, *others])]
    if Part([first, *others]).width > PAPER:
        narrow = [column.longest <= LONGEST_UNDER_TURNED_HEADER for column in others]
        if sum(narrow) >= 0.75 * len(others):
            others = [Column(c.name, c.cells, t) for c, t in zip(others, narrow, strict=True)]
    parts = [Part([first])]
    for column in others:
        if parts[-1].width + column.width > PAPER:
            parts.append(Part([first]))
        parts[-1].columns.append(column)
    return parts


def width_of(text: str) -> int:
    """In digits. A Chinese character is wider, and punctuation narrower."""
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(map(text.count, " .,()")) // 2
