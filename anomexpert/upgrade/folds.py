"""The folds of runs up to format 3, and of studies up to format 2.

Such a study has a run of its own for each fold, whose `data.split` says which fold it scores.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from anomexpert.data.cases import Case
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.identity import canonical
from anomexpert.data.splits import KEPT, SplitPlan, dealt_folds, with_validation
from anomexpert.data.variables import column_named
from anomexpert.files.storage import read_table
from anomexpert.upgrade.runs import format_of, read_config

StoredSplit = tuple[SplitPlan, dict[Any, str]]
"""A run's plan, and the split of each case id."""


def has_earlier_folds(run: Path) -> bool:
    """Whether it was started when each fold's model trained on all cases of the other folds."""
    return format_of(run) <= 3 and (run / "splits.csv").exists()


def has_a_run_for_each_fold(index: Mapping[str, Any]) -> bool:
    return any(run["fold"] for run in index.get("runs", ()))


def splits_of_runs(
    index: Mapping[str, Any], data: CaseBagDataModule, seeds: Sequence[int]
) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each run's seed, its fold, and its changes to `data.split`. Today's have only a seed."""
    for seed in seeds:
        if not has_a_run_for_each_fold(index):
            yield seed, "", {}
        elif column := index["leave_one_out"]:
            column = column_named(column, list(data.source_cases[0].metadata)) or column
            for site in dict.fromkeys(run["fold"] for run in index["runs"]):
                yield seed, site, {"hold_out": {column: site}}
        else:
            # Each seed had folds of its own.
            repeat: dict[str, Any] = {"seed": data.split_plan.seed + seed}
            if index["keep_test"]:
                repeat = {"keep_test": True, "repeat": seed}
            for fold in range(index["folds"]):
                yield seed, str(fold), {"folds": index["folds"], "fold": fold} | repeat


def cases_of_new_run(study: Path, plan: SplitPlan, data: CaseBagDataModule) -> list[Case]:
    """The cases of a run or a trial that has not begun, so that it fits those that have.

    Today's rules may keep other cases together than the earlier release did. The stored splits
    and folds then stay, and only the cases that are in none of them are dealt anew.
    """
    stored = _earlier_splits_of(study, data.source_cases)
    if not plan.folds:
        split_of = next((split_of for other, split_of in stored if other == plan), None)
        if split_of is None or any(case.split for case in data.source_cases):
            return data.split(plan)
        return [replace(case, split=split_of[case.id]) for case in data.source_cases]
    fold_of = _stored_folds(stored, plan)
    today = {
        case.id: KEPT if case.split == KEPT else str(fold)
        for fold in range(plan.folds)
        for case in data.split(replace(plan, fold=fold))
        if case.split in ("test", KEPT)
    }
    if fold_of.items() <= today.items():
        return data.split(plan)
    seed = plan.seed + plan.repeat
    missing = sorted(set(map(str, range(plan.folds))) - set(fold_of.values()))
    if others := [case for case in data.source_cases if case.id not in fold_of]:
        dealt = dealt_folds(others, len(missing), seed)
        fold_of |= {case.id: missing[int(dealt[case.patient])] for case in others}
    roles = {KEPT: KEPT, str(plan.fold): "test"}
    if not plan.keep_test:
        roles[str((plan.fold + 1) % plan.folds)] = "val"
    cases = [replace(c, split=roles.get(fold_of[c.id], "train")) for c in data.source_cases]
    return with_validation(cases, seed) if plan.keep_test else cases


def _stored_folds(stored: Sequence[StoredSplit], plan: SplitPlan) -> dict[str, str]:
    """Each case's fold, as far as the stored runs tell. All repeats keep the same test split."""
    assert plan.folds is not None
    fold_of: dict[str, str] = {}
    for other, split_of in stored:
        if replace(other, fold=0, repeat=0) != replace(plan, fold=0, repeat=0):
            continue
        folds = {KEPT: KEPT}
        if other.repeat == plan.repeat:
            folds["test"] = str(other.fold)
        if not plan.keep_test:
            folds["val"] = str((other.fold + 1) % plan.folds)
        fold_of |= {case: folds[split] for case, split in split_of.items() if split in folds}
    return fold_of


def _earlier_splits_of(study: Path, cases: Sequence[Case]) -> list[StoredSplit]:
    """Those of these very cases. A variant with other labels was dealt differently."""
    labels = {case.id: canonical(case.label) for case in cases}
    return [
        (plan, table["split"].to_dict())
        for plan, table in _earlier_runs(study)
        if table["label"].map(canonical).to_dict() == labels
    ]


@lru_cache(maxsize=1)
def _earlier_runs(study: Path) -> list[tuple[SplitPlan, pd.DataFrame]]:
    """The plan and the `splits.csv` of each run and trial that an earlier release began.

    Today's runs do not count. Otherwise a run's cases would depend on which runs began before it,
    and two folds that begin together could score the same case.
    """
    folders = sorted([*study.glob("runs/*/*/"), *study.glob("tuning/*/*/*/")])
    return [
        (
            SplitPlan(**read_config(run / "config.yaml")["data"]["split"]),
            read_table(run / "splits.csv", ["case", "label", "split"]).set_index("case"),
        )
        for run in filter(has_earlier_folds, folders)
    ]
