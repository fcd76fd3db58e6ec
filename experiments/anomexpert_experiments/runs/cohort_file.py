"""`cohort.csv`: every case that the rules kept, with the metadata that a report may show."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from anomexpert.data.cases import Case
from anomexpert.data.privacy import identifying_columns
from anomexpert.files.storage import write_table

COHORT = "cohort.csv"
COLUMNS = ("case", "patient", "label", "split", "images")
METADATA_PREFIX = "sheet_"


def write_cohort(cases: Sequence[Case], folder: Path) -> None:
    hidden = identifying_columns(cases)
    rows = [
        dict(zip(COLUMNS, (c.id, c.patient, c.label, c.split, len(c.images)), strict=True))
        | {METADATA_PREFIX + name: text for name, text in c.metadata.items() if name not in hidden}
        for c in cases
    ]
    write_table(folder / COHORT, pd.DataFrame(rows))
