"""Patients are found by the values of a sheet, whatever its headers are."""

import stat
from collections import Counter
from datetime import date, timedelta

import pandas as pd
import pytest

from anomexpert import InputError, SheetFormat, SplitPlan
from anomexpert.data.privacy import with_identities
from anomexpert.data.sources import read_source
from anomexpert.data.splits import assign_splits, split_problems
from anomexpert.files.storage import write_table
from tests.anomexpert.data.random_sheets import error_in, random_sheet

PATIENTS = [n // 3 for n in range(90)]
LABELS = ["ab"[patient * 7 % 11 % 2] for patient in PATIENTS]
FIRST_NAMES = [f"An{'abcdefghij'[patient % 10]}a" for patient in PATIENTS]
SURNAMES = [f"We{'abcdefghijklm'[patient % 13]}er" for patient in PATIENTS]
BY_CASE = [["train", "train", "val", "train", "test"][n % 5] for n in range(90)]


@pytest.fixture
def read(tmp_path):
    def cases_of(layout=None, **columns):
        layout = layout or SheetFormat()
        for name in columns.get("image", ["1.png"]):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        usual = {"case": [f"e{n:03d}" for n in range(90)], "image": "1.png", "label": LABELS}
        pd.DataFrame(usual | columns).to_csv(tmp_path / "sheet.csv", index=False)
        cohort = with_identities(read_source(tmp_path / "sheet.csv", layout), layout.keep_columns)
        return assign_splits(cohort.sound_cases(), SplitPlan())

    return cases_of


@pytest.mark.parametrize("seed", range(60))
def test_a_random_sheet_loses_no_patient_and_is_not_refused(seed, tmp_path):
    assert error_in(random_sheet(seed, most_patients=100), tmp_path) == ""


@pytest.mark.parametrize("spelled", ["H{:06d}", "{}", "Ana {}".format, "P-{:02d}"])
def test_a_column_of_patients_is_counted_hidden_and_guarded(read, spelled):
    cells = [
        spelled(chr(0x4E00 + n)) if callable(spelled) else spelled.format(n + 1) for n in PATIENTS
    ]
    cases = read(患者=cells)
    assert len({(case.person, case.split) for case in cases}) == 30
    assert not any(case.shown for case in cases)
    assert "the same '患者'" in split_problems(read(患者=cells, split=BY_CASE))[0]
    declared = read(SheetFormat(columns={"patient": "case"}), 患者=cells, split=BY_CASE)
    assert not split_problems(declared)


def test_a_column_that_is_not_kept_still_holds_its_patients_together(read):
    cases = read(SheetFormat(keep_columns=[]), x=[f"H{n:06d}" for n in PATIENTS])
    assert len({(case.person, case.split) for case in cases}) == 30


@pytest.mark.parametrize("spelled", ["P{:03d}_visit{}", "P{:03d}/{}", "P{:03d}v{}", "{1}-P{0:03d}"])
def test_a_patient_in_the_case_id_stays_together_even_if_the_labels_differ(read, spelled):
    ids = [spelled.format(patient, n % 3) for n, patient in enumerate(PATIENTS)]
    for labels in (LABELS, ["abc"[n % 3] for n in range(90)]):
        split_of = {case.id: case.split for case in read(case=ids, label=labels)}
        assert len({(p, split_of[case]) for p, case in zip(PATIENTS, ids, strict=True)}) == 30


@pytest.mark.parametrize(
    ("column", "spelled"),
    [
        ("image", "P{patient:03d}/visit{visit}/a.png"),
        ("image", "{label}/{record}/{visit}.png"),
        ("image", "us/{record}_2023010{visit}_1.png"),
        ("case", "2023010{visit}_{record}_left"),
        ("accession", "{record}-{visit}"),
        ("x", "01.{patient:03d}"),
        ("x", "{first}.{last}"),
    ],
)
def test_a_patient_is_found_wherever_an_export_puts_them(read, column, spelled):
    cells = [
        spelled.format(
            patient=patient + 1,
            visit=n % 3 + 1,
            label=LABELS[n],
            record=1_000_003 + 7919 * patient**2,
            first=FIRST_NAMES[n].lower(),
            last=SURNAMES[n].lower(),
        )
        for n, patient in enumerate(PATIENTS)
    ]
    cases = read(**{column: cells})
    assert len({(case.person, case.split) for case in cases}) == 30
    assert not any(case.shown for case in cases)
    assert "may be one person" in split_problems(read(**{column: cells}, split=BY_CASE))[0]


def test_folders_that_are_numbered_again_in_each_split_are_different_patients(read):
    splits = ["train"] * 60 + ["val"] * 15 + ["test"] * 15
    numbers = [*range(60), *range(15), *range(15)]
    images = [f"{split}/{number}/a.png" for split, number in zip(splits, numbers, strict=True)]
    cases = read(image=images, split=splits, label=["ab"[number % 2] for number in numbers])
    assert not split_problems(cases)


def test_an_archive_by_month_is_not_split_by_month(read):
    images = [f"2023/{1 + n // 8:02d}/{n}.png" for n in range(90)]
    assert len({case.group for case in read(image=images, label=["a", "b"] * 45)}) == 90


def test_a_first_name_and_a_surname_in_two_columns_are_one_hidden_patient(read):
    cases = read(Vorname=FIRST_NAMES, Name=SURNAMES)
    assert len({(case.person, case.split) for case in cases}) == 30
    assert not any(case.shown for case in cases)


def test_a_record_number_is_one_patient_although_each_lesion_has_its_own_label(read):
    records = [1_000_003 + 7919 * patient**2 for patient in PATIENTS]
    assert split_problems(read(x=records, label=["a", "b"] * 45, split=BY_CASE))


def test_six_patients_are_found_but_six_stages_are_not(read):
    sixths, labels = [n // 15 for n in range(90)], ["a"] * 45 + ["b"] * 45
    cases = read(x=[f"P{n + 1:02d}" for n in sixths], label=labels)
    assert len({(case.person, case.split) for case in cases}) == 6 and not cases[0].shown
    ids = [f"{'BM'[sixth // 3]}-{2021 + sixth % 3}-{n}" for n, sixth in enumerate(sixths)]
    cases = read(case=ids, stage=[f"F{n}" for n in sixths], label=labels)
    assert len({case.group for case in cases}) == 90


@pytest.mark.parametrize("spelled", ["US_%Y%m%d", "%y%m%d", "%d%m%Y", "%d%b%Y"])
def test_the_exams_of_one_day_are_not_one_patient(read, spelled):
    days = [f"{date(2023, 1, 1) + timedelta(4 * (n % 85)):{spelled}}" for n in range(90)]
    ids = [f"{day}_{n}" for n, day in enumerate(days)]
    cases = read(case=ids, day=days, label=["a"] * 85 + ["a", "a", "a", "a", "b"], split=BY_CASE)
    assert len({case.person for case in cases}) == 90


def test_a_sheet_that_is_sorted_by_tumour_code_keeps_its_patients(read):
    codes = [f"{8500 + n // 9}/{3 * (n // 45)}" for n in range(90)]
    assert len({case.person for case in read(x=codes, label=["a"] * 45 + ["b"] * 45)}) == 90


def test_common_surnames_are_hidden_with_the_rare_ones(read):
    surnames = ["Kim"] * 50 + ["Lee"] * 34 + ["Oh", "Seo", "Shin", "Kwon", "Ahn", "Song"]
    sites = ["Seoul"] * 50 + ["Busan"] * 39 + ["Ulsan"]
    cases = read(patient=range(90), x=surnames, site=sites)
    assert cases[0].shown == {"site": "Seoul"}


def test_a_named_patient_is_split_by_nothing_else(read):
    cases = read(
        patient=[f"{100 + n:04d}/{19 + n % 3}" for n in range(90)],
        **{"pregnancy number": [1 + n % 3 for n in range(90)], "fetus no": [1, 2] * 45},
    )
    assert len({case.group for case in cases}) == 90
    assert Counter(case.split for case in cases) == {"train": 63, "val": 9, "test": 18}


def test_ordinary_columns_stop_no_split(read):
    cases = read(
        split=BY_CASE,
        dx=[
            f"Q{20 + patient}.{label == 'a':d}"
            for patient, label in zip(PATIENTS, LABELS, strict=True)
        ],
        count=[10_000 + 911 * (n % 88) for n in range(90)],
        date=[20230101 + n % 28 for n in range(90)],
    )
    assert not split_problems(cases) and len({case.person for case in cases}) == 90


def test_ids_that_start_again_in_each_site_raise_a_question_but_visits_do_not(read):
    numbers, halves = [*range(1, 46)] * 2, [1] * 45 + [2] * 45
    with pytest.raises(InputError, match="the same 'Zentrum', the patients are numbered from"):
        read(patient=numbers, Zentrum=halves)
    pasted = {"patient": numbers, "site": ["north"] * 45 + ["south"] * 45, "label": LABELS[:45] * 2}
    with pytest.raises(InputError, match="the same 'site', the patients are numbered from"):
        read(**pasted)
    assert len({case.person for case in read(SheetFormat(keep_columns=[]), **pasted)}) == 45
    visits = read(patient=numbers, visit=halves, label=LABELS[:45] * 2)
    sides = read(patient=numbers, side=halves, age=[20 + n % 30 for n in numbers])
    assert len({case.person for case in visits}) == len({case.person for case in sides}) == 45


def test_only_ids_that_are_no_count_from_one_are_compared_with_another_source(read):
    assert not any(case.patient_ids for case in read(patient=[n + 1 for n in PATIENTS]))
    assert read(patient=[n + 481 for n in PATIENTS])[0].patient_ids == {"481"}
    assert read(x=[f"H{7 * n + 1000:06d}" for n in range(90)])[0].patient_ids == {"H001000"}


def test_names_that_differ_in_a_vowel_sign_are_two_patients(read):
    names = ["सीता", "सुता", *(f"P{n}" for n in range(88))]
    assert len({case.person for case in read(patient=names)}) == 90


def test_a_table_of_cases_is_for_its_owner_alone(tmp_path):
    for column in ("case", "epoch"):
        write_table(tmp_path / column, pd.DataFrame({column: [1]}))
    (tmp_path / "plain").touch()
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    assert modes["case"] == 0o600 and modes["epoch"] == modes["plain"]


def test_a_name_is_one_patient_in_either_order(read):
    names = zip(FIRST_NAMES, SURNAMES, strict=True)
    written = [f"{a} {b}" if n % 3 else f"{b.upper()}, {a}" for n, (a, b) in enumerate(names)]
    assert len({(case.person, case.split) for case in read(who=written)}) == 30
