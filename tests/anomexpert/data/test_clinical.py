import math

import pandas as pd
import pytest

from anomexpert import CaseBagDataModule, ClinicalFormat, CohortRules, InputError
from anomexpert.data.variables import values_of

CASES = {
    "case": ["1", "2", "3", "4"],
    "patient": ["4", "4", "1", "2"],
    "label": list("abab"),
    "split": ["train"] * 3 + ["val"],
}


@pytest.fixture
def read(exams, tmp_path):
    """The data module of four cases with these columns, and of a second sheet with this text."""
    images = sorted(exams.parent.glob("*/*.png"))

    def module(columns=None, second=None, where=None, **clinical):
        pd.DataFrame(CASES | {"image": images[:4]} | (columns or {})).to_csv(
            tmp_path / "sheet.csv", index=False
        )
        if second:
            (tmp_path / "second.csv").write_text(second)
            clinical["sheet"] = "second.csv"
        return CaseBagDataModule(
            tmp_path / "sheet.csv",
            select=CohortRules(where or {}),
            clinical=ClinicalFormat(["age"], **clinical),
        )

    return module


def ages(data):
    values = values_of(data.clinical.variables(data.cases), data.cases)[:, 0].tolist()
    return [None if math.isnan(value) else round(value, 2) for value in values]


@pytest.mark.parametrize(
    ("cells", "missing", "expected"),
    [
        (["30", "-99.0", "NA", ""], [-99], [30, None, None, None]),
        (["30,5", "1e1", "unknown", "999"], {"Age": ["Unknown", 999]}, [30.5, 10, None, None]),
        (["20+3", "20w", "21w6d", "19.5"], [], [20.43, 20, 21.86, 19.5]),
    ],
)
def test_numbers_are_read_as_people_write_them(read, cells, missing, expected):
    assert ages(read({"AGE": cells}, missing=missing)) == expected


@pytest.mark.parametrize(
    ("second", "key", "expected"),
    [
        ("case,age\n4,40\n3,30\n2,20\n1,10\n9,90", None, [10, 20, 30, 40]),
        ("patient_id;Age\n4;40\n2;20\n1.0;\nTotal;60", None, [40, 40, None, 20]),
        ("case,patient,age\n1,1,10\n2,2,20\n4,4,40", "patient", [40, 40, 10, 20]),
        ("mother,age\nx,10\ny,20", "mother", [10, 20, 20, 10]),
    ],
)
def test_the_keys_header_says_whose_row_it_is(read, second, key, expected):
    assert ages(read({"mother": list("xyyx")}, second, key=key)) == expected


@pytest.mark.parametrize(
    ("columns", "second", "message"),
    [
        ({}, None, "lacks the clinical variable 'age'"),
        ({"age": [30, 31, "3o", 33]}, None, "sheet.csv, row 4: case '3' has '3o' as 'age'"),
        ({"age": [950, "3,250", 800, 700]}, None, "row 3: .* thousands or a fraction"),
        ({}, "patient,age\n4,40\n1,10\n2,>89", "second.csv, row 4: case '4' has '>89' as 'age'"),
        ({}, "patient,age\n4,40\n1,10\n2,20\n2,21", "row 5: case '4' .* more than one value"),
        ({"age": [40, 40, 10, 21]}, "patient,age\n4,40\n1,10\n2,20", "more than one value"),
        (
            {},
            "patient,age\n4,40\n1,10",
            r"'4' \(row 5\) lacks 'age': .* no row with the patient '2'",
        ),
        ({}, "who,age\n4,40", "--data.clinical.key"),
        ({}, "case,years\n4,40", "has none of the clinical variables 'age'"),
    ],
)
def test_a_variable_that_does_not_fit_is_refused_with_its_row(read, columns, second, message):
    with pytest.raises(InputError, match=message):
        ages(read(columns, second))


def test_a_key_that_may_name_cases_or_patients_is_refused(read):
    with pytest.raises(InputError, match="may name cases or patients"):
        ages(read(second="id,age\n1,10\n2,20\n3,30\n4,40", key="id"))


def test_a_likely_sentinel_is_named_and_a_listed_one_is_in_no_range(read):
    columns = {"age": [30, -99, 32, 33]}
    assert "has the value -99" in read(columns).list_files().doubts[-1]
    cohort = read(columns, where={"age": {"max": 40}}, missing=[-99]).list_files()
    assert (dict(cohort.excluded), cohort.warnings) == ({"2": "no age"}, [])


def test_rules_read_the_second_sheet_and_an_excluded_case_needs_no_sound_value(read):
    second = "patient,age,consent\n4,40,yes\n1,withdrawn,no"
    data = read(second=second, where={"consent": "yes"})
    assert [case.id for case in data.source_cases] == ["1", "2"]
