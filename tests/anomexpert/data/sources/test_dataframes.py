from pathlib import Path

import pandas as pd
import pytest

from anomexpert import InputError, SheetFormat
from anomexpert.data.sources import read_source


@pytest.fixture
def frame(scans, monkeypatch):
    monkeypatch.chdir(scans)
    return pd.DataFrame(
        {
            "case": [7, 7, 8],
            "image": [Path("e1/1.png"), scans / "e1/2.png", "e2"],
            "label": pd.Categorical(["NA", "NA", "cleft, left"]),
            "relevance": [0.5, None, 1],
            "day": pd.to_datetime(["2024-01-31", "2024-01-31", None]),
            "weeks": pd.array([20, 20, pd.NA], "Int64"),
            3: ['a "b"\r\nc', None, float("nan")],
        },
        index=[10, 20, 30],
    )


@pytest.mark.parametrize("index", [[], ["case"], ["case", "label"]])
def test_a_frame_gives_the_cases_of_its_csv_and_is_not_changed(frame, scans, index):
    frame.to_csv(scans / "saved.csv", index=False)
    frame = frame.set_index(index) if index else frame
    before = frame.copy()
    cases = read_source(frame, SheetFormat()).sound_cases()
    assert cases == read_source(scans / "saved.csv", SheetFormat()).sound_cases()
    assert [(case.id, case.label, len(case.images), case.metadata) for case in cases] == [
        ("7", "NA", 2, {"day": "2024-01-31", "weeks": "20", "3": 'a "b"  c'}),
        ("8", "cleft, left", 2, {"day": "", "weeks": "", "3": ""}),
    ]
    pd.testing.assert_frame_equal(frame, before)


def test_a_frame_without_labels_starts_from_its_image_folder(frame, scans):
    table = pd.DataFrame({"case": ["a"], "image": ["2.png"]}).set_index("case", drop=False)
    (case,) = read_source(table, SheetFormat(image_folder="e3"), labelled=False).sound_cases()
    assert case.images[0].file == scans / "e3/2.png"


def test_a_mistake_names_the_row_by_its_index(frame):
    frame.loc[20, "image"] = "lost.png"
    with pytest.raises(InputError, match=r"DataFrame, row 20: .*lost\.png .* working directory"):
        read_source(frame, SheetFormat()).sound_cases()
    with pytest.raises(InputError, match="DataFrame has no column 'label'"):
        read_source(frame.drop(columns="label"), SheetFormat())
