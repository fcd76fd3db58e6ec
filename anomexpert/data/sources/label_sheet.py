"""`sheet.labels`: a second sheet, whose rows give their columns to a case or a patient."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from anomexpert.data.cases import Cohort, Excluded
from anomexpert.data.identity import canonical, folded, likeness
from anomexpert.data.sources.cells import RowName, damaged_cells, filled_cells
from anomexpert.data.sources.sheet_format import SheetFormat, headers_of, ids_in_name
from anomexpert.data.sources.sheet_rows import Table, read_rows
from anomexpert.errors import require, some

Line = tuple[RowName, list[str]]
NO_ROW = "no row in the sheet of labels"


class LabelSheet:
    """It is looked for in the working directory, and then in `folders`."""

    def __init__(self, layout: SheetFormat, folders: list[Path]) -> None:
        typed = Path(str(layout.labels)).expanduser()
        found = [folder / typed for folder in (Path.cwd(), *folders) if (folder / typed).is_file()]
        require(found, f"sheet.labels is {typed}, which is not a file here or beside the source.")
        self.file, self.layout = found[0], layout
        self.keys = [layout.labels_key] if layout.labels_key else _usual_keys(layout)
        advice = "Use --data.sheet.labels_key to name the column with the case or the patient."
        self.header, lines, self.warnings = read_rows(
            self.file, [self.keys], layout.encoding, advice
        )
        self.lines = list(lines)
        require(self.lines, f"{self.file} has a header and no rows.")

    def has(self, role: str) -> bool:
        return _position(self.header, headers_of(role, self.layout)) is not None

    def ids(self) -> set[str]:
        """Everything by which its rows may name a case or a patient."""
        columns = {_position(self.header, [key]) for key in self.keys}
        return {canonical(cells[i]) for _, cells in self.lines for i in columns if i is not None}

    def joined_to(self, table: Table, cohort: Cohort, rowless: str) -> Table:
        """The table with this sheet's columns too.

        Args:
            table: The rows of the images.
            cohort: Gets the problems and the warnings.
            rowless: What becomes of a case that has no row: "keep", "exclude" or "refuse".
        """
        key, key_of = self._matching(table.header)
        name, header = self.header[key], list(table.header)
        rows_of: dict[str, list[Line]] = defaultdict(list)
        # A row without a key is a total or a note. If it was meant for a case, that one has no row.
        for line in (line for line in self.lines if line[1][key]):
            rows_of[canonical(line[1][key])].append(line)
        keys = filled_cells(iter(self.lines), {"case": key})
        damaged = damaged_cells(keys, ["case"], str(self.file), cohort.warnings)
        cohort.problems += [text.replace("the case is", f"the {name} is") for _, text in damaged]

        places = [_position(table.header, [column]) for column in self.header]
        for index, column in enumerate(self.header):
            if places[index] is None:
                places[index] = len(header)
                header.append(column)
        lines: list[Line] = []
        used, lacking = set(), {}
        for number, cells in table.rows:
            value, padded = key_of(cells), [*cells, *[""] * (len(header) - len(cells))]
            used.add(canonical(value))
            if matches := rows_of.get(canonical(value)):
                for row, more in matches:
                    given = {p: cell for p, cell in zip(places, more, strict=False) if cell}
                    lines += [(self._row_name(number, row), c) for c in _merged(padded, given)]
            elif value and rowless != "keep":
                lacking[value] = self._case_of(table.header)(cells) or value
            else:
                lines.append((number, padded))
        unused = {text: rows[0][0] for text, rows in rows_of.items() if text not in used}
        self._report(name, lacking, unused, cohort, rowless)
        return Table(header, iter(lines), table.warnings + self.warnings)

    def _row_name(self, first: RowName, second: RowName) -> str:
        own = f"{second} of {self.file.name}"
        return f"{first} with row {own}" if isinstance(first, int) else own

    def _matching(self, header: list[str]) -> tuple[int, Callable[[list[str]], str]]:
        """This sheet's key column, and a function that gives the key of a row under `header`."""
        present = [
            (key, i) for key in self.keys if (i := _position(self.header, [key])) is not None
        ]
        patient_headers = headers_of("patient", self.layout)
        patient = _position(header, patient_headers)
        names_patients = "(?P<patient>" in (self.layout.case_pattern or "")
        key, column = present[0]
        require(
            list(map(folded, self.header)).count(folded(key)) == 1,
            f"{self.file} has two columns named {key!r}. Rename one.",
        )
        is_patient = _position(patient_headers, [key]) is not None
        if is_patient and names_patients:
            return column, self._in_name(header, "patient")
        if (same := patient if is_patient else _position(header, [key])) is not None:
            return column, lambda cells: cells[same]
        # Only the header can say what the key is, since case 7 need not belong to patient 7.
        require(
            (patient is None and not names_patients)
            or _position(headers_of("case", self.layout), [key]) is not None,
            f"The column {key!r} of {self.file} may name cases or patients. Rename it to `case` or "
            "`patient`, or give it the header that it has in the source.",
        )
        return column, self._case_of(header)

    def _case_of(self, header: list[str]) -> Callable[[list[str]], str]:
        if self.layout.case_pattern:
            return self._in_name(header, "case")
        column = _position(header, headers_of("case", self.layout))
        return lambda cells: "" if column is None else cells[column]

    def _in_name(self, header: list[str], role: str) -> Callable[[list[str]], str]:
        image = _position(header, headers_of("image", self.layout)) or 0
        pattern = self.layout.case_pattern or ""
        return lambda cells: ids_in_name(pattern, PureWindowsPath(cells[image]).name).get(role, "")

    def _report(
        self,
        key: str,
        lacking: dict[str, str],
        unused: dict[str, RowName],
        cohort: Cohort,
        rowless: str,
    ) -> None:
        alike = {likeness(text): text for text in unused}
        for value in lacking:
            if near := alike.get(likeness(value)):
                cohort.problems.append(
                    f"{self.file}, row {unused[near]} has the {key} {near!r}, and the source has "
                    f"{value!r}. Spell them one way, and mind leading zeros."
                )
        if rowless == "exclude":
            cohort.excluded += [Excluded(case, NO_ROW) for case in dict.fromkeys(lacking.values())]
        elif lacking:
            cohort.problems.append(
                f"{self.file} has no row with the {key} {some(lacking)}. Add the rows, or leave "
                "those cases out with --data.select.drop_unlabelled true."
            )
        if unused:
            cohort.warnings.append(
                f"Rows of {self.file.name} whose {key} has no images: {len(unused)}, such as row "
                f"{next(iter(unused.values()))}."
            )


def _usual_keys(layout: SheetFormat) -> list[str]:
    return [*headers_of("case", layout), *headers_of("patient", layout)]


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
