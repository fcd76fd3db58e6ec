"""`sheet.labels`: a second sheet, whose rows give their columns to a case or a patient."""

from collections.abc import Callable
from operator import itemgetter
from pathlib import Path, PureWindowsPath

from anomexpert.data.cases import Cohort, Excluded
from anomexpert.data.identity import canonical, folded
from anomexpert.data.sources.cells import RowName, damaged_cells, filled_cells
from anomexpert.data.sources.keyed_rows import KeyedRows, SecondSheet
from anomexpert.data.sources.sheet_format import SheetFormat, headers_of, ids_in_name
from anomexpert.data.sources.sheet_rows import Table
from anomexpert.errors import require, some

NO_ROW = "no row in the sheet of labels"
CellReader = Callable[[list[str]], str]


class LabelSheet(SecondSheet):
    def __init__(self, layout: SheetFormat, folders: list[Path]) -> None:
        settings = ("sheet.labels", "sheet.labels_key")
        super().__init__(str(layout.labels), layout.labels_key, settings, layout, folders)
        require(self.lines, f"{self.source} has a header and no rows.")

    def has(self, role: str) -> bool:
        return _position(self.header, headers_of(role, self.layout)) is not None

    def ids(self) -> set[str]:
        """Everything by which its rows may name a case or a patient."""
        columns = set(map(self.position, self.keys))
        return {canonical(cells[index]) for _, cells in self.lines for index in columns}

    def joined_to(self, table: Table, cohort: Cohort, rowless: str) -> Table:
        """The table with this sheet's columns too.

        Args:
            table: The rows of the images.
            cohort: Gets the problems and the warnings.
            rowless: What becomes of a case that has no row: "keep", "exclude" or "refuse".
        """
        case_of = self._reader(table.header, "case") or (lambda _: "")
        key_of = self._key_reader(table.header) or case_of
        rows = KeyedRows(self.lines, itemgetter(self.position(self.key)), self.key, self.source)
        header = list(table.header)
        places = [_position(table.header, [column]) for column in self.header]
        for index, column in enumerate(self.header):
            if places[index] is None:
                places[index] = len(header)
                header.append(column)

        lines: list[tuple[RowName, list[str]]] = []
        lacking = {}
        for number, cells in table.rows:
            value, padded = key_of(cells), [*cells, *[""] * (len(header) - len(cells))]
            if matches := rows.rows_of(value):
                for row, more in matches:
                    given = {p: cell for p, cell in zip(places, more, strict=False) if cell}
                    lines += [(self._row_name(number, row), c) for c in _merged(padded, given)]
            elif value and rowless != "keep":
                lacking[value] = case_of(cells) or value
            else:
                lines.append((number, padded))

        cohort.problems += self._damaged_keys() + (rows.misspellings() if lacking else [])
        if rowless == "exclude":
            cohort.excluded += [Excluded(case, NO_ROW) for case in dict.fromkeys(lacking.values())]
        elif lacking:
            cohort.problems.append(
                f"{self.source} has no row with the {self.key} {some(lacking)}. Add the rows, or "
                "leave those cases out with --data.select.drop_unlabelled true."
            )
        if unused := rows.unused():
            cohort.warnings.append(
                f"Rows of {self.name} whose {self.key} has no images: {len(unused)}, such as row "
                f"{unused[0]}."
            )
        return Table(header, iter(lines), table.warnings + self.warnings)

    def _damaged_keys(self) -> list[str]:
        """A problem for each key that a spreadsheet has rounded, or turned into a date."""
        keys = filled_cells(iter(self.lines), {"case": self.position(self.key)})
        damaged = damaged_cells(keys, ["case"], self.source, [])
        return [text.replace("the case is", f"the {self.key} is") for _, text in damaged]

    def _row_name(self, first: RowName, second: RowName) -> str:
        own = f"{second} of {self.name}"
        return f"{first} with row {own}" if isinstance(first, int) else own

    def _key_reader(self, header: list[str]) -> CellReader | None:
        """Reads the key from a row of the source, whose columns are `header`."""
        if (same := _position(header, [self.key])) is not None:
            return lambda cells: cells[same]
        names_patients = self._reader(header, "patient") is not None
        return self._reader(header, self.key_role(names_patients))

    def _reader(self, header: list[str], role: str) -> CellReader | None:
        """Reads the case or the patient from a row of the source, if the source names it."""
        pattern = self.layout.case_pattern
        if pattern and (role == "case" or "(?P<patient>" in pattern):
            image = _position(header, headers_of("image", self.layout)) or 0
            return lambda row: ids_in_name(pattern, PureWindowsPath(row[image]).name).get(role, "")
        column = _position(header, headers_of(role, self.layout))
        return None if column is None else lambda row: row[column]


def _position(header: list[str], names: list[str]) -> int | None:
    keys = list(map(folded, header))
    return next((keys.index(folded(name)) for name in names if name and folded(name) in keys), None)


def _merged(cells: list[str], given: dict[int | None, str]) -> list[list[str]]:
    """One row, or two where the sheets disagree. The case then has both values."""
    first = [cell or given.get(index, "") for index, cell in enumerate(cells)]
    second = [given.get(index, cell) for index, cell in enumerate(cells)]
    return (
        [first] if list(map(canonical, first)) == list(map(canonical, second)) else [first, second]
    )
