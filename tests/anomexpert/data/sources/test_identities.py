import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anomexpert import CaseBagDataModule, ClinicalFormat, InputError, SheetFormat, SplitPlan
from anomexpert.data.identity import canonical, likeness
from anomexpert.data.sources import read_source
from anomexpert.data.splits import assign_splits, split_problems

seeded = settings(derandomize=True, deadline=None, database=None)
NFC, NFD = "M\u00fcller", "Mu\u0308ller"


@pytest.mark.parametrize(
    "spellings",
    [
        [NFC, NFD, f"\ufeff{NFC}", "M\u00fcl\u00adler", f"{NFD}\u200b", f"\u202a{NFC}\u202c"],
        ["1", "1.0", "1.00", "1,0", "1.000000", "\uff11", " 1\xa0"],
        ["cleft lip", "cleft  lip", "cleft\xa0lip", "cleft\nlip", "cleft\u3000lip"],
        ["P-1", "P\u20111", "P\u20131"],
    ],
)
def test_spellings_of_one_identity_share_a_key(spellings):
    assert {canonical(text) for text in spellings} == {spellings[0]}


def test_different_identities_keep_different_keys():
    texts = ["7", "007", "70", "7.1", "7.10", "7,000", "7.000", "7e0", "a", "A", "Muller", NFC]
    assert [canonical(text) for text in texts] == texts


@seeded
@given(st.text())
@pytest.mark.slow
def test_a_key_is_its_own_key_in_every_unicode_form(text):
    assert canonical(canonical(text)) == canonical(text)
    assert canonical(unicodedata.normalize("NFD", text)) == canonical(text)


@seeded
@given(st.data())
def test_a_respelled_sheet_gives_the_clean_cases(read_csv, data):
    ways = [
        str,
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: f"{text}\u200b",
        lambda text: text.replace(" ", "\xa0"),
        lambda text: f"{text}.0" if text.isdecimal() else text,
    ]
    rows = [["1", NFC, "0", "Zürich West", "e1"], ["José", "12", "fente labiale", "3", "e2"]]
    rows += [
        [*(data.draw(st.sampled_from(ways))(cell) for cell in row[:-1]), image]
        for row, image in zip(rows, ("e3", "e4"), strict=True)
    ]
    lines = map(",".join, data.draw(st.permutations(rows)))
    cases = read_csv("\n".join(["case,patient,label,site,image", *lines])).sound_cases()
    assert [(c.id, c.patient, c.label, c.metadata["site"], len(c.images)) for c in cases] == [
        ("1", NFC, "0", "Zürich West", 4),
        ("José", "12", "fente labiale", "3", 4),
    ]


def test_labels_spelled_two_ways_are_merged_with_a_warning(read_csv):
    cohort = read_csv("case,image,label\na,e1,0\nb,e2,1\nc,e3,0.0\nd,e4,1.0")
    assert [case.label for case in cohort.sound_cases()] == ["0", "1", "0", "1"]
    assert "row 2 ('0') and row 4 ('0.0')" in cohort.warnings[0]


def test_a_single_spelling_is_kept(read_csv):
    cohort = read_csv("case,image,label\n1.0,e1,0.0\n2.0,e2,1.0")
    assert [(case.id, case.label) for case in cohort.cases] == [("1.0", "0.0"), ("2.0", "1.0")]
    assert not cohort.warnings


def test_a_patient_in_two_spellings_cannot_be_in_two_splits(read_csv):
    text = f"case,image,label,patient,split\na,e1,A,{NFC},train\nb,e2,A,{NFD},test"
    assert "is in train (case 'a', row 2) and test" in split_problems(read_csv(text).cases)[0]


@pytest.mark.parametrize("column", ["case", "patient", "label", "site"])
@pytest.mark.parametrize(
    "pair",
    [("007", "7"), ("P01", "p-1"), ("North", "north"), (NFC, "Muller"), ("1", "1.000")],
)
def test_values_that_may_be_one_are_kept_apart_and_their_rows_named(read_csv, column, pair):
    table = {"case": "ab", "patient": "pq", "label": "AB", "site": "st", "image": ["e1", "e2"]}
    table[column] = pair
    cohort = read_csv("\n".join(map(",".join, [table, *zip(*table.values(), strict=True)])))
    read = [
        {"case": c.id, "patient": c.patient, "label": c.label} | c.metadata for c in cohort.cases
    ]
    assert {row[column] for row in read} == set(pair)
    (warning,) = cohort.warnings
    assert f"{column!r} has values" in warning and "row 2" in warning and "row 3" in warning


@pytest.mark.parametrize(
    ("row", "column"), [("NA,e2,A,q", "case"), ("b,e2,NA,q", "label"), ("b,e2,A,NA", "patient")]
)
def test_a_word_for_a_missing_value_is_read_as_a_name_with_a_warning(read_csv, row, column):
    cohort = read_csv(f"case,image,label,patient\na,e1,A,p\n{row}")
    assert len(cohort.sound_cases()) == 2
    assert f"The {column} in row 3 ('NA') counts as one" in cohort.warnings[0]


