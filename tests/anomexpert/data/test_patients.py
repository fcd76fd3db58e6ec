"""One patient's cases stay together, also where no column is called `patient`."""

import numpy as np
import pytest

from anomexpert import CaseBagDataModule, InputError, SheetFormat


@pytest.fixture
def exams_of(write_dicom, tmp_path):
    """A class folder for each label, with a case for each of these PatientIDs."""

    def write(ids, splits=None):
        random, rows = np.random.default_rng(0), []
        for number, patient in enumerate(ids):
            label = "ab"[number // 3 % 2]
            folder = f"{splits[number] + '/' if splits else ''}{label}/c{number:02}"
            pixels = random.integers(256, size=(8, 8), dtype=np.uint8)
            write_dicom(tmp_path / "data" / folder / "1.dcm", pixels, PatientID=patient)
            rows.append(f"c{number:02},data/{folder},{label}")
        return rows

    return write


@pytest.mark.parametrize("source", ["data", "sheet.csv"])
def test_cases_with_one_patient_id_are_in_one_split(exams_of, tmp_path, source):
    rows = exams_of([f"MRN{number // 3}" for number in range(30)])
    (tmp_path / "sheet.csv").write_text("\n".join(["case,image,label", *rows]))
    cases = CaseBagDataModule(tmp_path / source).cases
    assert {case.id: case.patient for case in cases} == {
        f"c{number:02}": f"c{number - number % 3:02}" for number in range(30)
    }
    assert len({(case.patient, case.split) for case in cases}) == 10


@pytest.mark.parametrize(
    "ids", [[""] * 12, ["4711"] * 12, [*["ANONYMOUS"] * 3, *["000"] * 3, *"123456"]]
)
def test_an_anonymisers_ids_join_no_cases(exams_of, tmp_path, ids):
    exams_of(ids)
    assert len({case.patient for case in CaseBagDataModule(tmp_path / "data").cases}) == 12


def test_a_patient_id_in_two_given_splits_is_refused(exams_of, tmp_path):
    exams_of([*"12345", "1"], ["train"] * 4 + ["val", "test"])
    with pytest.raises(InputError, match=r"id '1'.* train \(case 'c00'\) and test \(case 'c05'\)"):
        CaseBagDataModule(tmp_path / "data").cases_in("train")


@pytest.mark.parametrize("header", ["MRN", "Subject ID", "pt_no", "Patient Number", "NHS number"])
def test_a_column_of_repeating_ids_must_be_named(exams_of, tmp_path, header):
    rows = [f"{row},{n // 2},{30 + n // 4}" for n, row in enumerate(exams_of([""] * 12))]
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("\n".join([f"case,image,label,{header},patient age", *rows]))
    with pytest.raises(InputError, match=f"the same '{header}'.*columns.patient") as refusal:
        CaseBagDataModule(sheet).cases_in("train")
    assert "patient age" not in str(refusal.value)
    for column, patients in ((header, 6), ("case", 12)):
        data = CaseBagDataModule(sheet, sheet=SheetFormat(columns={"patient": column}))
        assert len({case.patient for case in data.cases}) == patients


def test_a_case_with_two_patients_files_is_refused(exams_of, write_dicom, tmp_path):
    exams_of([f"P{number}" for number in range(12)])
    write_dicom(tmp_path / "data/a/c01/2.dcm", np.eye(8, dtype=np.uint8), PatientID="P99")
    with pytest.raises(InputError, match="'c01' holds files of the patients 'P1', 'P99'"):
        CaseBagDataModule(tmp_path / "data").cases_in("train")
