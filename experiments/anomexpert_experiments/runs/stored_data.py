"""Whether a source still holds what a run stored of it in `splits.csv`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from anomexpert import CaseBagDataModule
from anomexpert.data.cases import Case, raise_problems
from anomexpert.data.identity import canonical
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.format_one import images_as_first_read
from anomexpert.errors import require, some
from anomexpert.files.storage import read_table
from anomexpert_experiments.runs.records import digest, format_of

COLUMNS = ("case", "patient", "label", "split", "images", "images_digest", "notes_digest")
_MEANINGS = {
    "label": "labels",
    "images_digest": "images",
    "patient": "patients",
    "split": "splits",
    "notes_digest": "metadata, planes or file order",
}

logger = logging.getLogger(__name__)


def splits_table(cases: Sequence[Case], cache: ImageCache) -> pd.DataFrame:
    """One row per case. The digests cover its images' content, and all else that is known of it."""
    rows = []
    for case, keys in zip(cases, cache.case_keys(cases), strict=True):
        notes = [(image.plane, image.relevance) for image in case.images]
        rows.append(
            {
                "case": case.id,
                "patient": case.patient,
                "label": case.label,
                "split": case.split,
                "images": str(len(keys)),
                "images_digest": digest(sorted(keys)),
                "notes_digest": digest([keys, notes, sorted(case.metadata.items())]),
            }
        )
    return pd.DataFrame(rows, columns=COLUMNS)


def read_splits(run: Path) -> pd.DataFrame:
    table = read_table(run / "splits.csv", COLUMNS)
    require(
        table["notes_digest"].str.fullmatch("[0-9a-f]{16}").all(),
        f"{run / 'splits.csv'} is damaged: a row is cut short. Restore it from a copy.",
    )
    return table


def changes(run: Path, now: pd.DataFrame, ignoring: Sequence[str] = ()) -> list[str]:
    """In words, how the `splits_table` of a source differs from the one that `run` stored."""
    old, new = read_splits(run).set_index("case"), now.set_index("case")
    if format_of(run) == 1:
        ignoring = [*ignoring, "notes_digest"]  # Metadata is read differently since then.
    both = old.index.intersection(new.index)
    found = {
        "cases that are gone": old.index.difference(both),
        "new cases": new.index.difference(both),
    }
    for column, meaning in _MEANINGS.items():
        if column not in ignoring:
            differs = old.loc[both, column] != new.loc[both, column]
            if column == "notes_digest":  # It covers the images too, which have their own line.
                differs &= old.loc[both, "images_digest"] == new.loc[both, "images_digest"]
            found[f"cases with other {meaning}"] = both[differs]
    return [f"{what}: {len(ids)} ({some(ids, 3)})" for what, ids in found.items() if len(ids)]


def require_same_data(run: Path, now: pd.DataFrame) -> None:
    if (run / "splits.csv").exists():
        found = changes(run, now)
        require(
            not found,
            f"The data has changed since {run} was started; {'; '.join(found)}. "
            "Restore it, or choose another --out.",
        )


def follow_format_one(run: Path, data: CaseBagDataModule) -> None:
    """If `run` has format 1, make `data` give the cases and splits that it was started with."""
    if format_of(run) == 1 and (run / "splits.csv").exists():
        data.adopt(cases_as_first_read(run, data))


def cases_as_first_read(run: Path, data: CaseBagDataModule) -> list[Case]:
    """The cases of a format-1 run. Today's readers merge more spellings, and open more files.

    A difference that is not of those kinds stays, for `changes` to find.
    """
    raise_problems(data.cohort.problems)
    by_id = {canonical(case.id): case for case in data.cohort.cases}
    stored = read_splits(run).to_dict("records")
    pairs = [(row, by_id[key]) for row in stored if (key := canonical(row["case"])) in by_id]
    keys = data.cache.case_keys([case for _, case in pairs])
    cases, reread = [], []
    for (row, case), own_keys in zip(pairs, keys, strict=True):
        then = replace(case, id=row["case"], split=row["split"])
        if canonical(row["label"]) == canonical(case.label):
            then = replace(then, label=row["label"])
        if canonical(row["patient"]) == canonical(case.patient):
            then = replace(then, patient=row["patient"])
        if digest(sorted(own_keys)) != row["images_digest"]:
            images = images_as_first_read(case, data.cache)
            if digest(sorted(data.cache.keys(images))) == row["images_digest"]:
                then = replace(then, images=images)
        if replace(then, split=case.split) != case:
            reread.append(then.id)
        cases.append(then)

    for doubt in data.cohort.doubts:
        logger.warning(f"A new run would be refused: {doubt}")
    if reread:
        logger.warning(
            f"Cases {some(reread)} are read as the release that started {run} read them. "
            "A new run would find other images or identities in them."
        )
    if added := len(data.cohort.cases) - len(cases):
        logger.warning(f"Cases that {run} was not started with, and leaves out: {added}.")
    return cases
