"""`fit`: train, keep the chosen epoch, and score it once."""

import logging
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException

from anomexpert import Recipe
from anomexpert.data.cases import is_synthetic
from anomexpert.encoders.chunks import training_norms
from anomexpert.errors import require
from anomexpert.files import folders
from anomexpert.files.storage import read_table, write_json, write_table, write_text
from anomexpert.saving.checkpoints import describe, read_checkpoint, write_checkpoint
from anomexpert.training.data import OurData
from anomexpert.upgrade import CONFIG_HEADER, RUN_FORMAT
from anomexpert_experiments.runs import (
    frozen_start,
    machine,
    records,
    resuming,
    scoring,
    stored_data,
    tracking,
)
from anomexpert_experiments.runs.checkpointing import MONITOR, EpochRecorder

TERMINATED, INTERRUPTED = 143, 130

logger = logging.getLogger(__name__)


class Run:
    """A recipe's data, model and Trainer, checked against each other. Nothing is written yet."""

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.recipe, self.folder, options = recipe, folder, recipe.options
        if options.frozen_start.epochs:
            frozen_start.require_possible(recipe.given)
        self.data = recipe.make_data()
        stored_data.adopt_started_cases(folder, self.data)
        self.model = recipe.make_model(self.data)
        self.model.calibrates_after_fit = False  # A run calibrates the epoch that it chooses.
        self.recorder = EpochRecorder(
            folder, options.seed_everything, options.patience, options.choose_epoch
        )
        self.trainer = machine.make_trainer(
            recipe.trainer_arguments() | {"default_root_dir": folder},
            [self.recorder],
            records.environment_of(folder).get("precision"),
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


def fit(recipe: Recipe, folder: Path, resume: bool = False) -> dict[str, Any] | None:
    """Carry out a run in `folder`, or what is left of it, and return its `metrics.json`.

    Under DDP every rank comes through here. All but the first only train, and return None.
    """
    # Early, before any model is made. The environment's rank is a guess until there is a Trainer.
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        _check_folder(recipe, folder, resume)
    run = Run(recipe, folder)
    if not run.trainer.is_global_zero:
        _train(run, run.recorder.restore() if resume else None)
        return None

    run.data.prepare(run.model.to(run.trainer.strategy.root_device))
    with folders.claiming(folder):
        # Reading the data can take long enough for another run to have claimed the folder.
        _check_folder(recipe, folder, resume)
        _record_inputs(run)
        if not (folder / "metrics.json").exists():
            _train_and_score(run)
    return records.read_metrics(folder)


def _check_folder(recipe: Recipe, folder: Path, resume: bool) -> None:
    require(
        resume or not (folder / "config.yaml").exists(),
        f"{folder} already holds a run. Add --resume, or choose another --out.",
    )
    resuming.require_same_settings(folder, recipe.settings)


def _record_inputs(run: Run) -> None:
    folder, settings = run.folder, run.recipe.settings
    splits = stored_data.splits_table(run.data.cases, run.data.cache)
    stored_data.require_same_data(folder, splits)
    if (folder / "splits.csv").exists():
        return
    config = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    write_text(folder / "config.yaml", f"{CONFIG_HEADER}{RUN_FORMAT}\n{config}")
    write_json(folder / "environment.json", records.environment(run.trainer, settings))
    write_table(folder / "splits.csv", splits)


def _train_and_score(run: Run) -> None:
    data, folder, wandb = run.data, run.folder, run.recipe.options.wandb
    last = run.recorder.restore()
    if last is None and run.recipe.options.frozen_start.epochs:
        _start_frozen(run)
    shared = records.shared_images(data.cases, data.cache, run.scored_splits[-1])
    caveats = run.model.caveats() + resuming.software_caveats(folder)
    _announce(run, last is not None, caveats, shared["images_in_two_splits"])

    config = tracking.public_settings(run.recipe.settings) | {"synthetic": is_synthetic(data.cases)}
    config |= {"study": wandb.study, "variant": wandb.variant or config["method"]}
    name = f"{config['variant']}, seed {config['seed']}"
    if config["synthetic"]:
        name += " (synthetic)"
    run_id = records.environment_of(folder)["id"]
    with tracking.wandb_run(wandb, folder, run_id, name, config) as mirror:
        if mirror is not None:
            callbacks: list[Callback] = run.trainer.callbacks  # type: ignore[attr-defined]
            callbacks.append(tracking.CurveMirror(mirror, run.recorder))
        _train(run, last)
        results = _score_chosen_epoch(run) | shared | {"caveats": caveats}
        if mirror is not None:
            tracking.log_best(mirror, results)
            if wandb.share_predictions and "test" in results:
                tracking.log_predictions(mirror, folder / "predictions.csv", data.cases)
    # Last of all: this file marks the run as done.
    write_json(folder / "metrics.json", results)


def _announce(run: Run, is_resumed: bool, caveats: list[str], leaked_images: int) -> None:
    data, model = run.data, run.model
    sizes = ", ".join(f"{len(data.cases_in(split))} {split}" for split in ("train", "val", "test"))
    start = "from the first epoch"
    if is_resumed:
        start = f"resuming after epoch {run.recorder.history[-1]['epoch']:.0f}"
    logger.info(f"{type(model).__name__} on {sizes} cases of {model.num_classes} classes, {start}.")
    task, labels = model.diagnostic_task, [case.label for case in data.cases_in("val")]
    warnings = [*caveats, model.decision_rule.operating_point.counted(task, labels).caution(task)]
    apart = run.trainer.world_size > 1 and not run.recipe.given["trainer"]["sync_batchnorm"]
    if apart and training_norms(model):
        warnings.append("BatchNorm sees each device's cases alone, unlike on a single device.")
    if leaked_images:
        warnings.append(f"{leaked_images} images are in two splits. `anomexpert audit` lists them.")
    for warning in filter(None, warnings):
        logger.warning(warning)


def _start_frozen(run: Run) -> None:
    device, folder = run.trainer.strategy.root_device, run.folder / frozen_start.FOLDER
    config = frozen_start.first_stage(run.recipe.settings, [device.index] if device.index else 1)
    logger.info("First, the head alone, on the frozen backbone.")
    results = fit(Recipe(base=[config]), folder, resume=True)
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


def _score_chosen_epoch(run: Run) -> dict[str, Any]:
    model, data, folder = run.model, run.data, run.folder
    is_validated = any(MONITOR in row for row in run.recorder.history)
    require(is_validated, "No epoch was validated, so none can be chosen as the best.")
    best = _restore_best(run, folder)
    model.note_seen(data.development_keys())
    OurData(data, model.to(run.trainer.strategy.root_device)).calibrate()
    describe(model, best)
    write_checkpoint(best, folder / "best.ckpt")
    records.write_cohort(data.cases, folder)
    cases = {split: data.cases_in(split) for split in ("train", *run.scored_splits)}
    return scoring.score_splits(model, data, cases, folder) | {
        "synthetic": is_synthetic(data.cases),
        "best_epoch": best.get("epoch", -1) + 1,
        "source_splits": sorted({case.split for case in data.cohort.cases} - {""}),
        "prototype_planes": model.provenance.prototype_planes,
    }
