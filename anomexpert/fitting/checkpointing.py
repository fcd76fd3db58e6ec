"""The best epoch, the last one, early stopping and the training curve.

One callback keeps them all, so that they stay in step through a kill, a resume or a moved folder.
"""

import copy
import logging
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.plugins.io import TorchCheckpointIO

from anomexpert.errors import require, some
from anomexpert.files.storage import write_table
from anomexpert.module import CaseClassifier
from anomexpert.recipe.choosing import EpochRule
from anomexpert.saving.checkpoints import read_checkpoint, save_in_run, write_checkpoint

GUARDED = {"val/f1": 1, "val/auc": 1}
GUARDED_FOR_A_NUMBER = {"val/mae": -1}
"""The scores that must not get worse than at the start, each with the sign of a gain."""
# Scores of the start are computed apart from those of the epochs, and logged in another precision.
ROUNDING = 1e-6
# On cached features, writing a checkpoint can take as long as an epoch.
SAVING_SHARE_OF_TIME = 0.01
LATER = "later"

logger = logging.getLogger(__name__)


class DurableCheckpointIO(TorchCheckpointIO):
    """Lightning's own goes through the system's temporary folder, and can lose the file.

    A checkpoint saved with the option `LATER` replaces the last such one in memory. It is written
    before the next ordinary checkpoint, or when the Trainer stops for any reason.
    """

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[Path, dict[str, Any]] = {}

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        if storage_options == LATER:
            weights = copy.copy(checkpoint["state_dict"])
            for name, value in weights.items():
                if torch.is_tensor(value):
                    weights[name] = value.to("cpu", copy=True)
            self._held[Path(path)] = checkpoint | {"state_dict": weights}
        else:
            self.teardown()
            write_checkpoint(checkpoint, Path(path))

    def teardown(self) -> None:
        while self._held:
            file, checkpoint = self._held.popitem()
            write_checkpoint(checkpoint, file)

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class EpochRecorder(Checkpoint):
    """Writes `best.ckpt`, `last.ckpt` and `history.csv`, at epoch ends only."""

    def __init__(
        self,
        folder: Path,
        seed: int,
        patience: int | None,
        rule: EpochRule,
        validates: bool = True,
    ) -> None:
        self.folder, self.seed, self.patience, self.rule = folder, seed, patience, rule
        self.validates = validates
        self.history: list[dict[str, float]] = []
        self.finished = False
        self._row: dict[str, float] = {}
        self._validated = False
        self._started = 0.0
        self._next_save = 0.0

    @property
    def candidates(self) -> list[dict[str, float]]:
        """The epochs that can be chosen. If there is validation, they are validated ones."""
        return [
            row
            for row in self.history
            if (_main_score(row) in row or not self.validates)
            and self.rule.monitor in row
            and row["epoch"] % self.rule.every_n_epochs == 0
        ]

    @property
    def best_epoch(self) -> int:
        """The chosen epoch, counted from 1. It is 0 for the start, and if none was validated."""
        scored = [row for row in self.candidates if not self._is_below_start(row)]
        return int(max(scored, key=self._merit)["epoch"]) if scored else 0

    def _merit(self, row: dict[str, float]) -> float:
        return row[self.rule.monitor] if self.rule.mode == "max" else -row[self.rule.monitor]

    def _is_below_start(self, row: dict[str, float]) -> bool:
        start = self.history[0]
        guarded = _guarded(start) if start["epoch"] == 0 else {}
        return any(sign * (row[name] - start[name]) < -ROUNDING for name, sign in guarded.items())

    def start_from(self, model: CaseClassifier, scores: dict[str, float]) -> None:
        """Enter a trained model as epoch 0. No epoch with a worse guarded score will replace it."""
        self.history = [{"epoch": 0, **scores, "seconds": 0.0}]
        save_in_run(model, self.folder / "best.ckpt")

    def restore(self) -> Path | None:
        """Restore the state of `last.ckpt`, and return that file if there is one."""
        last = self.folder / "last.ckpt"
        if not last.exists():
            return None
        state = read_checkpoint(last)["callbacks"][self.state_key]
        self.history, self.finished = state["history"], state["finished"]
        return last

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Checkpoints hold no random state, so each epoch's dropout gets a seed of its own.
        torch.manual_seed(hash((self.seed, trainer.current_epoch)) % 2**63 + trainer.global_rank)
        learning_rate = trainer.optimizers[0].param_groups[0]["lr"]
        self._row = {"epoch": trainer.current_epoch + 1, "lr": learning_rate}
        self._started, self._validated = time.monotonic(), False

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        row = self._row | {
            name: float(value)
            for name, value in sorted(trainer.callback_metrics.items())
            if self._validated or not name.startswith("val/")
        }
        row["seconds"] = time.monotonic() - self._started
        # The first rank decides for all: one that saved or stopped alone would hang the others.
        row, save_is_due = trainer.strategy.broadcast((row, time.monotonic() >= self._next_save))
        self._require_monitored_value(row)
        self.history.append(row)
        epoch = trainer.current_epoch + 1
        if epoch == self.best_epoch:
            # Without validation each epoch replaces the one before, so few are worth writing.
            is_last = epoch == trainer.max_epochs or trainer.global_step == trainer.max_steps
            if self.validates or save_is_due or trainer.should_stop or is_last:
                # A callback puts its average of the weights only into a full checkpoint.
                weights_only = not _averages_weights(trainer)
                trainer.save_checkpoint(self.folder / "best.ckpt", weights_only, LATER)
        elif self.patience is not None and epoch - self.best_epoch >= self.patience:
            trainer.should_stop = epoch >= (trainer.min_epochs or 0)
        self.finished = trainer.should_stop or epoch == trainer.max_epochs
        if trainer.is_global_zero:
            self._write_history()
        ends_with_average = self.finished and _averages_weights(trainer)
        if (self.finished or save_is_due) and not ends_with_average:
            now = time.monotonic()
            trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
            self._next_save = now + (time.monotonic() - now) / SAVING_SHARE_OF_TIME

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Only now has an averaging callback given the model its weights."""
        if not (self.finished and _averages_weights(trainer)):
            return
        if self.rule.monitor == "epoch" and self.best_epoch == trainer.current_epoch:
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=True)
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)

    def _require_monitored_value(self, row: dict[str, float]) -> None:
        name = self.rule.monitor
        require(
            name in row or not self._validated,
            f"The ModelCheckpoint monitors {name!r}, and the run logs {some(row, limit=20)}.",
        )
        require(
            not math.isnan(row.get(name, 0)),
            f"{name} is not a number, so no epoch can be chosen by it. An AUC needs validation "
            "cases of two classes.",
        )

    def _write_history(self) -> None:
        table, spare = pd.DataFrame(self.history), self.folder / "history-latest.csv"
        try:
            write_table(self.folder / "history.csv", table)
        except PermissionError:  # On Windows, Excel locks a file while it shows it.
            write_table(spare, table)
            logger.warning(f"history.csv is open in another program. {spare} has all epochs.")
        else:
            with suppress(OSError):
                spare.unlink()

    def state_dict(self) -> dict[str, Any]:
        """For `restore` alone. The epochs of another run's checkpoint cannot be chosen here."""
        return {"history": self.history, "finished": self.finished}


def _guarded(row: dict[str, float]) -> dict[str, int]:
    return GUARDED if "val/f1" in row else GUARDED_FOR_A_NUMBER


def _main_score(row: dict[str, float]) -> str:
    return next(iter(_guarded(row)))


def _averages_weights(trainer: Trainer) -> bool:
    kinds = (StochasticWeightAveraging, WeightAveraging)
    return any(isinstance(callback, kinds) for callback in trainer.callbacks)  # type: ignore[attr-defined]
