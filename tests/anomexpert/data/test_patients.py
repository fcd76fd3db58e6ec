"""One patient's cases stay together, also where no column is called `patient`."""

import numpy as np
import pytest

from anomexpert import CaseBagDataModule, InputError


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
    with pytest.raises(
        InputError, match=r"train \(case 'c00'\) and test \(case 'c05'\).*PatientID"
    ):
        CaseBagDataModule(tmp_path / "data").cases_in("train")


def test_one_patient_id_under_two_named_patients_stops_a_split_that_parts_them(exams_of, tmp_path):
    splits = ["train"] * 4 + ["val", "test"]
    rows = exams_of(["H71", "H72", "H73", "H74", "H75", "H71"], splits)
    rows = [f"{row},{split},P{n}" for n, (row, split) in enumerate(zip(rows, splits, strict=True))]
    (tmp_path / "sheet.csv").write_text("\n".join(["case,image,label,split,patient", *rows]))
    with pytest.raises(InputError, match=r"'P0' in train .* 'P5' in test .* same DICOM PatientID"):
        CaseBagDataModule(tmp_path / "sheet.csv").cases_in("train")


def test_a_case_with_two_patients_files_is_refused(exams_of, write_dicom, tmp_path):
    exams_of([f"P{number}" for number in range(12)])
    write_dicom(tmp_path / "data/a/c01/2.dcm", np.eye(8, dtype=np.uint8), PatientID="P99")
    with pytest.raises(InputError, match="'c01' holds files of the patients 'P1', 'P99'"):
        CaseBagDataModule(tmp_path / "data").cases_in("train")
