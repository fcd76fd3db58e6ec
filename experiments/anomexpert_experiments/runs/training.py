"""`fit`: train, keep the best epoch, and score it once."""

import logging
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException

from anomexpert.data.cases import is_synthetic
from anomexpert.encoders.chunks import training_norms
from anomexpert.errors import require
from anomexpert.files import folders
from anomexpert.files.storage import read_table, write_json, write_table, write_text
from anomexpert.inference.calibrating import calibrate
from anomexpert.saving.checkpoints import describe, read_checkpoint, write_checkpoint
from anomexpert.training.data import OurData
from anomexpert_experiments.runs import frozen_start, records, resuming, scoring, stored_data
from anomexpert_experiments.runs.checkpointing import MONITOR, EpochRecorder
from anomexpert_experiments.runs.cohort_file import write_cohort
from anomexpert_experiments.runs.records import RUN_FORMAT
from anomexpert_experiments.runs.settings import RunSettings
from anomexpert_experiments.runs.tracking import (
    CurveMirror,
    log_best,
    log_predictions,
    public_settings,
    wandb_run,
)

TERMINATED, INTERRUPTED = 143, 130

logger = logging.getLogger(__name__)


def fit(settings: RunSettings, folder: Path, resume: bool) -> dict[str, Any] | None:
    """Carry out a run in `folder`, or what is left of it, and return its `metrics.json`.

    Under DDP every rank comes through here. All but the first only train, and return None.
    """
    if resume and records.format_of(folder) == 1:
        settings.keep_format_one_pooling()
    # Early, before the data is read. The environment's rank is a guess until there is a Trainer.
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        _check_folder(settings, folder, resume)
    settings.build(folder)
    config = settings.config
    if config.frozen_start.epochs:
        frozen_start.require_possible(settings.resolved())
    recorder = EpochRecorder(folder, config.seed_everything, config.patience, config.choose_epoch)
    trainer = settings.make_trainer(folder, [recorder])
    settings.model.check_trainer(trainer)
    settings.datamodule.require_a_case_for_each_device(trainer.world_size)
    if not trainer.is_global_zero:
        last = recorder.restore() if resume else None
        if not recorder.finished:
            _train(settings, trainer, last)
        return None
    settings.model.check_training_cases(settings.datamodule.cases_in("train"))
    settings.datamodule.prepare(settings.model.to(trainer.strategy.root_device))

    with folders.claiming(folder):
        # Reading the data can take long enough for another run to have claimed the folder.
        _check_folder(settings, folder, resume)
        _record_inputs(settings, trainer, folder)
        if not (folder / "metrics.json").exists():
            _train_and_score(settings, trainer, recorder)
    return records.read_metrics(folder)


def _check_folder(settings: RunSettings, folder: Path, resume: bool) -> None:
    require(
        resume or not (folder / "config.yaml").exists(),
        f"{folder} already holds a run. Add --resume, or choose another --out.",
    )
    resuming.require_same_settings(folder, settings.resolved())


def _record_inputs(settings: RunSettings, trainer: Trainer, folder: Path) -> None:
    data = settings.datamodule
    splits = stored_data.splits_table(data.cases, data.cache)
    stored_data.require_same_data(folder, splits)
    if (folder / "splits.csv").exists():
        return
    config = yaml.safe_dump(settings.resolved(), sort_keys=False, allow_unicode=True)
    write_text(folder / "config.yaml", f"# AnomExpert run, format {RUN_FORMAT}\n{config}")
    write_json(folder / "environment.json", records.environment(trainer, settings.resolved()))
    write_table(folder / "splits.csv", splits)


