"""A run on one split: train, keep the chosen epoch, and score it once."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from lightning import Callback
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException

from anomexpert import CaseBagDataModule, CaseClassifier, Recipe
from anomexpert.data.cases import Case, is_synthetic
from anomexpert.data.ties import count_leaks
from anomexpert.errors import require
from anomexpert.files import folders
from anomexpert.files.storage import read_table, write_json, write_table, write_text
from anomexpert.inference.leaks import note_cases
from anomexpert.saving.checkpoints import describe, read_checkpoint, write_checkpoint
from anomexpert.training.data import OurData
from anomexpert.upgrade import CONFIG_HEADER, RUN_FORMAT
from anomexpert_experiments.records.notes import data_notes
from anomexpert_experiments.records.reading import environment_of, read_metrics
from anomexpert_experiments.records.results import Results
from anomexpert_experiments.runs import (
    frozen_start,
    machine,
    recording,
    resuming,
    scoring,
    stored_data,
    tracking,
)
from anomexpert_experiments.runs.checkpointing import EpochRecorder

if TYPE_CHECKING:
    import wandb

TERMINATED, INTERRUPTED = 143, 130

logger = logging.getLogger(__name__)


class Run:
    """A recipe's data, model and Trainer, checked against each other. Nothing is written yet.

    Args:
        recipe: The settings.
        folder: Where the run will write.
        cases: With their splits, in place of those that the recipe gives.
        part_of: The run with folds for which this one trains a model.
    """

    def __init__(
        self,
        recipe: Recipe,
        folder: Path,
        cases: Sequence[Case] | None = None,
        part_of: "Run | None" = None,
    ) -> None:
        self.recipe, self.folder, options = recipe, folder, recipe.options
        if options.frozen_start.epochs:
            frozen_start.require_possible(recipe.given)
        self.data = recipe.make_data()
        self.given_cases = cases
        if cases is None:
            stored_data.adopt_started_cases(folder, self.data)
        else:
            self.data.adopt(cases)
        self.model = recipe.make_model(self.data)
        validates = bool(self.data.cases_in("val"))
        self.model.calibrates_after_fit = False  # A run calibrates the epoch that it chooses.
        self.recorder = EpochRecorder(
            folder, options.seed_everything, options.patience, options.choose_epoch, validates
        )
        fixed = {"default_root_dir": folder} | ({} if validates else {"limit_val_batches": 0})
        self.trainer = machine.make_trainer(
            recipe.trainer_arguments() | fixed,
            [self.recorder],
            environment_of((part_of or self).folder).get("precision"),
            sees_pixels=bool(self.data.augment) or not self.model.encoder.config.frozen,
        )
        self.model.check_trainer(self.trainer)
        self.data.require_a_case_for_each_device(self.trainer.world_size)
        self.model.check_training_cases(self.data.cases_in("train"))

    @property
    def scored_splits(self) -> list[str]:
        """The last is the one that reports show."""
        has_test = self.recipe.options.evaluate_test and self.data.cases_in("test")
        return ["val", "test"] if has_test else ["val"]


def fit_one_split(
    recipe: Recipe, folder: Path, resume: bool = False, cases: Sequence[Case] | None = None
) -> dict[str, Any] | None:
    """Carry out a run in `folder`, or what is left of it, and return its `metrics.json`.

    Under DDP every rank comes through here. All but the first only train, and return None.
    """
    # Early, before any model is made. The environment's rank is a guess until there is a Trainer.
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        check_folder(recipe, folder, resume)
    run = Run(recipe, folder, cases)
    if not run.trainer.is_global_zero:
        _train(run, run.recorder.restore() if resume else None)
        return None

    with started(run, resume):
        if not (folder / "metrics.json").exists():
            _train_and_score(run)
    return read_metrics(folder)


@contextmanager
def started(run: Run, resume: bool, fold_of: Mapping[str, str] | None = None) -> Iterator[None]:
    """Claim the folder, record there what the run was given, and encode the images."""
    with folders.claiming(run.folder):
        # Reading the data can take long enough for another run to have claimed the folder.
        check_folder(run.recipe, run.folder, resume)
        is_new = not (run.folder / "config.yaml").exists()
        inputs = ("splits.csv", "environment.json", "config.yaml") if is_new else ()
        with folders.undone_if_refused(run.folder, inputs):
            # Encoding can take hours. A run that is killed meanwhile resumes from these files.
            record_inputs(run, fold_of)
            run.data.prepare(run.model.to(run.trainer.strategy.root_device))
        yield


def check_folder(recipe: Recipe, folder: Path, resume: bool) -> None:
    require(
        resume or not (folder / "config.yaml").exists(),
        f"{folder} already holds a run. Add --resume, or choose another --out.",
    )
    resuming.require_same_settings(folder, recipe.settings)


def record_inputs(run: Run, fold_of: Mapping[str, str] | None) -> None:
    folder, settings = run.folder, run.recipe.settings
    splits = stored_data.splits_table(run.data.cases, run.data.cache)
    if fold_of:
        splits["fold"] = [fold_of.get(case, "") for case in splits["case"]]
    stored_data.require_same_data(folder, splits)
    if (folder / "splits.csv").exists():
        return
    config = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    write_text(folder / "config.yaml", f"{CONFIG_HEADER}{RUN_FORMAT}\n{config}")
    write_json(folder / "environment.json", recording.environment(run.trainer, settings))
    write_table(folder / "splits.csv", splits)


def _train_and_score(run: Run) -> None:
    data, folder, last = run.data, run.folder, _starting_point(run)
    shared = count_leaks(data.cases, data.cache, run.scored_splits[-1])
    caveats = run.model.caveats() + resuming.software_caveats(folder)
    _announce(run, last is not None)
    warn(run, data.cases_in("val"), caveats, shared)
    with mirror_of(run) as mirror:
        if mirror is not None:
            callbacks: list[Callback] = run.trainer.callbacks  # type: ignore[attr-defined]
            callbacks.append(tracking.CurveMirror(mirror, run.recorder))
        _train(run, last)
        results = replace(_score_chosen_epoch(run), leaks=shared, caveats=caveats)
        results = scoring.as_reported(results, folder)
        if mirror is not None:
            mirror_results(run, mirror, results)
    results.write(folder)


def train_part(run: Run) -> int:
    """Train, or go on training, with no scores and no records. Returns the chosen epoch."""
    with folders.claiming(run.folder):
        _train(run, _starting_point(run))
        _keep_chosen_epoch(run)
    return run.recorder.best_epoch


def mirror_of(run: Run) -> AbstractContextManager["wandb.Run | None"]:
    options, synthetic = run.recipe.options.wandb, is_synthetic(run.data.cases)
    config = tracking.public_settings(run.recipe.settings) | {"synthetic": synthetic}
    config |= {"study": options.study, "variant": options.variant or config["method"]}
    name = f"{config['variant']}, seed {config['seed']}{' (synthetic)' if synthetic else ''}"
    run_id = environment_of(run.folder)["id"]
    return tracking.wandb_run(options, run.folder, run_id, name, config)


def mirror_results(run: Run, mirror: "wandb.Run", results: Results) -> None:
    tracking.log_best(mirror, results.entries())
    if run.recipe.options.wandb.share_predictions and results.test:
        tracking.log_predictions(mirror, run.folder / "predictions.csv", run.data.cases)


def _announce(run: Run, is_resumed: bool) -> None:
    data, model = run.data, run.model
    sizes = ", ".join(f"{len(data.cases_in(split))} {split}" for split in ("train", "val", "test"))
    start = "from the first epoch"
    if is_resumed:
        start = f"resuming after epoch {run.recorder.history[-1]['epoch']:.0f}"
    logger.info(f"{type(model).__name__} on {sizes} cases of {model.num_classes} classes, {start}.")


def warn(run: Run, deciding: Sequence[Case], caveats: list[str], leaks: dict[str, int]) -> None:
    """Before training. `deciding` are the cases on which the decision rule will be fitted."""
    model = run.model
    labels, patients = [case.label for case in deciding], [case.person for case in deciding]
    point = model.decision_rule.operating_point.counted(model.diagnostic_task, labels, patients)
    warnings = [*caveats, point.caution(model.diagnostic_task)]
    warnings += [caution.text for caution in data_notes(leaks)]
    for warning in filter(None, warnings):
        logger.warning(warning)


def _starting_point(run: Run) -> Path | None:
    """The checkpoint to resume from. Without one, any frozen start is trained first."""
    last = run.recorder.restore()
    if last is None and run.recipe.options.frozen_start.epochs:
        _start_frozen(run)
    return last


def _start_frozen(run: Run) -> None:
    device, folder = run.trainer.strategy.root_device, run.folder / frozen_start.FOLDER
    config = frozen_start.first_stage(run.recipe.settings, [device.index] if device.index else 1)
    logger.info("First, the head alone, on the frozen backbone.")
    results = fit_one_split(Recipe(base=[config]), folder, True, run.given_cases)
    assert results is not None
    (folder / "last.ckpt").unlink(missing_ok=True)
    history = read_table(folder / "history.csv").replace("", "nan").astype(float)
    chosen = history.set_index("epoch").filter(like="val/").loc[results["best_epoch"]]
    _restore_best(run, folder)
    run.recorder.start_from(run.model, {str(name): float(v) for name, v in chosen.items()})


def _restore_best(run: Run, folder: Path) -> dict[str, Any]:
    """Make the run's model the folder's chosen epoch, with the run's own aims for its decisions."""
    best, aims = read_checkpoint(folder / "best.ckpt"), run.model.decision_rule.unfitted()
    run.model.restore(best["state_dict"], best["anomexpert"])
    run.model.decision_rule = aims
    return best


