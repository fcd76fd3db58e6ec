"""`fit --folds`: train a model for each fold, score every case out of fold, and join the models."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from anomexpert import Recipe
from anomexpert.data.cases import Case
from anomexpert.data.ties import count_leaks, has_leaks
from anomexpert.ensemble import Ensemble
from anomexpert.errors import InputError, require
from anomexpert.files.storage import read_json, write_json, write_table
from anomexpert.fitting.progress import TrainingProgress
from anomexpert.inference.leaks import note_cases
from anomexpert.inference.scoring import score
from anomexpert.saving.checkpoints import save_in_run
from anomexpert.upgrade import RUN_FORMAT
from anomexpert_experiments.records.reading import read_metrics
from anomexpert_experiments.records.results import FoldResult, Results
from anomexpert_experiments.runs import (
    learning_curve,
    members,
    recording,
    resuming,
    scoring,
    tracking,
)
from anomexpert_experiments.runs.folds import Folds
from anomexpert_experiments.runs.members import Member
from anomexpert_experiments.runs.run import (
    Run,
    check_folder,
    mirror_of,
    mirror_results,
    of_classes,
    record_inputs,
    started,
    train_part,
    warn,
    with_origins,
)

TRAINED = "training.json"
"""In a fold's folder. It marks the model as trained."""
TUNED_BY_FOLD = (
    "Each fold's model was trained with settings that were tuned without that fold. The study's "
    "tuning.csv lists them, and the run's config.yaml has the untuned ones."
)

logger = logging.getLogger(__name__)


def cross_validate(recipe: Recipe, folder: Path, resume: bool = False) -> dict[str, Any]:
    """Carry out a run with folds, or what is left of it, and return its `metrics.json`."""
    check_folder(recipe, folder, resume)
    folds = Folds.of(recipe, folder)
    sizes = learning_curve.possible_sizes(recipe, folds) if recipe.options.learning_curve else []
    # This run never trains. It checks the settings, and encodes the images for all folds.
    whole = Run(recipe, folder, folds.cases)
    require(
        whole.trainer.world_size == 1,
        "Folds train on one device. Set --trainer.devices 1, or use `benchmark --folds`, which "
        "spreads its runs over all GPUs.",
    )
    with started(whole, resume, folds.fold_of):
        if not (folder / "metrics.json").exists():
            _train_and_score(whole, folds, sizes)
    return read_metrics(folder)


def train_one_fold(recipe: Recipe, folder: Path, name: str, tuned: Recipe | None = None) -> None:
    """Do one fold's part of `cross_validate`, while other processes do those of the others.

    The last process to finish also scores the run. A `tuned` recipe replaces the run's own for
    this fold's model.
    """
    folds = Folds.of(recipe, folder)
    whole = Run(recipe, folder, folds.cases)
    record_inputs(whole, folds.fold_of)  # Every process would write the same, so none locks.
    whole.data.prepare(whole.model.to(whole.trainer.strategy.root_device))
    whole.model.cpu()
    with whole.progress() as progress:
        _trained_fold(whole, folds, name, progress, tuned)
    if all(is_trained(members.folder_of(folder, other)) for other in folds.names):
        # Two processes may finish together. A real error comes again when the caller resumes.
        with suppress(InputError):
            cross_validate(recipe, folder, resume=True)


def is_trained(fold: Path) -> bool:
    return (fold / TRAINED).exists()


def _train_and_score(whole: Run, folds: Folds, curve_sizes: Sequence[int]) -> None:
    folder, data, model = whole.folder, whole.data, whole.model.cpu()
    tested = data.cases_in("test")
    shared = count_leaks(folds.as_splits(), data.cache, "test" if tested else "")
    caveats = model.caveats() + resuming.software_caveats(folder)
    logger.info(
        f"{type(model).__name__} on {len(folds.fold_of)} cases{of_classes(model)}, in "
        f"{len(folds.names)} folds" + (f", beside {len(tested)} test cases." if tested else ".")
    )
    warn(whole, data.cases_in("train"), caveats, shared)
    with mirror_of(whole) as mirror:
        left = sum(not is_trained(members.folder_of(folder, name)) for name in folds.names)
        with whole.progress(left + learning_curve.work_left(folder, folds, curve_sizes)) as shown:
            trained = [_trained_fold(whole, folds, name, shown) for name in folds.names]
            if curve_sizes:
                learning_curve.write_learning_curve(whole, folds, curve_sizes, shown)
        history = pd.DataFrame({"fold": t["fold"]} | row for t in trained for row in t["history"])
        caveats += [TUNED_BY_FOLD] if any(fold["is_tuned"] for fold in trained) else []
        write_table(folder / "history.csv", history)
        results = _score(whole, folds, trained, has_leaks(shared))
        others = [folds.learned_from(name) for name in folds.names]
        patients = learning_curve.mean_patients(model.diagnostic_task, others)
        results = replace(results, leaks=shared, caveats=caveats, training_patients=patients)
        results = scoring.as_reported(results, folder)
        if mirror is not None:
            tracking.log_mean_curve(mirror, history.drop(columns="fold"))
            mirror_results(whole, mirror, results)
    results.write(folder)


