"""A reader's column, as people write it."""

import pandas as pd
import pytest

from anomexpert.errors import InputError
from anomexpert.tasks import TargetFormat, task_for
from anomexpert_experiments.reports.accuracy.readings import readings_of

TASK = task_for(TargetFormat(), ["ill", "well"])


def read(cells, column="reader", task=TASK):
    condition = task.condition_named(task.class_names[-1] if task.target.grades else "ill")
    (found,) = readings_of([column], pd.DataFrame({column: cells}), task, condition)
    return pd.Series(found.values).rank(method="dense").fillna(0).tolist()


@pytest.mark.parametrize(
    ("cells", "ranks"),
    [
        (["10", "9", "0,5", "0", "NA", "-"], [4, 3, 2, 1, 0, 0]),
        (["4a", "4 A", "4", "10", "3 | 5", "?"], [2, 2, 1, 4, 3, 0]),
        (["BI-RADS 4b", "BIRADS: 3", "4.0", "bi-rads 0"], [3, 1, 2, 0]),
        (["TR5", "TR1"], [2, 1]),
        (["IVa", "III", "V", "class II"], [3, 2, 4, 1]),
        ([" ILL", "Well", "well | ill", ""], [2, 1, 2, 0]),
        (["+", "-", "Yes", "negative"], [2, 1, 2, 1]),
    ],
)
def test_readings_as_people_write_them(cells, ranks):
    assert read(cells) == ranks


def test_grades_keep_their_order_and_an_incomplete_exam_has_none():
    grades = task_for(TargetFormat(kind="ordinal", order=["none", "mild"]), ["none", "mild"])
    assert read(["Mild", "none"], task=grades) == [2, 1]
    for header in ("BI-RADS", "BiradsScore", "acr_tirads_level", "O-RADS"):
        assert read(["0", "2", "5"], header) == [0, 1, 2]
    assert read(["0", "1", "4a"], "Kategorie") == [0, 1, 2]
    assert read(["0", "2", "3", "5"], "категория") == [0, 1, 2, 3]
    assert read(["0", "1", "2"], "Schweregrads") == [1, 2, 3]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["ill", "well", "unsure"], "holds 'unsure'"),
        (["3", "4", "4-5"], "holds '4-5'"),
        (["B1", "M1"], "holds 'b1', 'm1'"),
        (["low", "high"], "Give numbers"),
        (["", "NA"], "is empty"),
        (["1", "5", "9"], "holds 9, far from"),
        (["0", "100", "99", "-99"], "holds -99, far from"),
    ],
)
def test_what_has_no_order_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read(cells)


@pytest.mark.parametrize(("column", "code"), [("grade", "9"), ("birads", "9"), ("birads", "8")])
def test_a_code_for_a_missing_reading_is_refused_beside_a_six(column, code):
    table = pd.DataFrame({column: [*"23456", code]})
    with pytest.raises(InputError, match=f"{code}'?, far from"):
        readings_of([column], table, TASK, TASK.conditions()[0])
