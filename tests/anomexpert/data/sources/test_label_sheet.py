"""Labels in a second sheet, and folders whose file names hold the case."""

import pytest

from anomexpert import CaseBagDataModule, CohortRules, InputError, SheetFormat
from anomexpert.data.sources.unlabelled import read_exams

FRAMES = ["ill/P1_clip1_0.png", "ill/P1_clip1_1.png", "ill/P1_clip2_0.png", "well/P2_clip1_0.png"]
BOTH = r"^(?P<case>(?P<patient>P\d+)_clip\d+)"


@pytest.fixture
def listed(tmp_path):
    def read(files, labels=None, images=None, select=None, **layout):
        for file in files:
            (tmp_path / "scans" / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "scans" / file).touch()
        if labels:
            (tmp_path / "labels.csv").write_text(labels.replace(" ", "\n"))
            layout["labels"] = "labels.csv"
        if images:
            (tmp_path / "images.csv").write_text(images.replace(" ", "\n"))
            layout["image_folder"] = "scans"
        source = tmp_path / ("images.csv" if images else "scans")
        rules = select or CohortRules()
        return CaseBagDataModule(source, sheet=SheetFormat(**layout), select=rules).list_files()

    return read


def found(cohort):
    return [(c.id, c.patient, c.label, len(c.images)) for c in cohort.sound_cases()]


def test_file_names_give_the_case_and_the_patient(listed, tmp_path):
    cohort = listed([*FRAMES, "ill/notes.txt", "README.md"], case_pattern=BOTH)
    assert found(cohort) == [
        ("P1_clip1", "P1", "ill", 2),
        ("P1_clip2", "P1", "ill", 1),
        ("P2_clip1", "P2", "well", 1),
    ]
    assert [skipped.file.name for skipped in cohort.skipped] == ["notes.txt"]
    new = read_exams([tmp_path / "scans/ill"], SheetFormat(case_pattern=BOTH))
    assert found(new) == [("P1_clip1", "P1", "", 2), ("P1_clip2", "P1", "", 1)]


def test_split_folders_stand_above_the_classes(listed):
    cases = listed(["train/a/1_0.png", "Test/b/2_0.png"], case_pattern=r"(\d+)_").sound_cases()
    assert [(case.split, case.label) for case in cases] == [("train", "a"), ("test", "b")]


@pytest.mark.parametrize(
    "files",
    [
        ["1/1.png", "1/2.png", "2/1.png", "3/deep/1.png"],
        ["export/1/1.png", "export/1/2.png", "export/2/1.png", "export/3/3.png"],
        ["1.png", "1.mp4", "2.png", "3.png"],
    ],
)
def test_a_folders_cases_are_at_the_level_that_the_sheet_names(listed, files):
    cohort = listed(files, "Case,patient,label,site 1,A,ill,x 2,A,well,y 3.0,B,ill,x 4,C,ill,x")
    assert found(cohort) == [("1", "A", "ill", 2), ("2", "A", "well", 1), ("3", "B", "ill", 1)]
    assert cohort.cases[1].metadata == {"site": "y"}
    assert any("has no images: 1, such as row 5" in warning for warning in cohort.warnings)


def test_a_patients_row_labels_all_their_cases(listed):
    images = "case,patient_id,image 1,2,a.png 2,2,b.png 3,1,c.png"
    cohort = listed(["a.png", "b.png", "c.png"], "patient,label 1,ill 2,well", images)
    assert found(cohort) == [("1", "2", "well", 1), ("2", "2", "well", 1), ("3", "1", "ill", 1)]


def test_a_sheet_overrules_class_folders_only_if_it_has_labels(listed):
    columns = {"patient": "MRN", "label": "Outcome"}
    cohort = listed(FRAMES, "MRN;Outcome P1;x P2;y", case_pattern=BOTH, columns=columns)
    assert [case.label for case in cohort.sound_cases()] == ["x", "x", "y"]
    cohort = listed(FRAMES, "patient,fold P1,0 P2,1", case_pattern=BOTH)
    assert [(c.label, c.metadata["fold"]) for c in cohort.sound_cases()][1:] == [
        ("ill", "0"),
        ("well", "1"),
    ]


def test_a_case_without_a_row_can_be_left_out(listed):
    rules, blank = CohortRules(drop_unlabelled=True), {"": "well"}
    cohort = listed(["a/1.png", "b/1.png"], "case,label a,ill", select=rules, rename_labels=blank)
    assert found(cohort) == [("a", "a", "ill", 1)]
    assert [entry.case for entry in cohort.excluded] == ["b"]


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        (FRAMES, {}, "set --data.sheet.case_pattern"),
        (["a/x.png"], {"case_pattern": r"(\d)"}, "file 'a/x.png': sheet.case_pattern finds no"),
        (["a/1.png", "b/1.png"], {"case_pattern": r"(\d)"}, "'a' in file 'a/1.png', 'b' in file"),
        (["a/1.png", "b/1.png"], {"labels": "case,label a,x"}, "no row with the case 'b'"),
        (["a/1.png"], {"labels": "case,label a,x a,y"}, "'y' in row 3 of labels.csv"),
        (["a/1.png"], {"labels": "case,label a,#N/A"}, "row 2 of labels.csv: the label is '#N/A'"),
        (["a/1.png"], {"labels": "case,diagnosis a,x"}, "has no column 'label'"),
        (["a/1.png"], {"labels": "case,label b,x"}, "No folder or file"),
        (["x/a/1.png", "y/a/1.png"], {"labels": "case,label a,x"}, "cannot tell apart"),
        (
            ["a/x.png", "007/x.png"],
            {"labels": "case,label a,x 7,y", "select": CohortRules(drop_unlabelled=True)},
            "row 3 has the case '7', and the source has '007'",
        ),
        (
            ["a.png"],
            {"images": "case,image,label 1,a.png,x", "labels": "case,label 1,y"},
            "more than one label",
        ),
        (
            ["a.png"],
            {
                "images": "case,patient,image 1,2,a.png",
                "labels": "id,label 1,y",
                "labels_key": "id",
            },
            "may name cases or patients",
        ),
    ],
)
def test_what_is_unclear_is_refused(listed, files, settings, message):
    with pytest.raises(InputError, match=message):
        listed(files, **settings).sound_cases()