def _trained_fold(
    whole: Run, folds: Folds, name: str, progress: TrainingProgress, tuned: Recipe | None = None
) -> dict[str, Any]:
    """Leave the fold's model in its folder, and return the facts and the curve of its training."""
    folder = members.folder_of(whole.folder, name)
    if not is_trained(folder):
        cases = folds.for_training(folds.learned_from(name))
        run = Run(tuned or whole.recipe, folder, cases, part_of=whole)
        facts = _train_fold(run, folds, name, progress)
        write_json(folder / TRAINED, facts | {"is_tuned": tuned is not None})
    (folder / "last.ckpt").unlink(missing_ok=True)  # It serves only to resume.
    return read_json(folder / TRAINED, RUN_FORMAT, ("fold", "cases", "best_epoch", "history"))


def _train_fold(run: Run, folds: Folds, name: str, progress: TrainingProgress) -> dict[str, Any]:
    sizes = {split: len(run.data.cases_in(split)) for split in ("train", "val")}
    title = f"Fold {name} ({folds.names.index(name) + 1} of {len(folds.names)})"
    if run.recorder.restore():
        logger.info(f"{title}: resuming after epoch {run.recorder.history[-1]['epoch']:.0f}.")
    learned = sum(case.split == "train" for case in run.data.development_cases())
    with progress.part(f"{title}, on {learned} training cases"):
        epoch = train_part(run, progress)
    return {
        "format_version": RUN_FORMAT,
        "fold": name,
        "cases": sizes | {"held_out": len(folds.held_out(name))},
        "best_epoch": epoch,
        "history": run.recorder.history,
    }


def _score(whole: Run, folds: Folds, facts: list[dict[str, Any]], had_leaks: bool) -> Results:
    folder, data = whole.folder, whole.data
    device, trust = whole.trainer.strategy.root_device, whole.model.modules_to_trust()
    found = [
        members.member(name, model, folds.held_out(name), data.cache)
        for name, model in members.load_models(folder, folds.names, trust, device).items()
    ]
    for member in found:
        others = [other for other in found if other is not member]
        member.model.decision_rule = members.rule_from(others, member.model)
        member.model.provenance.had_leaks |= had_leaks
        save_in_run(member.model, members.folder_of(folder, member.fold) / "best.ckpt")
    predictions = [member.predictions() for member in found]
    scores = [score(m.model, of_fold) for m, of_fold in zip(found, predictions, strict=True)]
    of_folds = [
        FoldResult(t["fold"], t["cases"], t["best_epoch"], scoring.about(m.model).parameters, each)
        for t, m, each in zip(facts, found, scores, strict=True)
    ]
    model = _ensemble(found)
    note_cases(model, data.development_cases(), data.cache)  # Some may have only set thresholds.
    save_in_run(model, folder / "best.ckpt")

    # Beside a test split, the folds' cases have the role of validation cases.
    tested = data.cases_in("test")
    split = "val" if tested else "test"
    cases: dict[str, list[Case]] = {split: data.cases_in("train")}
    if tested and whole.recipe.options.evaluate_test:
        cases["test"] = tested
    by_id = {prediction.case.id: prediction for of_fold in predictions for prediction in of_fold}
    out_of_fold = scoring.OutOfFold(split, [by_id[c.id] for c in cases[split]], folds.fold_of)
    results = scoring.score_splits(model, data, cases, folder, out_of_fold)
    pooled = {split: results.entries()[split] | _mean_plane_scores(scores)}
    recording.write_cohort([replace(c, split=split) for c in cases[split]] + tested, folder)
    column = whole.recipe.options.folds
    return replace(
        with_origins(results, data, model),
        val=pooled.get("val"),
        test=pooled.get("test", results.test),
        out_of_fold=split,
        folds=of_folds,
        site_column=column if isinstance(column, str) else None,
    )


def _ensemble(found: Sequence[Member]) -> Ensemble:
    """It decides by the out-of-fold scores of all cases."""
    rule = members.rule_from(found, found[0].model)
    ensemble = Ensemble.of([member.model for member in found])
    ensemble.decision_rule = rule
    return ensemble


def _mean_plane_scores(scores: Sequence[dict[str, float]]) -> dict[str, float]:
    """Prototypes do not correspond between folds, so their scores cannot be pooled."""
    known = [of_fold for of_fold in scores if "plane_accuracy" in of_fold]
    if not known:
        return {}
    names = ("plane_accuracy", "plane_nmi", "prototypes_used")
    means = {name: fmean(of_fold[name] for of_fold in known) for name in names}
    return means | {"prototypes_used": round(means["prototypes_used"])}
