"""A code for a missing value never becomes a class or a measurement."""

import math

import numpy as np
import pandas as pd
import pytest

from anomexpert import (
    CaseBagDataModule,
    ClinicalFormat,
    CohortRules,
    InputError,
    SheetFormat,
    TargetFormat,
)
from anomexpert.data.cases import Case
from anomexpert.data.metadata import as_numbers
from anomexpert.data.missing_codes import codes_among, labels_for_missing
from anomexpert.data.variables import Variable


@pytest.mark.parametrize("code", [99, 999, 9999, 999.9, 888, 998, -1, -9, -99, -999])
def test_a_code_among_ages_is_in_no_median(code):
    ages = np.random.default_rng(0).integers(18, 46, 40)
    numbers = as_numbers(pd.Series([*map(str, ages), *[str(code)] * 40]))
    assert (numbers.median(), numbers.isna().sum()) == (np.median(ages), 40)


@pytest.mark.parametrize(
    "values",
    [range(85, 101), range(40, 100), range(500, 4500), range(-12, 9), [-1, 0, 1], [96, 97, 99]],
)
def test_a_true_value_that_looks_like_a_code_stays(values):
    assert codes_among(values) == []


@pytest.mark.parametrize(
    ("classes", "codes"),
    [
        (["benign", "malignant", "none", "other"], ["Unknown", "?", "999", "N/A", "-", "不明"]),
        (["0", "1"], ["9", "-1", "99.0", "998", "999"]),
        ([*map(str, range(-2, 100))], []),
        (["+", "-", "+/-"], ["??"]),
    ],
)
def test_codes_are_told_from_classes(classes, codes):
    assert labels_for_missing(classes + codes) == codes


@pytest.fixture
def listed(tmp_path):
    def read(labels, ages=30, **settings):
        names = [f"c{number}" for number in range(len(labels))]
        for name in names:
            (tmp_path / f"{name}.png").touch()
        table = pd.DataFrame({"case": names, "image": names, "label": labels, "age": ages})
        table.to_csv(tmp_path / "sheet.csv", index=False)
        return CaseBagDataModule(tmp_path / "sheet.csv", **settings).list_files().sound_cases()

    return read


@pytest.mark.parametrize("kind", ["single", "multilabel", "novelty"])
def test_a_label_for_missing_is_refused_and_the_advice_works(listed, kind):
    labels, target = ["Normal", "cyst", "unknown", "?", "999"], TargetFormat(kind)
    with pytest.raises(InputError, match="row 6: case 'c4' has the label '999'") as refusal:
        listed(labels, target=target)
    assert "{'999': '', '?': '', 'unknown': ''}" in str(refusal.value)
    sheet = SheetFormat(rename_labels={"999": "", "?": "", "unknown": ""})
    cases = listed(labels, target=target, sheet=sheet, select=CohortRules(drop_unlabelled=True))
    assert [case.id for case in cases] == ["c0", "c1"]


def test_a_label_that_is_renamed_or_left_out_is_accepted(listed):
    labels = ["a", "b", "NA"]
    assert len(listed(labels, sheet=SheetFormat(rename_labels={"NA": "NA"}))) == 3
    assert len(listed(labels, select=CohortRules({"label": ["a", "b"]}))) == 2


def test_a_folder_for_missing_labels_is_no_class(tmp_path):
    for name in ("a", "b", "unknown"):
        (tmp_path / name / f"case-{name}").mkdir(parents=True)
        (tmp_path / name / f"case-{name}/1.png").touch()
    with pytest.raises(InputError, match="'unknown', which may mean that it is missing"):
        CaseBagDataModule(tmp_path).list_files().sound_cases()


def test_one_listed_code_does_not_let_another_pass(listed):
    clinical = ClinicalFormat(["age"], missing=[-99])
    with pytest.raises(InputError, match="has the value 999"):
        listed(list("abab"), [30, 35, -99, 999], clinical=clinical)


def test_a_new_cases_code_is_missing_unless_training_had_it():
    def case(age):
        return Case("c", (), "p", metadata={"age": str(age)})

    training = [case(age) for age in range(20, 45)] * 20
    age = Variable.of_training("age", [], True, training)
    assert [math.isnan(age.value_of(case(n))) for n in (-99, 999, 75)] == [True, True, False]
    assert "It counts as missing" in age.doubts([case(-99)])[0]
    assert Variable.of_training("age", [], True, [*training, case(999)]).value_of(case(999)) == 999
