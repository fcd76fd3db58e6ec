"""Every run of a study, checked against what its folder already holds."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anomexpert import Recipe, SplitPlan
from anomexpert.data.cases import Case
from anomexpert.data.splits import with_validation
from anomexpert.errors import require
from anomexpert.evaluation.errors import COMPARED_FOR_A_NUMBER
from anomexpert.files.storage import safe_name
from anomexpert.upgrade.folds import cases_of_new_run, splits_of_runs
from anomexpert_experiments.runs import members, resuming, stored_data
from anomexpert_experiments.runs.cross_validation import is_trained
from anomexpert_experiments.runs.folds import Folds
from anomexpert_experiments.runs.own_code import own_code
from anomexpert_experiments.studies.definition import Study
from anomexpert_experiments.studies.main_module import packed_classes
from anomexpert_experiments.studies.variants import Variant, blaming


@dataclass(frozen=True)
class PlannedRun:
    """The work of one process: a run, the model of one of its folds, or a trial of the tuning."""

    variant: str
    seed: int
    fold: str
    """The fold that it must not train on, or empty."""
    folder: Path
    config: dict[str, Any]
    trial: int | None = None
    """Its number, if it is a trial."""
    whole: "PlannedRun | None" = None
    """The run with folds for which it trains or tunes the model of one fold."""
    own_classes: bytes = b""
    """Those that its config names and that only this process has, packed for another."""

    @property
    def is_fold(self) -> bool:
        return self.whole is not None and self.trial is None

    @property
    def done(self) -> bool:
        return is_trained(self.folder) if self.is_fold else (self.folder / "metrics.json").exists()

    @property
    def log(self) -> Path:
        """Beside the run's folder. A failure leaves its reason there, with the suffix `.error`."""
        if self.whole and self.is_fold:
            return self.whole.folder.with_name(f"{self.whole.folder.name}-{self.folder.name}.log")
        return self.folder.with_suffix(".log")

    def __str__(self) -> str:
        name = f"{self.variant}, seed {self.seed}"
        name = f"{name}, fold {self.fold}" if self.fold else name
        return name if self.trial is None else f"{name}, trial {self.trial}"


def plan(study: Study, variants: Sequence[Variant], out: Path) -> list[PlannedRun]:
    """One run for each variant and seed."""
    runs = []
    name = out.resolve().name
    for variant in variants:
        with blaming(variant.name):
            _require_suitable(study, variant.recipe)
            classes = packed_classes(variant.recipe.given)
        for seed, fold, split in splits_of_runs(study.stored, variant.recipe.source, study.seeds):
            config = copy.deepcopy(variant.recipe.settings)
            config["seed_everything"] = seed
            config["data"]["split"] |= split
            config["wandb"] |= {"study": config["wandb"]["study"] or name, "variant": variant.name}
            leaf = f"seed-{seed}-fold-{safe_name(fold)}" if fold else f"seed-{seed}"
            folder = out / "runs" / safe_name(variant.name) / leaf
            runs.append(PlannedRun(variant.name, seed, fold, folder, config, own_classes=classes))
    folders = {str(run.folder).casefold() for run in runs}
    require(len(folders) == len(runs), "Two variants differ only in letter case.")
    return runs


def _require_suitable(study: Study, recipe: Recipe) -> None:
    trainer = recipe.settings["trainer"]
    has_folds = recipe.options.folds or recipe.source.split_plan.folds
    require(
        not has_folds or study.folds or study.leave_one_out,
        "All variants of a study have the same folds. Give them as --folds, or as the study's key "
        "folds, and not as a setting.",
    )
    require(
        not recipe.given["trainer"]["fast_dev_run"],
        "A fast_dev_run has no scores. Try it with `fit`, or check a study with --dry-run.",
    )
    require(
        study.metric != "kappa" or recipe.source.target.grades,
        "The metric kappa needs data.target.kind ordinal.",
    )
    require(
        (study.metric in COMPARED_FOR_A_NUMBER) == recipe.source.target.is_number,
        "The metrics mae and correlation are for data.target.kind regression, which has no other. "
        "So either all variants of a study have that kind, or none.",
    )
    require(
        trainer["devices"] == trainer["num_nodes"] == 1,
        "A study picks each run's device. To choose among GPUs, set CUDA_VISIBLE_DEVICES.",
    )


def side_by_side(runs: Sequence[PlannedRun], variants: Sequence[Variant]) -> list[PlannedRun]:
    """The runs, with each one that has folds divided into the models of those folds."""
    by_name, parts = {variant.name: variant for variant in variants}, []
    for run in runs:
        if not run.config["folds"]:
            parts.append(run)
            continue
        for fold in by_name[run.variant].folds.names:
            folder = members.folder_of(run.folder, fold)
            parts.append(replace(run, fold=fold, folder=folder, whole=run))
    return parts


def cases_of(run: PlannedRun, recipe: Recipe, folds: Folds | None = None) -> list[Case]:
    """The cases of a run, with their splits. `recipe` is its variant's, and has these `folds`."""
    if recipe.options.folds:
        folds = folds or Folds.of(recipe)
        # A trial chooses settings on an eighth of the other folds, and never sees its own fold.
        return with_validation(folds.others(run.fold), folds.seed) if run.whole else folds.cases
    split = SplitPlan(**run.config["data"]["split"])
    if not (run.folder / "splits.csv").exists():
        study = run.folder.parents[2 if run.trial is None else 3]
        return cases_of_new_run(study, split, recipe.source)
    data = recipe.make_data()
    data.split_plan = split
    data.source_cases = recipe.source.source_cases
    stored_data.adopt_started_cases(run.folder, data)
    return data.cases


def require_continuable(runs: Sequence[PlannedRun], variants: Sequence[Variant]) -> None:
    """Raises on a bad split, and on a folder that holds a run of other settings or other data."""
    for variant in variants:
        folds = variant.folds if variant.recipe.options.folds else None
        its_runs = [run for run in runs if run.variant == variant.name]
        wholes = [run.whole if run.whole and run.is_fold else run for run in its_runs]
        for run in {run.folder: run for run in wholes}.values():
            resuming.require_same_settings(run.folder, run.config)
            cases = cases_of(run, variant.recipe, folds)
            if (run.folder / "splits.csv").exists():
                table = stored_data.splits_table(cases, variant.recipe.source.cache)
                stored_data.require_same_data(run.folder, table)


def require_one_code_a_row(variants: Sequence[Variant], out: Path) -> None:
    """Of all a row's runs and trials, and not only of the seeds that this call asks for."""
    for variant in variants:
        tops = [out / kind / safe_name(variant.name) for kind in ("runs", "tuning")]
        runs = (file.parent for top in tops for file in sorted(top.rglob("environment.json")))
        to_delete = " and ".join(str(top) for top in tops if top.exists())
        resuming.require_same_code(runs, own_code(variant.recipe.settings), to_delete)
