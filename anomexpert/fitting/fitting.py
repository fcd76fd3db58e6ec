"""`Fitting`: train a recipe's model, and keep the chosen epoch."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import (
    BatchSizeFinder,
    LambdaCallback,
    LearningRateFinder,
    ModelCheckpoint,
)
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.errors import InputError, first_line, require
from anomexpert.files.storage import read_table
from anomexpert.fitting import frozen_start, machine, tracking
from anomexpert.fitting.checkpointing import EpochRecorder
from anomexpert.fitting.given_checkpoint import check_checkpoint, note_validation
from anomexpert.fitting.progress import TrainingProgress
from anomexpert.fitting.stopping import StopTogether
from anomexpert.inference.leaks import note_cases
from anomexpert.presets.layers import listed
from anomexpert.recipe import Recipe
from anomexpert.recipe.choosing import rule_for, rule_of_checkpoint
from anomexpert.saving.backbones import share_backbone_within
from anomexpert.saving.checkpoints import describe, read_checkpoint, write_checkpoint
from anomexpert.training.data import OurData

TERMINATED, INTERRUPTED = 143, 130

logger = logging.getLogger(__name__)


class Fitting:
    """A recipe's data, model and Trainer, checked against each other. Nothing is written yet.

    Args:
        recipe: The settings.
        folder: Where the checkpoints and the training curve will go.
        data: From `recipe.make_data`.
        precision: That in which the run was started, if it is resumed.
        trainer_arguments: In place of `recipe.trainer_arguments()`.
        callbacks: More than those that the recipe names.
        trainer_class: Makes the Trainer from its arguments.
    """

    def __init__(
        self,
        recipe: Recipe,
        folder: Path,
        data: CaseBagDataModule,
        precision: str | None = None,
        trainer_arguments: dict[str, Any] | None = None,
        callbacks: Sequence[Callback] = (),
        trainer_class: Callable[..., Trainer] = Trainer,
    ) -> None:
        self.recipe, self.folder, self.data, options = recipe, folder, data, recipe.options
        if options.frozen_start.epochs:
            frozen_start.require_possible(recipe.given)
        self.model = recipe.make_model(data)
        arguments = dict(trainer_arguments or recipe.trainer_arguments())
        named = listed(arguments["callbacks"])
        rule = rule_of_checkpoint(callbacks) or rule_for(options.choose_epoch, named)
        validates = bool(data.cases_in("val"))
        self.recorder = EpochRecorder(
            folder, options.seed_everything, options.patience, rule, validates
        )
        arguments |= {"default_root_dir": folder, "callbacks": [*named, *callbacks]}
        _require_recordable(arguments, validates)
        arguments |= {} if validates else {"limit_val_batches": 0}
        for callback in arguments["callbacks"]:
            if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
                callback.dirpath = str(folder.resolve() / "checkpoints")
        arguments["logger"], self.users_wandb = tracking.loggers_of(arguments, folder)
        noting = LambdaCallback(on_save_checkpoint=lambda *given: note_validation(given[-1], data))
        arguments["callbacks"].insert(0, noting)
        if options.frozen_start.epochs:
            # It comes first, since an averaging callback copies the model in the same hook.
            arguments["callbacks"].insert(0, frozen_start.FromFirstRank(self.recorder))
        self.trainer = machine.make_trainer(
            arguments,
            [] if arguments["fast_dev_run"] else [self.recorder],
            precision,
            sees_pixels=bool(data.augment) or not self.model.encoder.config.frozen,
            trainer_class=trainer_class,
        )
        self._leaves_bar_to_us = arguments["enable_progress_bar"] is None
        self.model.check_trainer(self.trainer)
        data.require_a_case_for_each_device(self.trainer.world_size)
        self.model.check_training_cases(data.cases_in("train"))
        if options.ckpt_path and not (folder / "last.ckpt").exists():
            check_checkpoint(Path(options.ckpt_path), self.model, data, self.trainer)

    def try_out(self) -> None:
        """Lightning's `fast_dev_run`: a few batches, with no file, no W&B run and no test."""
        self.trainer.fit(self.model, self.data)
        logger.info("fast_dev_run: training and validation work. Nothing was written or tested.")

    def starting_point(self) -> Path | None:
        """The checkpoint to resume from. Without one, any frozen start is trained first."""
        if last := self.recorder.restore():
            return last
        if given := self.recipe.options.ckpt_path:
            checkpoint = read_checkpoint(Path(given))
            self._become(checkpoint)
            return Path(given) if "optimizer_states" in checkpoint else None
        if self.recipe.options.frozen_start.epochs and self.trainer.is_global_zero:
            self._start_frozen()
        return None

    def progress(self, models: float = 1) -> closing[TrainingProgress]:
        """It has no bar if the user has asked for one of Lightning's, or for none."""
        has_bar = self._leaves_bar_to_us and self.trainer.progress_bar_callback is None
        return closing(TrainingProgress(models, has_bar and self.trainer.is_global_zero))

    def train(
        self,
        start: Path | None,
        mirror: tracking.RunLogger | None = None,
        progress: TrainingProgress | None = None,
    ) -> None:
        """Train from `starting_point` to the end, unless that has been done.

        `progress` is that of a run with several models, of which this is one.
        """
        self.model.calibrates_after_fit = False  # It is the chosen epoch that gets calibrated.
        if mirror is not None:
            mirror.follow(self.trainer, self.recorder)
        if self.recorder.finished:
            return
        share_backbone_within(self.folder, self.model.encoder)
        try:
            with nullcontext(progress) if progress else self.progress() as shown:
                stopping = [StopTogether()] if self.trainer.world_size > 1 else []
                self.trainer.callbacks += [shown, *stopping]  # type: ignore[attr-defined]
                self.trainer.fit(self.model, self.data, ckpt_path=start, weights_only=True)
        except MisconfigurationException as error:  # Such as a callback's unknown monitor.
            raise InputError(first_line(error)) from error
        except RuntimeError as error:
            # EarlyStopping has no error of its own for an unknown monitor.
            require(not str(error).startswith("Early stopping conditioned"), first_line(error))
            raise
        except SystemExit as stop:
            logger.warning("Stopped. Run the same command with --resume to continue.")
            # Lightning would exit with 0 after SIGTERM, as if the run were done.
            status = TERMINATED if isinstance(stop, SIGTERMException) else INTERRUPTED
            raise SystemExit(status) from stop

    def keep_chosen_epoch(self) -> int:
        """Make it the model, calibrate it, store it as `best.ckpt`, and return its number."""
        model, data, file = self.model, self.data, self.folder / "best.ckpt"
        monitor = self.recorder.rule.monitor
        require(self.recorder.candidates, f"No epoch has a {monitor}, so none can be chosen.")
        best = read_checkpoint(file)
        self._become(best)
        # A checkpoint of an earlier release does not have all of this.
        model.provenance.had_leaks |= data.has_leaks()
        note_cases(model, data.development_cases(), data.cache)
        note_validation(best, data)
        if not data.cases_in("val"):
            # This learns what the training images are like. The other folds set the thresholds.
            data.adopt(data.cases + [replace(case, split="val") for case in data.cases])
        OurData(data, model.to(self.trainer.strategy.root_device)).calibrate()
        describe(model, best)
        best["epoch"] = self.recorder.best_epoch - 1
        # With an optimiser's state, `--ckpt_path` would take it for a point to resume from.
        for state in ("optimizer_states", "lr_schedulers", "callbacks", "current_model_state"):
            best.pop(state, None)
        write_checkpoint(best, file)
        return self.recorder.best_epoch

    def fit_first_stage(self, recipe: Recipe, folder: Path) -> None:
        """Leave the frozen start's `best.ckpt` and `history.csv` in `folder`."""
        stage = Fitting(recipe, folder, recipe.make_data())
        stage.train(stage.starting_point())
        stage.keep_chosen_epoch()

    def _start_frozen(self) -> None:
        device, folder = self.trainer.strategy.root_device, self.folder / frozen_start.FOLDER
        devices = [device.index] if device.index else 1
        config = frozen_start.first_stage(self.recipe.settings, devices)
        logger.info("First, the head alone, on the frozen backbone.")
        command_line = replace(self.recipe.command_line, other_arguments=())
        self.fit_first_stage(Recipe(base=[config], command_line=command_line), folder)
        (folder / "last.ckpt").unlink(missing_ok=True)
        best = read_checkpoint(folder / "best.ckpt")
        history = read_table(folder / "history.csv").replace("", "nan").astype(float)
        chosen = history.set_index("epoch").filter(like="val/").loc[best["epoch"] + 1]
        self._become(best)
        self.recorder.start_from(self.model, {str(name): float(v) for name, v in chosen.items()})

    def _become(self, checkpoint: dict[str, Any]) -> None:
        """Give the model a checkpoint's weights, and keep this recipe's aims for its decisions."""
        base_rule = self.model.decision_rule.unfitted()
        self.model.restore(checkpoint["state_dict"], checkpoint["anomexpert"])
        self.model.decision_rule = base_rule


def _require_recordable(arguments: dict[str, Any], validates: bool) -> None:
    """Refuse a Trainer that would leave no model, or another one than the run's config states."""
    require(
        arguments["enable_checkpointing"] is not False and not arguments["barebones"],
        "A run tests its best.ckpt: leave trainer.enable_checkpointing and barebones unset.",
    )
    for callback in arguments["callbacks"]:
        require(
            not isinstance(callback, LearningRateFinder | BatchSizeFinder),
            f"A {type(callback).__name__} changes a setting, so the report would state a wrong "
            "one. Give the value that it finds as a setting, or search with `benchmark --tune`.",
        )
    if validates and not arguments["fast_dev_run"]:
        every, epochs = arguments["check_val_every_n_epoch"] or 1, arguments["max_epochs"] or 0
        require(
            arguments["limit_val_batches"] != 0 and not 0 < epochs < every,
            "No epoch would be validated, so none could be chosen. Check "
            "trainer.limit_val_batches and trainer.check_val_every_n_epoch.",
        )
