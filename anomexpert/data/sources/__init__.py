"""`--data.source`: the phantom, a folder, a sheet or a DataFrame."""

from pathlib import Path

import pandas as pd
from filelock import FileLock

from anomexpert.data.cases import Cohort
from anomexpert.data.identity import grouped, with_one_spelling
from anomexpert.data.phantom import PHANTOM_VERSION, write_phantom
from anomexpert.data.sources.folders import read_folder
from anomexpert.data.sources.sheets import SheetFormat, read_sheet
from anomexpert.errors import InputError, require
from anomexpert.tasks import TargetFormat

PHANTOM = "phantom"


def read_source(
    source: str | Path | pd.DataFrame,
    sheet: SheetFormat,
    labelled: bool = True,
    target: TargetFormat = TargetFormat(),  # noqa: B008 - it is immutable
    keep_unlabelled: bool = False,
) -> Cohort:
    """A DataFrame is read as if it were saved as CSV in the working directory."""
    if isinstance(source, pd.DataFrame):
        cohort = read_sheet(source, sheet, labelled, target, keep_unlabelled)
    else:
        path = Path(source).expanduser().absolute()
        require(
            path.exists(), f"The source {path} does not exist. Give a sheet, a folder or phantom."
        )
        if path.is_dir():
            require(not target.columns, f"target.columns needs a sheet, and {path} is a folder.")
            cohort = _folder_cases(path)
        else:
            cohort = read_sheet(path, sheet, labelled, target, keep_unlabelled)
    return with_one_spelling(cohort)


def _folder_cases(root: Path) -> Cohort:
    cohort = read_folder(root)
    cohort.doubts += [
        f"{root} has case folders whose names are one name in several spellings: "
        f"{', '.join(map(ascii, names))}. Merge them, or rename one."
        for names in grouped(case.id for case in cohort.cases)
        if len(names) > 1
    ]
    return cohort


def phantom_sheet(cache: Path, cases: int, seed: int) -> Path:
    """The sheet of a phantom, which is drawn on first use."""
    folder = cache / f"phantom-v{PHANTOM_VERSION}-{cases}-cases-seed-{seed}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            try:
                drawn = write_phantom(folder.with_suffix(".partial"), cases, seed)
            except ValueError as error:
                raise InputError(str(error)) from error
            drawn.parent.rename(folder)
    return folder / "phantom.csv"
