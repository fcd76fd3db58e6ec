from types import SimpleNamespace

import pandas as pd
import pytest

from anomexpert import InputError, SheetFormat
from anomexpert.audit.findings import Audit
from anomexpert.audit.page import summary
from anomexpert.data.cases import Case, Cohort
from anomexpert.data.privacy import with_identities
from anomexpert.data.sources.unlabelled import read_exams
from anomexpert.pages.cautions import Caution, Level
from anomexpert.tasks.single_label import SingleLabel
from anomexpert_experiments.reports.breakdowns import metadata_tables
from anomexpert_experiments.reports.scored import ScoredCases

SHEET = """case,image,label,Mother name,site,synthetic
a,e1,A,Ada Quill,north,yes
b,e2,B,Bo Reed,south,yes"""


def judged(cases):
    return with_identities(Cohort(cases, names_patients=True)).cases


def flagged(columns):
    cases = [
        Case(str(n), (), str(n), metadata={name: value(n) for name, value in columns.items()})
        for n in range(40)
    ]
    return list(judged(cases)[0].private)


def test_no_header_hides_a_category_or_shows_a_name():
    headers = ["Mother's name", "MRN", "fetus no", "患者姓名", "site", "diagnosis"]
    assert flagged(dict.fromkeys(headers, lambda n: "ab"[n % 2])) == []
    assert flagged(dict.fromkeys(headers, lambda n: f"Ada {chr(65 + n // 2)}son")) == headers


@pytest.mark.parametrize(
    "value",
    [
        lambda n: f"Ada {chr(65 + n // 2)}son",
        lambda n: f"{202400018 + n}",
        lambda n: f"{202400018 + n}.0",
        lambda n: f"H{n:03d}",
        lambda n: f"{n + 1} Mill Lane",
        lambda n: "ada@example.org",
        lambda n: "+44 20 7946 0000",
        lambda n: "(555) 010-0000",
        lambda n: "1990-02-01",
        lambda n: "19900201",
        lambda n: f"{n + 1}",
        lambda n: "1.2.1990",
        lambda n: "" if n else "Seen with her sister, who works at the bakery in town",
    ],
)
def test_values_give_an_identifier_away(value):
    assert flagged({"x": value}) == ["x"]


def test_categories_and_measurements_identify_nobody():
    columns = {
        "Hospital name": lambda n: f"St Mary {n % 5}",
        "site_id": lambda n: str(n % 3),
        "scanner": lambda n: f"Voluson E{n % 9}",
        "operator": lambda n: f"Op. {n % 4}",
        "age": lambda n: str(18 + n),
        "birth weight": lambda n: str(2500 + 17 * n),
        "term": lambda n: f"{18 + n // 7}+{n % 7}",
        "NT": lambda n: f"{1 + n / 7:.2f} mm" if n else "NA",
        "bmi": lambda n: str(20 + n / 7),
        "number of fetuses": lambda n: str(1 + n % 2),
        "Notes": lambda n: "",
    }
    assert flagged(columns) == []


def test_a_long_diagnosis_is_free_text_if_it_is_one_patients_alone():
    text = "Seen with her sister, who works at the bakery in town"
    assert flagged({"diagnosis": lambda n: text if n == 0 else "VSD"}) == ["diagnosis"]
    assert flagged({"diagnosis": lambda n: text if n % 2 else "VSD"}) == []


def test_text_that_few_patients_have_is_in_no_table():
    info = ["Ada Quill", "", "twin", "twin"]
    rows = enumerate([*info, "twin"])
    cases = judged([Case(str(n), (), str(n), "AABBB"[n], metadata={"info": t}) for n, t in rows])
    assert cases[0].private == ()
    text = summary(Audit(cases))
    assert "twin (3)" in text and "1 not shown, 1 empty" in text and "Quill" not in text

    columns = dict.fromkeys(("case", "patient", "label", "predicted"), tuple("abcdefg"))
    table = pd.DataFrame(columns | {"info": info + ["twin"] * 3})
    repeat = ScoredCases(table, SingleLabel(list("abcdefg")))
    (table,) = metadata_tables(
        SimpleNamespace(has_classes=True, reference="M", repeats={"M": [repeat]})
    )
    assert {row[0].text for row in table.rows} == {"(empty)", "(other)", "twin"}


def test_a_header_that_is_not_found_is_not_mistaken_for_a_patients_row(read_csv):
    with pytest.raises(InputError, match="its columns are 'id', 'done', 'done'"):
        read_csv("id,done,done\nAda Quill,yes,no")


def test_an_identifier_is_warned_of_by_name_and_left_out_of_the_audit(read_csv):
    cohort = with_identities(read_csv(SHEET), ["site"])
    (warning,) = cohort.warnings
    assert "columns 'Mother name' hold rare texts" in warning
    assert cohort.cases[0].metadata["Mother name"] == "Ada Quill"
    text = summary(Audit(cohort.cases, [Caution(Level.WARNING, warning)]))
    assert "north" in text and "Quill" not in text


def test_a_report_has_no_breakdown_by_an_identifier():
    """Each of these women has enough cases for a row of her own, and no column says `patient`."""
    women = [n // 6 for n in range(72)]
    table = pd.DataFrame({"case": [f"e{n:02d}" for n in range(72)]})
    table = table.assign(patient=table["case"], label=["ab"[n % 2] for n in women], predicted="a")
    table["Paciente"] = [f"Ada {chr(65 + n)}son" for n in women]
    table["site"] = ["north" if n < 6 else "south" for n in women]
    results = SimpleNamespace(
        has_classes=True,
        reference="M",
        repeats={"M": [ScoredCases(table, SingleLabel(["a", "b"]))]},
    )
    assert [found.header[0] for found in metadata_tables(results)] == ["site"]


def test_a_sheet_of_new_exams_is_warned_of_and_thinned_too(scans):
    (scans / "new.csv").write_text("case,image,Mother name,site\na,e1,Ada Quill,north")
    (warning,) = with_identities(read_exams([scans / "new.csv"], SheetFormat())).warnings
    assert "'Mother name', 'site' hold rare texts" in warning
    cohort = read_exams([scans / "new.csv"], SheetFormat(keep_columns=["site"]))
    assert cohort.cases[0].metadata == {"site": "north"} and not cohort.warnings


def test_only_the_listed_columns_are_kept(read_csv):
    cohort = read_csv(SHEET, keep_columns=["Site"])
    assert cohort.cases[0].metadata == {"site": "north", "synthetic": "yes"}
    assert not cohort.warnings
    assert read_csv(SHEET, keep_columns=[]).cases[0].metadata == {"synthetic": "yes"}
    with pytest.raises(InputError, match="keep_columns names 'sight'"):
        read_csv(SHEET, keep_columns=["sight"])


def test_an_absolute_path_is_hidden_however_many_patients_share_it():
    assert flagged({"folder": lambda n: f"C:\\Users\\ada\\{n % 2}", "x": lambda n: "a/b"}) == [
        "folder"
    ]


def test_a_single_new_exam_shows_only_its_measurements_and_what_was_asked_for():
    cells = {"Hospital ID": "H700124", "Ref": "700123", "Wer": "Jane Smith", "Last": "Smith"}
    harmless = {"site": "North Wing", "sex": "f", "age": "31"}
    cohort = Cohort([Case("1", (), "1", metadata=cells | harmless)])
    (case,) = with_identities(cohort, kept=["site"], variables=["sex"]).cases
    assert case.private == tuple(cells)
    assert case.shown == {"site": "North Wing", "sex": "(other)", "age": "31"}
