import math

import pandas as pd
import pytest

from anomexpert.data.metadata import as_numbers


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,5", "2.5", "", "NA", "-3"], [1.5, 2.5, math.nan, math.nan, -3]),
        (["3,250", "4"], [3.25, 4]),
        (["3.250", "0.5", "950"], [3.25, 0.5, 950]),
    ],
)
def test_a_column_of_numbers(texts, numbers):
    assert as_numbers(pd.Series(texts)).tolist() == pytest.approx(numbers, nan_ok=True)


@pytest.mark.parametrize("texts", [["1", "two"], ["1", "inf"], ["NA", ""], ["3,250", "950"]])
def test_a_column_that_is_not_surely_numbers_stays_text(texts):
    assert as_numbers(pd.Series(texts)) is None