def _train_and_score(settings: RunSettings, trainer: Trainer, recorder: EpochRecorder) -> None:
    data, folder, tracking = settings.datamodule, recorder.folder, settings.config_init.wandb
    last = recorder.restore()
    if last is None and settings.config.frozen_start.epochs:
        _start_frozen(settings, trainer, recorder)
    sizes = ", ".join(f"{len(data.cases_in(split))} {split}" for split in ("train", "val", "test"))
    logger.info(
        f"{type(settings.model).__name__} on {sizes} cases of {len(data.class_names)} classes, "
        + (
            f"resuming after epoch {recorder.history[-1]['epoch']:.0f}."
            if last
            else "from the first epoch."
        )
    )
    caveats = settings.model.caveats() + resuming.software_caveats(folder)
    for caveat in caveats:
        logger.warning(caveat)
    task, labels = settings.model.diagnostic_task, [case.label for case in data.cases_in("val")]
    if caution := settings.operating_point.counted(task, labels).caution(task):
        logger.warning(caution)
    apart = trainer.world_size > 1 and not settings.config.trainer.sync_batchnorm
    if apart and training_norms(settings.model):
        logger.warning("BatchNorm sees each device's cases alone, unlike on a single device.")
    shared = records.shared_images(data.cases, data.cache, _scored_splits(settings)[-1])
    if count := shared["images_in_two_splits"]:
        logger.warning(f"{count} images are in two splits. `anomexpert audit` lists them.")

    config = public_settings(settings.resolved()) | {"synthetic": is_synthetic(data.cases)}
    config |= {"study": tracking.study, "variant": tracking.variant or config["method"]}
    run_id = records.environment_of(folder)["id"]
    name = f"{config['variant']}, seed {config['seed']}"
    if config["synthetic"]:
        name += " (synthetic)"
    with wandb_run(tracking, folder, run_id, name, config) as run:
        if run is not None:
            callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
            callbacks.append(CurveMirror(run, recorder))
        if not recorder.finished:
            _train(settings, trainer, last)
        results = _score_best(settings, trainer, recorder) | shared | {"caveats": caveats}
        if run is not None:
            log_best(run, results)
            if tracking.share_predictions and "test" in results:
                log_predictions(run, folder / "predictions.csv", data.cases)
    # Last of all: this file marks the run as done.
    write_json(folder / "metrics.json", results)


def _start_frozen(settings: RunSettings, trainer: Trainer, recorder: EpochRecorder) -> None:
    device, folder = trainer.strategy.root_device, recorder.folder / frozen_start.FOLDER
    config = frozen_start.first_stage(settings.resolved(), [device.index] if device.index else 1)
    logger.info("First, the head alone, on the frozen backbone.")
    results = fit(RunSettings(config), folder, resume=True)
    assert results is not None
    (folder / "last.ckpt").unlink(missing_ok=True)
    history = read_table(folder / "history.csv").replace("", "nan").astype(float)
    chosen = history.set_index("epoch").filter(like="val/").loc[results["best_epoch"]]
    frozen_start.take_weights(settings.model, recorder.folder)
    recorder.start_from(settings.model, {str(name): float(v) for name, v in chosen.items()})


def _train(settings: RunSettings, trainer: Trainer, last: Path | None) -> None:
    try:
        trainer.fit(settings.model, settings.datamodule, ckpt_path=last, weights_only=True)
    except SystemExit as stop:
        logger.warning("Stopped. Run the same command with --resume to continue.")
        # Lightning would exit with 0 after SIGTERM, as if the run were done.
        raise SystemExit(
            TERMINATED if isinstance(stop, SIGTERMException) else INTERRUPTED
        ) from stop


def _scored_splits(settings: RunSettings) -> list[str]:
    """The last is the one that reports show."""
    has_test = settings.config.evaluate_test and settings.datamodule.cases_in("test")
    return ["val", "test"] if has_test else ["val"]


def _score_best(settings: RunSettings, trainer: Trainer, recorder: EpochRecorder) -> dict[str, Any]:
    model, data, folder = settings.model, settings.datamodule, recorder.folder
    is_validated = any(MONITOR in row for row in recorder.history)
    require(is_validated, "No epoch was validated, so none can be chosen as the best.")
    best = read_checkpoint(folder / "best.ckpt")
    model.load_state_dict(best["state_dict"])
    model.restore_description(best["anomexpert"])
    model.note_seen(data.development_keys())  # A checkpoint of format 1 does not list them.
    model.referral_accuracy = settings.config.referral_accuracy
    model.operating_point = settings.operating_point
    calibrate(model.to(trainer.strategy.root_device), *OurData(data, model).calibration_inputs())
    describe(model, best)
    write_checkpoint(best, folder / "best.ckpt")
    write_cohort(data.cases, folder)
    splits = _scored_splits(settings)
    files = {split: folder / scoring.PREDICTION_FILES[split] for split in splits}
    return {
        "format_version": RUN_FORMAT,
        **{
            split: scoring.score_and_write(model, data, data.cases_in(split), file)
            for split, file in files.items()
        },
        "synthetic": is_synthetic(data.cases),
        **scoring.about(model),
        "best_epoch": best.get("epoch", -1) + 1,
        "support": {
            split: scoring.support(data.cases_in(split), model.class_names)
            for split in ("train", *splits)
        },
        "cases": {split: len(data.cases_in(split)) for split in ("train", *splits)},
        "source_splits": sorted({case.split for case in data.cohort.cases} - {""}),
        "excluded": records.record_excluded(data.cohort.excluded, folder),
        "prototype_planes": model.prototype_planes,
        "skipped_files": records.record_skipped(data.cohort.skipped, folder),
    }
