"""Whether a source still holds what a run stored of it in `splits.csv`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from anomexpert import CaseBagDataModule, SplitPlan, upgrade
from anomexpert.data.cases import Case, Image
from anomexpert.data.fingerprints import digest
from anomexpert.data.identity import canonical
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.errors import require, some
from anomexpert.files.storage import read_table

COLUMNS = ("case", "patient", "label", "split", "images", "images_digest", "notes_digest")
_MEANINGS = {
    "label": "labels",
    "images_digest": "images",
    "patient": "patients",
    "split": "splits",
    "fold": "folds",
    "notes_digest": "metadata, planes, masks or file order",
}


def splits_table(cases: Sequence[Case], cache: ImageCache) -> pd.DataFrame:
    """One row per case. The digests cover its images' content, and all else that is known of it."""
    rows = []
    # All at once, since each call that meets a new file adds a shard to the cache.
    cache.keys([Image(i.mask) for i in images_of(cases) if isinstance(i.mask, Path)])
    for case, keys in zip(cases, cache.case_keys(cases), strict=True):
        notes: list[object] = [(image.plane, image.relevance) for image in case.images]
        notes += [(at, _mask_key(i, cache)) for at, i in enumerate(case.images) if i.mask]
        rows.append(
            {
                "case": case.id,
                "patient": case.patient,
                "person": case.person,
                "group": case.group,
                "label": case.label,
                "split": case.split,
                "images": str(len(keys)),
                "images_digest": digest(sorted(keys)),
                "notes_digest": digest([keys, notes, sorted(case.metadata.items())]),
            }
        )
    return pd.DataFrame(rows, columns=[*COLUMNS[:2], "person", "group", *COLUMNS[2:]])


def _mask_key(image: Image, cache: ImageCache) -> object:
    """A box, or the content of a file, which may have moved."""
    return cache.keys([Image(image.mask)]) if isinstance(image.mask, Path) else image.mask


def read_splits(run: Path) -> pd.DataFrame:
    table = read_table(run / "splits.csv", COLUMNS)
    require(
        table["notes_digest"].str.fullmatch("[0-9a-f]{16}").all(),
        f"{run / 'splits.csv'} is damaged: a row is cut short. Restore it from a copy.",
    )
    return table


def developing_patients(run: Path) -> set[str]:
    """The patients who trained or chose the run's model, as far as its source named them.

    Where it did not, a patient is named after a case, and another source may use that name too.
    """
    stored = read_splits(run)
    developed = stored["patient"][stored["split"].isin(["train", "val"])]
    folders = stored["case"].str.rpartition("/")[2]
    return set(map(canonical, set(developed) - set(stored["case"]) - set(folders)))


def changes(run: Path, now: pd.DataFrame, ignoring: Sequence[str] = ()) -> list[str]:
    """In words, how the `splits_table` of a source differs from the one that `run` stored."""
    old, new = read_splits(run).set_index("case"), now.set_index("case")
    if upgrade.has_earlier_readers(run):
        ignoring = [*ignoring, "notes_digest"]
    both = old.index.intersection(new.index)
    found = {
        "cases that are gone": old.index.difference(both),
        "new cases": new.index.difference(both),
    }
    for column, meaning in _MEANINGS.items():
        if column not in ignoring and column in old and column in new:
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


def adopt_started_cases(run: Path, data: CaseBagDataModule) -> None:
    """Make `data` give the cases and splits that the run was started with."""
    if (cases := upgrade.cases_of_run(run, data)) is not None:
        data.adopt(cases)
    elif (run / "splits.csv").exists():
        rows = {row["case"]: row for row in read_splits(run).to_dict("records")}
        data.adopt([_as_stored(case, rows.get(case.id, {}), data) for case in data.source_cases])


def _as_stored(case: Case, row: Mapping[Hashable, str], data: CaseBagDataModule) -> Case:
    """The stored split holds, since today's rules may find other groups than the run did.

    If the source itself has moved the case, that must show as a change of the data.
    """
    split = row.get("split", "")
    is_dealt = "fold" in row or data.split_plan != SplitPlan(data.split_plan.seed)
    if not is_dealt and case.split not in ("", split) and (case.split, split) != ("train", "val"):
        split = case.split
    person, group = row.get("person", case.person), row.get("group", case.group)
    return replace(case, split=split, counts_as=person, stays_with=group)
