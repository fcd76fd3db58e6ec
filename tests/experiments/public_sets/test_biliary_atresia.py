import pytest

from anomexpert import SheetFormat
from anomexpert.data.sources import read_source

LABELS = {"training_data": "3_0.jpg,0\n3_1.JPG,0\n12_0.jpg,1\n", "test_data": "3_0.jpg,1\n"}


@pytest.fixture
def download(tmp_path):
    for cohort, text in LABELS.items():
        folder = tmp_path / "download/data" / cohort
        folder.mkdir(parents=True)
        (folder / "label.csv").write_text(text)
        for line in text.splitlines():
            (folder / line.split(",")[0]).touch()
    return tmp_path / "download"


@pytest.mark.parametrize("given", [".", "data"])
def test_the_cohorts_keep_their_infants_apart_and_zero_is_the_disease(cli, download, given):
    sheet = download.parent / "sheets/cases.csv"
    cli("biliary-atresia", download / given, "--out", sheet)
    cases = read_source(sheet, SheetFormat()).sound_cases()
    assert [(c.patient, c.label, c.split, [i.file.name for i in c.images]) for c in cases] == [
        ("test-3", "other", "test", ["3_0.jpg"]),
        ("train-12", "other", "train", ["12_0.jpg"]),
        ("train-3", "biliary atresia", "train", ["3_0.jpg", "3_1.JPG"]),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3_0.jpg,2", "row 1: the label '2' is not 0 or 1"),
        ("3_0.jpg,1\n4_0.jpg,1", "4_0.jpg does not exist"),
        ("image,label", "'image' does not start with a patient's number"),
        ("3_0.jpg", "does not have two columns"),
        ("", "Download it again"),
    ],
)
def test_a_damaged_download_is_refused(refusal, download, text, message):
    (download / "data/test_data/label.csv").write_text(text)
    assert message in refusal("biliary-atresia", download, "--out", download / "cases.csv")
    assert not (download / "cases.csv").exists()


def test_a_sheet_is_never_overwritten(refusal, download):
    sheet = download / "data/test_data/label.csv"
    assert "left as it is" in refusal("biliary-atresia", download, "--out", sheet)
    assert sheet.read_text() == LABELS["test_data"]
