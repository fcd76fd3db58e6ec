"""Stops the processes of a run on several devices at the same step."""

import signal

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException


class StopTogether(Callback):
    """After SIGTERM to any rank, all ranks stop at the end of a training step.

    Lightning's own handler broadcasts at once. If another rank is gathering at that moment, both
    wait for ever. Lightning puts back the earlier handler when the fit ends.
    """

    def __init__(self) -> None:
        self._is_asked = False

    def on_train_start(self, trainer: Trainer, *_: object) -> None:
        signal.signal(signal.SIGTERM, self._note)

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        self._stop_if_asked(trainer)

    def on_train_end(self, trainer: Trainer, *_: object) -> None:
        self._stop_if_asked(trainer)

    def _note(self, *_: object) -> None:
        self._is_asked = True

    def _stop_if_asked(self, trainer: Trainer) -> None:
        if trainer.strategy.reduce_boolean_decision(self._is_asked, all=False):
            raise SIGTERMException
