"""Infants' gallbladder images, with an external cohort as the test split.

The images and their labels are those of Zhou et al., Nature Communications 12:1259.
"""

import os
import re
from pathlib import Path

import pandas as pd

from anomexpert.data.sources.paths import FileFinder
from anomexpert.errors import InputError, first_line, require

COHORTS = {"train": "training_data", "test": "test_data"}
LABELS = {"0": "biliary atresia", "1": "other"}


def biliary_atresia_cases(download: Path, relative_to: Path) -> pd.DataFrame:
    """One row per image, with paths that start from the folder `relative_to`."""
    data = download / "data" if (download / "data").is_dir() else download
    rows = [
        # The two cohorts give the same numbers to different infants.
        (f"{split}-{patient}", Path(os.path.relpath(file, relative_to)).as_posix(), label, split)
        for split, folder in COHORTS.items()
        for patient, file, label in _labelled_images(data / folder / "label.csv")
    ]
    return pd.DataFrame(rows, columns=["case", "image", "label", "split"])


def _labelled_images(sheet: Path) -> list[tuple[str, Path, str]]:
    require(sheet.is_file(), f"There is no {sheet}. Give the repository, or its data folder.")
    try:
        table = pd.read_csv(sheet, header=None, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"Cannot read {sheet}: {first_line(error)}. Download it again.") from error
    require(table.shape[1] == 2, f"{sheet} does not have two columns. Download it again.")
    finder, images = FileFinder(sheet.parent), []
    for number, (name, code) in enumerate(table.itertuples(index=False), start=1):
        try:
            require(re.match(r"\d+_", name), f"{name!r} does not start with a patient's number.")
            require(code in LABELS, f"the label {code!r} is not 0 or 1.")
            images.append((name.partition("_")[0], finder.find(name), LABELS[code]))
        except InputError as error:
            raise InputError(f"{sheet}, row {number}: {error}") from error
    return images
