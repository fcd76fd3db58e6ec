"""`--data.source`: the phantom, a folder, a sheet or a DataFrame."""

from pathlib import Path

import pandas as pd
from filelock import FileLock

from anomexpert.data.cases import Cohort
from anomexpert.data.identity import with_one_spelling
from anomexpert.data.names import with_roots
from anomexpert.data.phantom import PHANTOM_VERSION, write_phantom
from anomexpert.data.phantom.exams import ANOMALIES
from anomexpert.data.sources.folders import read_folder
from anomexpert.data.sources.sheet_rows import folder_of
from anomexpert.data.sources.sheets import SheetFormat, read_sheet
from anomexpert.errors import require
from anomexpert.tasks import TargetFormat

PHANTOM = "phantom"


def read_source(
    source: str | Path | pd.DataFrame,
    sheet: SheetFormat,
    labelled: bool = True,
    target: TargetFormat = TargetFormat(),
    keep_unlabelled: bool = False,
    scans_only: bool = True,
) -> Cohort:
    """A DataFrame is read as if it were saved as CSV in the working directory."""
    if not isinstance(source, pd.DataFrame):
        source = Path(source).expanduser().absolute()
        advice = "Give a sheet, a folder or phantom."
        require(source.exists(), f"The source {source} does not exist. {advice}")
        if source.is_dir() and not sheet.finds_cases:
            require(not target.columns, f"target.columns needs a sheet, and {source} is a folder.")
            return with_roots(with_one_spelling(read_folder(source)), [source])
    cohort = read_sheet(source, sheet, labelled, target, keep_unlabelled, scans_only)
    return with_roots(with_one_spelling(cohort), [folder_of(source)])


def phantom_sheet(cache: Path, cases: int, seed: int, anomalies: int) -> Path:
    """The sheet of a phantom, which is drawn on first use."""
    fewer = "" if anomalies == ANOMALIES else f"-{anomalies}-anomalies"
    folder = cache / f"phantom-v{PHANTOM_VERSION}-{cases}-cases{fewer}-seed-{seed}"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            sheet = write_phantom(folder.with_suffix(".partial"), cases, seed, anomalies)
            sheet.parent.rename(folder)
    return folder / "phantom.csv"
