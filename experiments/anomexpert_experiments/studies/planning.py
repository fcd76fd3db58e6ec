"""Every run of a study, checked against what its folder already holds."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from anomexpert import CaseBagDataModule, SplitPlan, upgrade
from anomexpert.data.cases import raise_problems
from anomexpert.data.splits import spelling_problems
from anomexpert.errors import require, some
from anomexpert.files.storage import safe_name
from anomexpert_experiments.runs import resuming, stored_data
from anomexpert_experiments.studies.definition import Study
from anomexpert_experiments.studies.variants import Variant, blaming


@dataclass(frozen=True)
class PlannedRun:
    variant: str
    seed: int
    fold: str
    """A fold's number, the value that is held out, or empty."""
    folder: Path
    config: dict[str, Any]
    trial: int | None = None
    """Its number, if it is a trial of the tuning."""

    @property
    def done(self) -> bool:
        return (self.folder / "metrics.json").exists()

    def __str__(self) -> str:
        name = f"{self.variant}, seed {self.seed}"
        name = f"{name}, fold {self.fold}" if self.fold else name
        return name if self.trial is None else f"{name}, trial {self.trial}"


def plan(study: Study, variants: Sequence[Variant], out: Path) -> list[PlannedRun]:
    runs = []
    name = out.resolve().name
    for variant in variants:
        resolved, data = variant.recipe.settings, variant.recipe.source
        with blaming(variant.name):
            require(
                resolved["evaluate_test"] or not (study.folds or study.leave_one_out),
                "Cross-validation reports the test folds, so evaluate_test must be true.",
            )
            require(
                resolved["folds"] is None,
                "The setting folds is for fit. A study has folds of its own: give --folds.",
            )
            require(
                study.metric != "kappa" or data.target.grades,
                "The metric kappa needs data.target.kind ordinal.",
            )
            require(
                resolved["trainer"]["devices"] == resolved["trainer"]["num_nodes"] == 1,
                "A study picks each run's device. To choose among GPUs, set CUDA_VISIBLE_DEVICES.",
            )
        for seed, fold, split in _splits(study, data):
            config = copy.deepcopy(resolved)
            config["seed_everything"] = seed
            config["data"]["split"] |= split
            config["wandb"] |= {"study": config["wandb"]["study"] or name, "variant": variant.name}
            leaf = f"seed-{seed}-fold-{safe_name(fold)}" if fold else f"seed-{seed}"
            folder = out / "runs" / safe_name(variant.name) / leaf
            runs.append(PlannedRun(variant.name, seed, fold, folder, config))
    folders = {str(run.folder).casefold() for run in runs}
    require(len(folders) == len(runs), "Two variants differ only in letter case.")
    return runs


def require_continuable(runs: Sequence[PlannedRun], variants: Sequence[Variant]) -> None:
    """Raises on a bad split, and on a folder that holds a run of other settings or other data."""
    splits_tables: dict[str, pd.DataFrame] = {}
    for variant in variants:
        data = variant.recipe.source
        for run in (run for run in runs if run.variant == variant.name):
            resuming.require_same_settings(run.folder, run.config)
            if (cases := upgrade.cases_of_run(run.folder, data)) is not None:
                table = stored_data.splits_table(cases, data.cache)
            else:
                key = repr(run.config["data"])
                if key not in splits_tables:
                    cases = data.split(SplitPlan(**run.config["data"]["split"]))
                    splits_tables[key] = stored_data.splits_table(cases, data.cache)
                table = splits_tables[key]
            stored_data.require_same_data(run.folder, table)


def _splits(study: Study, data: CaseBagDataModule) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """(seed, fold, changes to the split plan). Each seed is one repeat of a cross-validation."""
    folds: dict[str, dict[str, Any]] = {"": {}}
    if study.folds:
        folds = {str(fold): {"folds": study.folds, "fold": fold} for fold in range(study.folds)}
    if column := study.leave_one_out:
        spelled = {name.casefold(): name for name in data.source_cases[0].metadata}
        column = spelled.get(column.casefold(), column)
        lacking = [case.id for case in data.source_cases if not case.metadata.get(column)]
        require(not lacking, f"Cases {some(lacking)} have no {column!r} to be left out by.")
        values = sorted({case.metadata[column] for case in data.source_cases})
        raise_problems(spelling_problems(f"values of {column!r}", values))
        folds = {value: {"hold_out": {column: value}} for value in values}
    for seed in study.seeds:
        repeat: dict[str, Any] = {}
        if study.keep_test:
            repeat = {"keep_test": True, "repeat": seed}
        elif study.folds:
            repeat = {"seed": data.split_plan.seed + seed}
        for fold, split in folds.items():
            yield seed, fold, split | repeat
