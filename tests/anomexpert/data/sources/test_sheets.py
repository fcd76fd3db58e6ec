import contextlib
import csv
import io
import math
from datetime import datetime, time

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anomexpert import InputError, SheetFormat
from anomexpert.data.sources.sheets import read_sheet

HEADER = ["case", "image", "label", "split", "relevance", "site"]
ROWS = [
    ["007", "scans/a.png", "NA", "train", "0.5", "Hôpital Général; côté été, 2"],
    ["007", "scans/b.png", "NA", "train", "1", "Hôpital Général; côté été, 2"],
    ["7", "scans/c.png", "None", "test", "0", ""],
]
CLEAN = [
    ("007", "NA", "train", [("a.png", 0.5), ("b.png", 1)], [ROWS[0][5]]),
    ("7", "None", "test", [("c.png", 0)], [""]),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("sheet")
    (root / "scans").mkdir()
    for name in ("a.png", "b.png", "c.png", "twin.png", "twin.jpg"):
        (root / "scans" / name).touch()
    (root / "empty").mkdir()
    return root


def described(file, **layout):
    return [
        (
            c.id,
            c.label,
            c.split,
            [(i.file.name, i.relevance) for i in c.images],
            [*c.metadata.values()],
        )
        for c in read_sheet(file, SheetFormat(**layout)).sound_cases()
    ]


def cases_in(folder, text, **layout):
    (folder / "sheet.csv").write_text(text)
    return read_sheet(folder / "sheet.csv", SheetFormat(**layout)).sound_cases()


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    separator=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from([[], [["Export of cases, 2024"], []]]),
    letters=st.sampled_from([str.lower, str.upper, str.title]),
    path=st.sampled_from([str, str.upper, lambda p: p.replace("/", "\\"), lambda p: p[:-4]]),
    padding=st.sampled_from(["", " ", "\xa0"]),
    trailing=st.sampled_from([[], [""]]),
    rows=st.permutations([*ROWS, ROWS[0], [], [""] * 6]),
    columns=st.permutations(range(6)),
)
def test_a_sheet_as_people_save_it_gives_the_clean_cases(
    folder, separator, newline, encoding, title, letters, path, padding, trailing, rows, columns
):
    def typed(row):
        return [row[0], path(row[1]), row[2], letters(row[3]), row[4].replace(".", ","), row[5]]

    lines = [list(map(letters, HEADER))] + [typed(row) if any(row) else row for row in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline).writerows(
        title
        + [[padding + line[c] + padding for c in columns if line] + trailing for line in lines]
    )
    (folder / "sheet.csv").write_bytes(text.getvalue().encode(encoding))
    assert described(folder / "sheet.csv") == CLEAN


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "name", ["Müller", "José", "Søren", "Weiß", "Åsa", "Œuvre", "O’Brien", "é"]
)
def test_a_short_western_sheet_keeps_its_names(folder, name, encoding):
    """Statistical detectors misread many sheets of this size."""
    (folder / "sheet.csv").write_text(f"case;image;label\nx;scans/a.png;{name}", encoding=encoding)
    assert described(folder / "sheet.csv")[0][1] == name


def test_another_encoding_can_be_named(folder):
    (folder / "sheet.csv").write_text("case,image,label\nx,scans/a.png,正常", encoding="gbk")
    assert described(folder / "sheet.csv", encoding="gbk")[0][1] == "正常"


def test_a_workbook_is_read_as_excel_shows_it(folder):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Exams")
    for row in [["Export"], [], HEADER, *([int(r[0]), *r[1:4], float(r[4]), r[5]] for r in ROWS)]:
        sheet.append(row)
    sheet["A4"].number_format = sheet["A5"].number_format = "000"
    book.save(folder / "sheet.xlsx")
    assert described(folder / "sheet.xlsx") == CLEAN
    sheet["A6"] = 12345678901234567890
    book.save(folder / "sheet.xlsx")
    with pytest.raises(InputError, match="cell A6 is a number of over 15 digits"):
        described(folder / "sheet.xlsx")


def test_a_missing_relevance_is_unknown(folder):
    (case,) = cases_in(folder, "case,image,label,relevance\nx,scans/a.png,A,NA")
    assert math.isnan(case.images[0].relevance)


def test_a_row_can_name_a_folder(folder):
    (case,) = cases_in(folder, "case,folder,label\nx,scans,A")
    assert len(case.images) == 5


