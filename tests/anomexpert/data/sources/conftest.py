import openpyxl
import pytest

from anomexpert import SheetFormat
from anomexpert.data.sources import read_source


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """A folder with the exams `e1` to `e4`, of two images each."""
    root = tmp_path_factory.mktemp("scans")
    for exam in range(1, 5):
        (root / f"e{exam}").mkdir()
        for image in (1, 2):
            (root / f"e{exam}/{image}.png").touch()
    return root


@pytest.fixture(scope="session")
def read_csv(scans):
    def read(text, **layout):
        (scans / "sheet.csv").write_text(text, encoding="utf-8")
        return read_source(scans / "sheet.csv", SheetFormat(**layout))

    return read


@pytest.fixture(scope="session")
def write_xlsx(scans):
    def write(rows, merged=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(scans / "sheet.xlsx")
        return scans / "sheet.xlsx"

    return write
