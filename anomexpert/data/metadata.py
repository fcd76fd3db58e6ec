"""Metadata is kept as text, and read as numbers only where all of a column is."""

import re

import pandas as pd

SEVERAL = " | "
"""Between the values of a case whose rows differ."""


def as_numbers(values: "pd.Series[str]") -> "pd.Series[float] | None":
    """NaN for an empty cell. A comma is a decimal comma."""
    numbers = pd.to_numeric(values.str.replace(",", "."), errors="coerce")
    return numbers if (numbers.notna() | (values == "")).all() else None


def header_words(column: str) -> str:
    """`MotherName`, `mother_name2` and `Mother's name` are all `mother name`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|['’]s\b", " ", column)
    return " ".join(re.findall(r"[^\W\d_]+", parted)).casefold()