def _train(run: Run, last: Path | None) -> None:
    if run.recorder.finished:
        return
    try:
        run.trainer.fit(run.model, run.data, ckpt_path=last, weights_only=True)
    except SystemExit as stop:
        logger.warning("Stopped. Run the same command with --resume to continue.")
        # Lightning would exit with 0 after SIGTERM, as if the run were done.
        status = TERMINATED if isinstance(stop, SIGTERMException) else INTERRUPTED
        raise SystemExit(status) from stop


def _keep_chosen_epoch(run: Run) -> int:
    """Calibrate it, and store it as `best.ckpt`."""
    model, data, folder = run.model, run.data, run.folder
    require(run.recorder.candidates, "No epoch was validated, so none can be chosen as the best.")
    best = _restore_best(run, folder)
    # A checkpoint of an earlier release does not have all of this.
    model.provenance.had_leaks |= data.has_leaks()
    note_cases(model, data.development_cases(), data.cache)
    if not data.cases_in("val"):
        # This learns what the training images are like. The other folds will set the thresholds.
        data.adopt(data.cases + [replace(case, split="val") for case in data.cases])
    OurData(data, model.to(run.trainer.strategy.root_device)).calibrate()
    describe(model, best)
    write_checkpoint(best, folder / "best.ckpt")
    return int(best.get("epoch", -1) + 1)


def _score_chosen_epoch(run: Run) -> Results:
    model, data, folder = run.model, run.data, run.folder
    epoch = _keep_chosen_epoch(run)
    recording.write_cohort(data.cases, folder)
    cases = {split: data.cases_in(split) for split in ("train", *run.scored_splits)}
    results = scoring.score_splits(model, data, cases, folder)
    return with_origins(replace(results, best_epoch=epoch), data, model)


def with_origins(results: Results, data: CaseBagDataModule, model: CaseClassifier) -> Results:
    """Add what the results of a fit hold, and those of a test do not."""
    return replace(
        results,
        synthetic=is_synthetic(data.cases),
        names_patients=any(c.patient_ids or c.person != c.id for c in data.cohort.cases),
        source_splits=sorted({case.split for case in data.cohort.cases} - {""}),
        prototype_planes=model.provenance.prototype_planes,
    )
