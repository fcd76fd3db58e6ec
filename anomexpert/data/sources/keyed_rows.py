"""Joins a sheet by a key: to images, to cases, to DICOM exams or to served exams."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import pandas as pd

from anomexpert.data.identity import canonical, folded, likeness
from anomexpert.data.metadata import header_words
from anomexpert.data.sources.cells import RowName
from anomexpert.data.sources.sheet_format import SheetFormat, headers_of
from anomexpert.data.sources.sheet_rows import name_of, read_rows
from anomexpert.data.variables import column_named
from anomexpert.errors import InputError, require

Cells = TypeVar("Cells")
_OWNERS = ("case", "patient")


class KeyedRows(Generic[Cells]):
    """A sheet's rows by their key, however it is spelled. It remembers which keys were asked for.

    A row without a key is a total or a note. If it was meant for a case, that case has no row.
    """

    def __init__(
        self,
        rows: Iterable[tuple[RowName, Cells]],
        key_of: Callable[[Cells], str],
        key: str,
        source: str,
    ) -> None:
        self.key, self.source = key, source
        self._rows: dict[str, list[tuple[RowName, Cells]]] = defaultdict(list)
        self._asked: set[str] = set()
        for name, cells in rows:
            if value := canonical(key_of(cells)):
                self._rows[value].append((name, cells))

    def rows_of(self, value: str) -> list[tuple[RowName, Cells]]:
        self._asked.add(canonical(value))
        return self._rows.get(canonical(value), [])

    def unused(self) -> list[RowName]:
        """The rows whose key has not been asked for."""
        return [name for value in self._unused_keys() for name, _ in self._rows[value]]

    def misspellings(self) -> list[str]:
        """A problem for each unused key that is nearly one that was asked for and not found."""
        lacking = {likeness(value): value for value in self._asked - self._rows.keys() if value}
        return [
            f"{self.source}, row {self._rows[value][0][0]} has the {self.key} {value!r}, and the "
            f"source has {near!r}. Spell them one way, and mind leading zeros."
            for value in (self._unused_keys() if lacking else ())
            if (near := lacking.get(likeness(value)))
        ]

    def _unused_keys(self) -> list[str]:
        return [value for value in self._rows if value not in self._asked]


class SecondSheet:
    """A sheet beside the source, with a row for each case or for each patient.

    Args:
        sheet: A DataFrame, or a file in the working directory or in one of `folders`.
        key: The column that says whose row it is; by default the case, or else the patient.
        settings: The names of the settings that gave `sheet` and `key`, for messages.
        layout: The source's conventions, which hold for this sheet too.
        folders: The folders beside the source.
    """

    def __init__(
        self,
        sheet: str | Path | pd.DataFrame,
        key: str | None,
        settings: tuple[str, str],
        layout: SheetFormat,
        folders: Sequence[Path],
    ) -> None:
        found = sheet if isinstance(sheet, pd.DataFrame) else _file(sheet, folders, settings[0])
        self.source, self.layout = name_of(found), layout
        self.name = Path(self.source).name
        usual = [headers_of(role, names) for role in _OWNERS for names in (layout, SheetFormat())]
        keys = [key] if key else [name for names in usual for name in names]
        advice = f"Use --data.{settings[1]} to name the column with the case or the patient."
        self.header, lines, self.warnings = read_rows(found, [keys], layout.encoding, advice)
        self.lines = list(lines)
        self.keys = [name for name in keys if column_named(name, self.header)]
        self.key = self.keys[0]

    def position(self, column: str) -> int:
        """Of a column that the sheet has."""
        names = list(map(folded, self.header))
        require(
            names.count(folded(column)) == 1,
            f"{self.source} has two columns named {column!r}. Rename one.",
        )
        return names.index(folded(column))

    def key_role(self, source_names_patients: bool) -> str:
        """Whether the key is the "case" or the "patient".

        Only its header can say that, since case 7 need not belong to patient 7.
        """
        roles = [role for role in _OWNERS if column_named(self.key, headers_of(role, self.layout))]
        roles = roles or [role for role in _OWNERS if role in header_words(self.key).split()]
        require(
            roles or not source_names_patients,
            f"The column {self.key!r} of {self.source} may name cases or patients. Rename it to "
            "`case` or `patient`, or give it the header that it has in the source.",
        )
        return roles[0] if roles else "case"


def _file(typed: str | Path, folders: Sequence[Path], setting: str) -> Path:
    for folder in (Path.cwd(), *folders):
        if (file := folder / Path(typed).expanduser()).is_file():
            return file.absolute()
    raise InputError(f"{setting} is {typed}, which is not a file here or beside the source.")
