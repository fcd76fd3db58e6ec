"""Metadata is kept as text. A column is read as numbers only if all its values are numbers."""

import math
import re

import numpy as np
import pandas as pd

from anomexpert.data.missing_codes import codes_among

Value = str | int | float
"""A cell's value, as a setting can give it."""
SEVERAL = " | "
"""Separates the values of a case whose rows differ."""
MISSING = ("na", "n/a", "nan", "<na>", "null")
"""How R, pandas and databases write a missing value, in lower case."""
NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?")


def plain_number(text: str) -> float | None:
    """Read a decimal point or comma. None for 3,250, which may be thousands or a fraction."""
    if not NUMBER.fullmatch(text) or re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        return None
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


def as_numbers(values: "pd.Series[str]") -> "pd.Series[float] | None":
    """NaN for a missing value, or for a code such as 999. A comma is a decimal comma."""
    is_given = ~values.str.casefold().isin(["", *MISSING])
    numbers = pd.to_numeric(values.where(is_given, "").str.replace(",", "."), errors="coerce")
    if not (is_given.any() and np.isfinite(numbers[is_given]).all()):
        return None
    if may_be_thousands(values[is_given]):
        return None
    return numbers.mask(numbers.isin(codes_among(numbers.dropna().unique())))


def may_be_thousands(values: "pd.Series[str]") -> bool:
    """If a column also holds 950, then 3,250 is unlikely to mean three and a quarter."""
    marked = values[values.str.contains("[.,]")]
    are_all_grouped = len(marked) > 0 and marked.str.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}").all()
    return bool(are_all_grouped and values.str.fullmatch(r"[1-9]\d\d").any())


def header_words(column: str) -> str:
    """`MotherName`, `mother_name2` and `Mother's name` are all `mother name`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|['’]s\b", " ", column)
    return " ".join(re.findall(r"[^\W\d_]+", parted)).casefold()