def test_a_sheet_with_its_own_conventions(folder):
    (case,) = cases_in(
        folder,
        "File;Finding;label\na.png;Bad;x\nb.png;Fine;x\nc.png;Fine;x",
        columns={"image": "file", "label": "Finding"},
        image_folder="scans",
        case_pattern=r"\.(png)",
        rename_labels={"Bad": "ill"},
        label_precedence=["ill", "Fine"],
        same_patient={"png": "someone"},
    )
    assert (case.id, case.patient, case.label) == ("png", "someone", "ill")
    assert [image.relevance for image in case.images] == [1, 0, 0]
    assert case.metadata == {"sheet_label": "x"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case;image;diagnosis\nx;scans/a.png;A", "no column 'label'; its columns are 'case', "),
        ("", "is empty"),
        ("case,image,label", "no rows"),
        ("case,image,label,Label\nx,scans/a.png,A,B", "two columns named 'label'"),
        ("case,image,label\n\nx,scans/d.png,A", r"row 3: .*d\.png does not exist"),
        ("case,image,label\nx,scans/twin,A", "could be 'twin.jpg', 'twin.png'"),
        pytest.param(f"case,image,label\nx,{'x/' * 1500},A", "does not exist", id="deep"),
        ("case,image,label\nx,/,A", "row 2: '/' is not the path of an image"),
        ("case,image,label\nx,empty,A", "case 'x' has no images"),
        ("case,image,label\nx,,A", "row 2: the image is empty"),
        ("case,image,label\nx,scans/a.png,A\n,scans/b.png,", "row 3: the case is empty"),
        ("case,image,label\nx,scans/a.png,", r"'x' \(row 2\) has no label"),
        ("case,image,label\nx,scans/a.png,A\nx,scans/b.png,B", "'A' in row 2, 'B' in row 3"),
        ("case,image,label\nx,scans/a.png,cleft, left", "row 2 has more cells"),
        ('case,image,label\nx,scans/a.png,"A\ny,scans/b.png,B\n', "row 2.*quote"),
        ("case,image,label,Patient ID\nx,scans/a.png,A,1\ny,scans/b.png,A,", "'y' have no patient"),
        ("case,image,label,split\nx,scans/a.png,A,dev", "'dev' is not train, val or test"),
        ("case,image,label,relevance\nx,scans/a.png,A,2", "'2' is not a number from 0 to 1"),
    ],
)
def test_a_mistake_is_named(folder, text, message):
    with pytest.raises(InputError, match=message):
        cases_in(folder, text)


PIECES = [*',;\t"\n\r\0 /.1', "scans", "a.png", "#N/A", "train", "\ufeff", "é"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=20))
def test_any_rows_give_cases_or_a_refusal(folder, pieces):
    text = "case,label,image,split,relevance\nx,A,scans/a.png\ny,B,scans/" + "".join(pieces)
    with contextlib.suppress(InputError):
        assert all(case.id and case.label and case.images for case in cases_in(folder, text))


def test_a_guessed_encoding_is_warned_of(folder):
    (folder / "sheet.csv").write_text("case,image,label\nx,scans/a.png,é", encoding="cp1252")
    assert "is read as windows-1252" in read_sheet(folder / "sheet.csv", SheetFormat()).warnings[0]


def test_a_key_that_yaml_made_a_number_is_refused():
    with pytest.raises(InputError, match="quotes around '2'"):
        SheetFormat(rename_labels={2: "benign"})


@pytest.mark.parametrize("column", ["case", "patient", "label"])
@pytest.mark.parametrize("cell", [datetime(2024, 1, 2), time(1, 2), "02-Jan", "2. Mrz"])
def test_an_entry_that_excel_made_a_date_is_refused(write_xlsx, column, cell):
    row = {"case": "c", "image": "e1", "patient": "p", "label": "1-2"} | {column: cell}
    sheet = write_xlsx([list(row), list(row.values())])
    with pytest.raises(InputError, match=f"row 2: the {column} is '.*', a date or a time"):
        read_sheet(sheet, SheetFormat()).sound_cases()


def test_a_date_may_be_a_note_or_a_typed_id_and_never_a_label(write_xlsx, read_csv):
    rows = [["case", "image", "label", "seen"], ["2024-01-02", "e1", "1-2", datetime(2024, 1, 2)]]
    (case,) = read_sheet(write_xlsx(rows), SheetFormat()).sound_cases()
    assert (case.id, case.label, case.metadata) == ("2024-01-02", "1-2", {"seen": "2024-01-02"})
    assert type(case.metadata["seen"]) is str
    for label in ("2024-01-02", "02.01.2024", "1/2/2024", "Jan-24"):
        with pytest.raises(InputError, match="a date or a time"):
            read_csv(f"case,image,label\nc,e1,{label}").sound_cases()
