"""A table of text, for a page or a terminal."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cell:
    text: str
    rank: int = 0
    """1 for the best of its column, 2 for the second."""
    shade: float = 0.0
    """How strongly a page colours it, from 0 to 1."""
    link: str = ""
    """The address that it leads to on a page."""


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[Cell]]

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
