import numpy as np
import pytest

from anomexpert import InputError, SheetFormat
from anomexpert.data.sources import read_source
from anomexpert.data.sources.unlabelled import read_exams

HEADER = "patient,label,accession,scan date,weeks,site"


@pytest.fixture
def joined(write_dicom, tmp_path):
    """Patient 1 has the studies 1.1 and 1.2, and patient 2 has 1.3."""

    def read(*rows, header=HEADER, **settings):
        (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
        layout = SheetFormat(dicom_folder="pacs", **settings)
        return read_source(tmp_path / "labels.csv", layout)

    for study, patient in [(1, "1"), (2, "1"), (3, "2")]:
        tags = {"StudyInstanceUID": f"1.{study}", "PatientID": patient}
        tags |= {"AccessionNumber": f"A{study}", "StudyDate": f"20240{study}15"}
        write_dicom(tmp_path / f"pacs/{study}", np.eye(8, dtype=np.uint8), **tags)
    return read


def described(cohort):
    return [(case.label, *case.metadata.values()) for case in cohort.sound_cases()]


def labels(cohort):
    return {case.id: case.label for case in cohort.sound_cases()}


@pytest.fixture
def earlier_pregnancy(write_dicom, tmp_path):
    """Patient 1 also has the study 1.4, and patient 3 has only 1.5. Both are four years older."""
    for study, patient in [(4, "1"), (5, "3")]:
        tags = {"StudyInstanceUID": f"1.{study}", "PatientID": patient}
        tags |= {"AccessionNumber": f"A{study}", "StudyDate": "20200115"}
        write_dicom(tmp_path / f"pacs/{study}", np.eye(8, dtype=np.uint8), **tags)


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("accession", ["A1", "A3", "A9"]),
        ("exam date", ["2024-01-15", "2024-03-15 10:30:00", "2024-05-01"]),
        ("検査日", ["2024年1月15日", "20240315", "2024/5/1"]),
        ("date", ["45306", "45366.5", "45413"]),
        ("Tag", ["15.01.24", "15-Mar-2024", "May 1 2024"]),
    ],
)
def test_a_row_that_names_a_visit_labels_only_that_one(joined, earlier_pregnancy, column, cells):
    rows = [f"{patient},VSD,{cell}" for patient, cell in enumerate(cells, start=1)]
    cohort = joined(*rows, header=f"patient,label,{column}")
    assert labels(cohort) == {"1.1": "VSD", "1.3": "VSD"}
    assert sorted(skipped.case for skipped in cohort.skipped) == ["1.2", "1.4", "1.5"]
    assert "name none of their patient's studies: 1, such as row 4" in cohort.warnings[0]


def test_a_date_that_is_no_exams_labels_those_of_its_pregnancy(joined, earlier_pregnancy):
    cohort = joined("1,VSD,2024-06-01", header="patient,label,delivery")
    assert labels(cohort) == {"1.1": "VSD", "1.2": "VSD"}


def test_replaced_accessions_and_shifted_dates_lose_no_only_visit(joined):
    cohort = joined("1,A,X1,1990-01-01,,", "2,B,X2,1990-01-01,,")
    assert labels(cohort) == {"1.3": "B"}  # Nothing says which of patient 1's visits is meant.


def test_a_label_does_not_reach_a_visit_whose_own_row_has_none(joined):
    with pytest.raises(InputError, match="has no label"):
        joined("1,VSD,A1,,20,", "1,,A2,,24,").sound_cases()


def test_on_request_a_second_visit_gets_what_holds_for_the_patient(joined):
    rows = ("1.0,VSD,A1,2024-01-15,20,north", "2.0,Normal,A3,2024-03-15,22,south")
    cohort = joined(*rows, label_other_visits=True)
    assert described(cohort) == [
        ("VSD", "A1", "2024-01-15", "20", "north"),
        ("VSD", "A2", "", "", "north"),
        ("Normal", "A3", "2024-03-15", "22", "south"),
    ]
    assert "not the sheet's 'accession', 'scan date', 'weeks'" in cohort.warnings[0]


def test_a_visits_column_is_not_the_patients_for_naming_a_place(joined):
    header = "patient,label,clinic date,age at hospital,date of birth"
    cohort = joined("1,VSD,2024-01-15,31,1993-01-01", header=header, label_other_visits=True)
    assert described(cohort) == [
        ("VSD", "2024-01-15", "31", "1993-01-01"),
        ("VSD", "", "", "1993-01-01"),
    ]


def test_each_of_a_patients_rows_finds_its_visit(joined):
    cohort = joined("1,VSD,,15/02/2024,24,", "1,Normal,A1,,20,north")
    assert described(cohort) == [
        ("Normal", "A1", "", "20", "north"),
        ("VSD", "", "15/02/2024", "24", "north"),
    ]


def test_a_row_that_names_no_visit_gives_its_age_to_an_only_one(joined):
    cohort = joined("1,VSD,20", "2,VSD,22", header="patient,label,weeks")
    assert described(cohort) == [("VSD", ""), ("VSD", ""), ("VSD", "22")]


def test_an_only_study_does_not_take_the_row_of_another_visit(joined):
    assert labels(joined("1,A,A1,,20,", "2,B,A9,,30,")) == {"1.1": "A"}
    assert described(joined("2,B,A9,,30,")) == [("B", "A9", "", "30", "")]


def test_a_visit_between_two_labels_is_refused(joined):
    with pytest.raises(InputError, match="more than one label: 'A' in row 2, 'B' in row 3"):
        joined("1,A,,,,", "1,B,,,,").sound_cases()


def test_an_accession_of_two_patients_is_refused(joined, write_dicom, tmp_path):
    tags = {"StudyInstanceUID": "1.4", "PatientID": "3", "AccessionNumber": "A3"}
    write_dicom(tmp_path / "pacs/4", np.eye(8, dtype=np.uint8), **tags)
    with pytest.raises(InputError, match="row 2: the patients '2', '3' all have a study"):
        joined("A3,A", header="accession,label", join_on="accession").sound_cases()


def test_a_file_of_no_study_is_named(joined, write_dicom, tmp_path):
    (tmp_path / "pacs/photo.png").touch()
    write_dicom(tmp_path / "pacs/orphan", np.eye(8, dtype=np.uint8))
    cohort = joined("1,A,,,,", "2,B,,,,")
    assert [(s.file.name, s.reason) for s in cohort.skipped + cohort.unplaced] == [
        ("photo.png", "it is not DICOM, and so belongs to no study"),
        ("orphan", "it has no StudyInstanceUID"),
    ]


@pytest.mark.parametrize(
    ("tags", "files"), [({"AccessionNumber": "A7"}, 2), ({"StudyDate": "20240715"}, 2), ({}, 3)]
)
def test_a_uid_for_each_file_is_refused(joined, write_dicom, tmp_path, tags, files):
    for number in range(files):
        ids = {"StudyInstanceUID": f"2.{number}", "PatientID": "7"}
        write_dicom(tmp_path / f"pacs/7/{number}", np.eye(8, dtype=np.uint8), **tags, **ids)
    with pytest.raises(InputError, match=f"UID for each file.*'7' has {files} studies"):
        joined("7,A,,,,").sound_cases()
    with pytest.raises(InputError, match="UID for each file"):
        read_exams([tmp_path / "pacs/7"], SheetFormat()).sound_cases()
