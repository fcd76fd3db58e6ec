"""How far a run's training has come. The scores of its epochs are in `history.csv`."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Callback, LightningModule, Trainer

from anomexpert.progress import progress_bar, time_in_words

logger = logging.getLogger(__name__)


class TrainingProgress(Callback):
    """One bar over the steps of all of a run's models. Without a bar, a line for each `part`.

    Args:
        models: How many are left to train. One that trains on half of the cases counts as half.
        has_bar: Whether a terminal gets the bar.
    """

    def __init__(self, models: float, has_bar: bool) -> None:
        self._bar = progress_bar("Training", total=models, is_wanted=has_bar and models > 0)
        self._models, self._done, self._size = models, 0.0, 1.0
        self._first_step, self._steps = 0, 1.0
        self._started = time.monotonic()

    def close(self) -> None:
        self._bar.close()

    @contextmanager
    def part(self, title: str, size: float = 1) -> Iterator[None]:
        """The block trains one of several models."""
        self._size = size
        yield
        self._move_to(1)  # It may have stopped early.
        self._done += size
        if self._bar.disable:
            spent = time.monotonic() - self._started
            left = spent * (self._models - self._done) / self._done
            logger.info(f"{title}: done ({time_in_words(spent, left)}).")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._first_step = trainer.global_step
        self._steps = max(1, trainer.estimated_stepping_batches - self._first_step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._move_to((trainer.global_step - self._first_step) / self._steps)

    def _move_to(self, share_of_model: float) -> None:
        self._bar.update(self._done + self._size * min(share_of_model, 1) - self._bar.n)