def test_values_that_differ_in_meaning_are_not_alike():
    texts = ["1", "-1", "10", "0", "1.01", "1.1", "0.1", "1-11", "11-1", "<1", "+", "-", "++"]
    texts += ["HER2+", "HER2-", "HER2", "VSD", "VSD?", "正常", "异常"]
    assert len(set(map(likeness, texts))) == len(texts)


def test_settings_find_a_value_in_any_spelling(read_csv):
    cases = read_csv(
        f"case,image,label,patient,Site\na,e1,1.0,{NFD},2.0\nb,e2,2.0,5.0,3.0\nc,e3,2.0,6,3.0",
        rename_labels={"1": "ill"},
        label_precedence=["ill", "2"],
        same_patient={NFC: "5", "5": "6.0"},
    ).sound_cases()
    assert [(case.label, case.patient) for case in cases] == [("ill", "6"), *[("2.0", "6")] * 2]
    held = assign_splits(cases, SplitPlan(hold_out={"site": "3"}))
    assert [case.split == "test" for case in held] == [False, True, True]


@pytest.mark.parametrize("rows", ["b,e2,A,North", "b,e2,A,north\nb,e3,A,south"])
def test_a_case_that_may_be_of_the_held_out_site_is_refused(read_csv, rows):
    cases = read_csv(f"case,image,label,site\na,e1,A,north\n{rows}").sound_cases()
    with pytest.raises(InputError, match=r"Cases 'b' \(row 3\) have the site 'north' in another"):
        assign_splits(cases, SplitPlan(hold_out={"site": "north"}))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,e2,#N/A,p2", "row 3: the label is '#N/A', a spreadsheet's error value"),
        ("b,e2,#NV,p2", "row 3: the label is '#NV'"),
        ("b,e2,A,#REF!", "row 3: the patient is '#REF!'"),
        ("#¡VALOR!,e2,A,p2", "row 3: the case is '#¡VALOR!'"),
        ("b,e2,A,1.23457E+11", r"row 3: the patient is '1.23457E\+11', a rounded number"),
        ("1.0,e2,B,p1", "spelled '1' and '1.0' has more than one label: 'A' in row 2, 'B' in"),
    ],
)
def test_a_doubtful_row_is_refused_and_its_case_is_kept(read_csv, row, message):
    cohort = read_csv(f"case,image,label,patient\n1,e1,A,p1\n{row}")
    assert len(cohort.cases) == 2 and not cohort.problems
    with pytest.raises(InputError, match=message):
        cohort.sound_cases()


def test_a_new_exam_is_held_back_for_a_spoiled_id_but_not_for_its_label(scans):
    (scans / "new.csv").write_text("case,image,label\n#N/A,e1,\n#N/A,e2,\nc,e3,#N/A")
    cohort = read_source(scans / "new.csv", SheetFormat(), labelled=False)
    assert cohort.incomplete == {"#N/A"} and cohort.cases[1].label == ""
    assert ["the case is '#N/A'" in problem for problem in cohort.problems] == [True, True]


def test_an_error_value_is_no_site_and_a_number_sign_is_no_error(read_csv):
    cohort = read_csv("case,image,label,site\n#1,e1,A,#N/A\n#2,e2,A,#3")
    assert [case.metadata["site"] for case in cohort.sound_cases()] == ["", "#3"]
    assert "row 2: the column 'site' holds an error value" in cohort.warnings[0]


def test_folders_in_two_spellings_are_one_class_and_never_two_patients(tmp_path):
    def read(*folders):
        for folder in folders:
            (tmp_path / folder).mkdir(parents=True)
            (tmp_path / folder / "1.png").touch()
        return read_source(tmp_path, SheetFormat()).sound_cases()

    assert {case.label for case in read(f"train/{NFC}/a", f"test/{NFD}/b")} == {NFC}
    with pytest.raises(InputError, match="one name in several spellings"):
        read(f"train/A/{NFC}", f"test/A/{NFD}")


def test_a_slip_does_not_become_a_third_class(read_csv):
    text = "case,image,label\na,e1,cleft lip\nb,e2,Normal\nc,e3,cleft-lip"
    with pytest.raises(InputError, match="differ only in"):
        read_csv(text).sound_cases()
    assert len(read_csv(text, rename_labels={"cleft-lip": "other"}).sound_cases()) == 3


def test_a_case_of_no_known_site_does_not_train_for_a_held_out_one(scans):
    (scans / "sites.csv").write_text("case,image,label,site\na,e1,A,north\nb,e2,B,\nc,e3,B,south")
    data = CaseBagDataModule(scans / "sites.csv", split=SplitPlan(hold_out={"site": "north"}))
    with pytest.raises(InputError, match=r"'b' \(row 3\) have no site"):
        data.cases_in("train")


def test_a_likely_code_for_missing_is_not_taken_for_a_measurement(scans):
    (scans / "ages.csv").write_text("case,image,label,age\na,e1,A,30\nb,e2,B,35\nc,e3,B,999")

    def ages(missing):
        data = CaseBagDataModule(
            scans / "ages.csv", clinical=ClinicalFormat(["age"], missing=missing)
        )
        return [case.metadata["age"] for case in data.list_files().sound_cases()]

    with pytest.raises(InputError, match="'age' has the value 999"):
        ages([])
    assert ages([999]) == ["30", "35", ""] and ages({"age": []}) == ["30", "35", "999"]
