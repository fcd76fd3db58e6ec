from collections import Counter

import pandas as pd
import pytest

from anomexpert import (
    CaseBagDataModule,
    CohortRules,
    InputError,
    SheetFormat,
    SplitPlan,
    TargetFormat,
)
from anomexpert.data.cases import Case
from anomexpert.data.splits import assign_splits

SEVERAL = TargetFormat("multilabel")
GRADES = TargetFormat("ordinal", order=[0, 1, 2.0, 10])


@pytest.fixture
def read(exams, tmp_path):
    """The data module of a sheet with these columns. By default each row is a case."""
    images = sorted(exams.parent.glob("*/*.png"))

    def module(columns, **settings):
        table = pd.DataFrame(columns)
        table["image"] = images[: len(table)]
        table["case"] = table.get("case", [f"c{number}" for number in range(len(table))])
        table.to_csv(tmp_path / "sheet.csv", index=False)
        return CaseBagDataModule(tmp_path / "sheet.csv", **settings)

    return module


def labels(data):
    return [case.label for case in data.source_cases]


def test_diagnoses_come_in_any_order_or_in_columns(read):
    cells = ["VSD; cleft lip", "cleft lip;VSD;", "normal", "VSD"]
    expected = ["VSD; cleft lip", "Normal", "VSD"]
    assert labels(read({"case": list("aabc"), "label": cells}, target=SEVERAL)) == expected
    flags = {"vsd": ["1e+00", "0", "1.0"], "cleft lip": ["yes", "0", "FALSE"]}
    data = read(flags, target=TargetFormat("multilabel", columns=["VSD", "cleft lip"]))
    assert labels(data) == expected
    assert data.source_cases[0].metadata == {}
    assert "--data.target.kind multilabel" in read({"label": cells}).list_files().warnings[-1]
    assert not read({"label": ["cyst, left", "cyst, right", "HER2+", "HER2"]}).list_files().warnings


def test_an_empty_cell_is_normal_only_if_the_user_says_so(read):
    columns = {"case": list("aabc"), "label": ["", "VSD", "", "cleft lip"]}
    with pytest.raises(InputError, match="If an empty cell means normal"):
        labels(read(columns, target=SEVERAL))
    settings = {"target": SEVERAL, "sheet": SheetFormat(rename_labels={"": "Normal"})}
    assert labels(read(columns, **settings)) == ["VSD", "Normal", "cleft lip"]
    assert labels(read({"case": ["new"]}, predict_on="all", **settings)) == [""]


def test_a_case_takes_its_worst_grade(read):
    data = read({"case": list("aabbc"), "label": ["2.0", "10", "2", "0", "1.0"]}, target=GRADES)
    assert labels(data) == ["10", "2", "1"]


@pytest.mark.parametrize(
    ("columns", "target", "message"),
    [
        ({"label": ["0", "3"]}, GRADES, "row 3: the label column has '3'"),
        ({"label": ["a", "Normal; a"]}, SEVERAL, "row 3: the label column has 'Normal' beside"),
        ({"label": ["a", ""]}, SEVERAL, r"\(row 3\) has no label"),
        (
            {"label": ["a", "healthy"]},
            TargetFormat("multilabel", normal="well"),
            "normal is 'well'",
        ),
        ({"label": ["a; b", "A"]}, SEVERAL, "differ only in letter case"),
        (
            {"a": [1, 1], "b": [0, ""]},
            TargetFormat("multilabel", columns=["a", "b"]),
            "row 3: .*'b'",
        ),
        ({"a": [1, 0]}, TargetFormat("multilabel", columns=["a", "b"]), "no column 'b'"),
    ],
)
def test_a_target_that_does_not_fit_the_sheet_is_refused(read, columns, target, message):
    with pytest.raises(InputError, match=message):
        _ = read(columns, target=target).class_names


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_diagnosis_is_in_every_split_although_each_of_its_labels_is_unique(seed):
    sets = [("a",), ("b",), ("a", "b"), ("Normal",)] * 15
    sets += [("rare",), ("a", "rare"), ("b", "rare")]
    cases = [Case(str(n), (), str(n), "; ".join(s), diagnoses=s) for n, s in enumerate(sets)]
    rare = [c.split for c in assign_splits(cases, SplitPlan(seed)) if "rare" in c.diagnoses]
    assert sorted(rare) == ["test", "train", "val"]


COHORT = {
    "label": ["a", "a", "b", "b", "rare", "", "a", "a", "", "b"],
    "site": ["North"] * 8 + ["South", ""],
    "age": ["18", "45", "20,5", "30", "30", "30", "45.5", "NA", "30", "30"],
}


def test_each_exclusion_is_counted_once_under_its_reason(read):
    rules = CohortRules({"Site": "North", "age": {"min": 18, "max": 45}}, True, 2)
    cohort = read(COHORT, select=rules).cohort
    assert [case.id for case in cohort.sound_cases()] == ["c0", "c1", "c2", "c3"]
    assert dict(cohort.excluded) == {
        "c8": "another Site",
        "c9": "no Site",
        "c6": "age outside 18 to 45",
        "c7": "no age",
        "c5": "no label",
        "c4": "the class 'rare', which has under 2 cases",
    }


def test_dropping_a_rare_diagnosis_leaves_no_other_too_small(read):
    cells = ["a; rare", "a", "b", "b", "Normal", "Normal"]
    data = read({"label": cells}, target=SEVERAL, select=CohortRules(min_class_cases=2))
    assert Counter(labels(data)) == {"b": 2, "Normal": 2}


@pytest.mark.parametrize(
    ("changes", "where", "message"),
    [
        ({}, {}, "has no label"),
        ({}, {"site": "North"}, r"'c5' \(row 7\) have no label"),
        ({}, {"site": ["North", "Soth"]}, "'Soth', which no case has"),
        ({}, {"centre": "North"}, "column 'centre', which the cases lack"),
        ({}, {"site": {"min": 1}}, "not clearly a number"),
        ({}, {"age": {"min": 99}}, "leaves no case"),
        ({}, {"age": {"least": 1}}, "takes min, max"),
        ({}, {"site": False}, "Put quotes"),
        ({"site": ["North"] * 9 + ["north"]}, {"site": "North"}, "row 11: .* 'north' as 'site'"),
        ({"site": ["North"] * 9 + ["North."]}, {"site": "North"}, "row 11: .* 'North.'"),
        ({"case": list("abcdefghii")}, {"age": {"max": 25}, "site": "East"}, "no case has"),
        ({"case": list("aacdefghij")}, {"age": {"max": 25}}, "keep only some"),
    ],
)
def test_nothing_is_dropped_unasked_or_by_a_slip(read, changes, where, message):
    with pytest.raises(InputError, match=message):
        labels(read(COHORT | changes, select=CohortRules(where)))
