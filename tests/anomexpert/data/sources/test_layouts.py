"""Sheets as Excel, REDCap and scripts lay them out."""

import zipfile

import openpyxl
import pytest

from anomexpert import InputError, SheetFormat
from anomexpert.data.sources import read_source


def described(cohort):
    return [(c.id, c.label, len(c.images), c.metadata) for c in cohort.sound_cases()]


def read(file):
    return read_source(file, SheetFormat())


def rewrite(file, part, old, new):
    with zipfile.ZipFile(file) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts[part]
    parts[part] = parts[part].replace(old, new)
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def test_one_column_can_have_two_roles(read_csv):
    cohort = read_csv("exam,label\ne1,Normal\ne2,VSD", columns={"case": "exam", "image": "exam"})
    assert described(cohort) == [("e1", "Normal", 2, {}), ("e2", "VSD", 2, {})]
    cohort = read_csv("patient,image,label\np,e1,A", columns={"case": "patient"})
    assert described(cohort) == [("p", "A", 2, {})]


def test_a_label_can_have_a_row_of_its_own(read_csv):
    text = "record_id,instrument,label,image\n1,,Normal,\n1,scan,,e1/1.png\n1,scan,,e1/2.png"
    cohort = read_csv(text, columns={"case": "record_id"})
    assert described(cohort) == [("1", "Normal", 2, {"instrument": "scan"})]


def test_a_patients_own_row_holds_for_all_their_cases(read_csv):
    cohort = read_csv("patient,case,image,label,sex\n1,,,VSD,f\n1,a,e1,,\n1,b,e2,,")
    assert described(cohort) == [(name, "VSD", 2, {"sex": "f"}) for name in "ab"]


@pytest.mark.parametrize("row", ["a,,A,", "a,,,heart", "b,,B,"])
def test_a_row_that_has_lost_its_image_is_refused(read_csv, row):
    with pytest.raises(InputError, match="row 3: the image is empty"):
        read_csv(f"case,image,label,plane\na,e1,A,\n{row}").sound_cases()


def test_only_a_column_with_a_role_must_be_unique(read_csv):
    cohort = read_csv("case,image,Complete?,label,Complete?\na,e1,yes,Normal,no")
    assert described(cohort) == [
        ("a", "Normal", 2, {"Complete? (1)": "yes", "Complete? (2)": "no"})
    ]


def test_a_merged_cell_holds_for_all_that_it_covers(write_xlsx):
    rows = [
        ["Export"],
        ["case", "image", "label", "site", "ward"],
        ["a", "e1/1.png", "Normal", "north", "x"],
        [None, "e1/2.png"],
        ["b", "e2", None, None, "y"],
        ["c", "e3", "VSD", "unknown"],
        ["d", "e4", "VSD"],
    ]
    file = write_xlsx(rows, ["A1:H1", "A3:A4", "C3:C5", "D3:D5", "D6:E9"])
    assert described(read(file)) == [
        ("a", "Normal", 2, {"site": "north", "ward": "x"}),
        ("b", "Normal", 2, {"site": "north", "ward": "y"}),
        ("c", "VSD", 2, {"site": "unknown", "ward": "unknown"}),
        ("d", "VSD", 2, {"site": "unknown", "ward": "unknown"}),
    ]


def test_a_header_can_be_merged_across_and_down(write_xlsx):
    wide = write_xlsx(
        [["case", None, "image", "label"], ["a", None, "e1", "A"]], ["A1:B1", "A2:B2"]
    )
    assert described(read(wide)) == [("a", "A", 2, {})]
    rows = [["case", "image", "label", "Size"], [*[None] * 3, "HC", "AC"], ["a", "e1", "A", 1, 2]]
    tiers = write_xlsx(rows, ["A1:A2", "B1:B2", "C1:C2", "D1:E1"])
    assert described(read(tiers)) == [("a", "A", 2, {"HC": "1", "AC": "2"})]


def test_a_second_worksheet_of_cases_is_not_passed_over_in_silence(write_xlsx):
    file = write_xlsx([["case", "image", "label"], ["a", "e1", "A"]])
    book = openpyxl.load_workbook(file)
    book.create_sheet("Legend").append(["label", "meaning"])
    book.save(file)
    assert not read(file).warnings
    book.copy_worksheet(book.active).title = "Test"
    book.save(file)
    assert "worksheets 'Sheet', 'Test' of sheet.xlsx all have" in read(file).warnings[0]


def test_a_workbook_that_was_cut_short_is_refused(write_xlsx):
    file = write_xlsx([["case", "image", "label"], ["a", "e1", "A"]])
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="as a workbook"):
        read(file)


def test_a_failed_lookup_is_no_class(write_xlsx):
    file = write_xlsx([["case", "image", "label"], ["a", "e1", "A"], ["b", "e2", "#N/A"]])
    with pytest.raises(InputError, match="row 3: the label is '#N/A'"):
        read(file).sound_cases()


def test_a_formula_is_read_only_with_its_saved_result(write_xlsx):
    file = write_xlsx([["case", "image", "label", "patient"], ["a", "e1", "A", "=1-1"]])
    message = "row 2: the patient is a formula with no saved result"
    with pytest.raises(InputError, match=message):
        read(file).sound_cases()
    no_value = b"<v></v>" if openpyxl.LXML else b"<v />"
    rewrite(file, "xl/worksheets/sheet1.xml", no_value, b"<v>0</v>")
    with pytest.raises(InputError, match=message):
        read(file).sound_cases()
    rewrite(file, "xl/workbook.xml", b'fullCalcOnLoad="1"', b"")
    assert read(file).sound_cases()[0].patient == "0"


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [
        ("xl/worksheets/sheet1.xml", b"</sheetData>", b""),
        ("xl/worksheets/sheet1.xml", b'r="A2"', b'r="?"'),
        ("xl/workbook.xml", b"</workbook>", b""),
        ("xl/styles.xml", b'numFmtId="0"', b'numFmtId="x"'),
    ],
)
def test_a_damaged_workbook_is_refused(write_xlsx, part, old, new):
    file = write_xlsx([["case", "image", "label"], ["a", "e1", "A"]])
    rewrite(file, part, old, new)
    with pytest.raises(InputError, match=r"Cannot read .*sheet\.xlsx as a workbook"):
        read(file)
