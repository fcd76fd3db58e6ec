"""The list of cases of a run or a test."""

from typing import Any

import pandas as pd

from anomexpert.data.privacy import shown_metadata

_METADATA_PREFIX = "sheet_"


def printable_cohort(table: pd.DataFrame, results: dict[str, Any]) -> pd.DataFrame:
    """Up to format 3, `cohort.csv` could hold names and other texts that few patients have."""
    if results["format_version"] > 3:
        return table
    metadata = table.filter(regex=f"^{_METADATA_PREFIX}")
    shown = shown_metadata(table, metadata.rename(columns=lambda n: n[len(_METADATA_PREFIX) :]))
    return table.drop(columns=metadata.columns).join(shown.add_prefix(_METADATA_PREFIX))
