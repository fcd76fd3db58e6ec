"""The folds of runs up to format 3, and of studies up to format 2.

Such a study has a run of its own for each fold, whose `data.split` says which fold it scores.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from anomexpert.data.cases import Case
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.splits import KEPT, SplitPlan, dealt_folds, with_validation
from anomexpert.data.variables import column_named
from anomexpert.files.storage import read_table
from anomexpert.upgrade.runs import format_of


def has_earlier_folds(run: Path) -> bool:
    """Whether it was started when each fold's model trained on all cases of the other folds."""
    return format_of(run) <= 3 and (run / "splits.csv").exists()


def has_a_run_for_each_fold(index: Mapping[str, Any]) -> bool:
    return any(run["fold"] for run in index.get("runs", ()))


def splits_of_folds(
    index: Mapping[str, Any], data: CaseBagDataModule, seed: int
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each fold of one seed, with its changes to `data.split`. Each seed had folds of its own."""
    if column := index["leave_one_out"]:
        column = column_named(column, list(data.source_cases[0].metadata)) or column
        for site in dict.fromkeys(run["fold"] for run in index["runs"]):
            yield site, {"hold_out": {column: site}}
        return
    repeat: dict[str, Any] = {"seed": data.split_plan.seed + seed}
    if index["keep_test"]:
        repeat = {"keep_test": True, "repeat": seed}
    for fold in range(index["folds"]):
        yield str(fold), {"folds": index["folds"], "fold": fold} | repeat


def cases_of_fold(study: Path, seed: int, plan: SplitPlan, data: CaseBagDataModule) -> list[Case]:
    """The cases of a run or a trial that has not begun, so that it fits those that have.

    Today's rules may keep other cases together than the earlier release did. The stored folds
    then stay, and only the cases that are in none of them are dealt anew.
    """
    if not plan.folds:
        return data.split(plan)
    fold_of = _stored_folds(study, seed, plan, data.source_cases)
    today = {
        case.id: KEPT if case.split == KEPT else str(fold)
        for fold in range(plan.folds)
        for case in data.split(replace(plan, fold=fold))
        if case.split in ("test", KEPT)
    }
    if fold_of.items() <= today.items():
        return data.split(plan)
    missing = sorted(set(map(str, range(plan.folds))) - set(fold_of.values()))
    if others := [case for case in data.source_cases if case.id not in fold_of]:
        dealt = dealt_folds(others, len(missing), plan.seed)
        fold_of |= {case.id: missing[int(dealt[case.patient])] for case in others}
    roles = {KEPT: KEPT, str(plan.fold): "test"}
    if not plan.keep_test:
        roles[str((plan.fold + 1) % plan.folds)] = "val"
    cases = [replace(c, split=roles.get(fold_of[c.id], "train")) for c in data.source_cases]
    return with_validation(cases, plan.seed + plan.repeat) if plan.keep_test else cases


def _stored_folds(study: Path, seed: int, plan: SplitPlan, cases: Sequence[Case]) -> dict[str, str]:
    """Each case's fold, as far as any method's runs and trials of this seed tell."""
    assert plan.folds is not None
    ids, fold_of = {case.id for case in cases}, dict[str, str]()
    for file in sorted(study.glob(f"*/*/seed-{seed}-fold-*/**/splits.csv")):
        fold = int(file.relative_to(study).parts[2].rpartition("-")[2])
        table = read_table(file, ["case", "split"])
        folds = {"test": str(fold), KEPT: KEPT}
        if not plan.keep_test:
            folds["val"] = str((fold + 1) % plan.folds)
        if set(table["case"]) == ids:
            rows = zip(table["case"], table["split"], strict=True)
            fold_of |= {case: folds[split] for case, split in rows if split in folds}
    return fold_of
