"""Metadata is kept as text, and read as numbers only where all of a column is."""

import pandas as pd


def as_numbers(values: "pd.Series[str]") -> "pd.Series[float] | None":
    """NaN for an empty cell. A comma is a decimal comma."""
    numbers = pd.to_numeric(values.str.replace(",", "."), errors="coerce")
    return numbers if (numbers.notna() | (values == "")).all() else None
