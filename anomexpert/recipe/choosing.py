"""Which epoch a run keeps: the one that `choose_epoch` names, or a user's ModelCheckpoint."""

from collections.abc import Iterable
from dataclasses import dataclass

from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint

from anomexpert.errors import require
from anomexpert.presets.options import EpochChoice


@dataclass(frozen=True)
class EpochRule:
    """Keep the first epoch with the best value of a column of `history.csv`."""

    monitor: str
    mode: str = "max"
    every_n_epochs: int = 1


RULES: dict[EpochChoice, EpochRule] = {
    "last": EpochRule("epoch"),
    "f1": EpochRule("val/f1"),
    "auc": EpochRule("val/auc"),
    "loss": EpochRule("val/loss", "min"),
}


def rule_of_checkpoint(callbacks: Iterable[Callback]) -> EpochRule | None:
    """That of the first ModelCheckpoint that monitors something. Others only save copies."""
    for callback in callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.monitor and callback.save_top_k:
            require(
                callback.every_n_epochs,
                "The tested model is chosen at epoch ends. Give the ModelCheckpoint that has a "
                "monitor every_n_epochs, in place of every_n_train_steps or train_time_interval.",
            )
            return EpochRule(callback.monitor, callback.mode, callback.every_n_epochs or 1)
    return None


def choice_of_checkpoint(callbacks: Iterable[Callback], otherwise: EpochChoice) -> EpochChoice:
    """The value of `choose_epoch` that is in effect, and that a run stores and reports."""
    if (rule := rule_of_checkpoint(callbacks)) is None:
        return otherwise
    return next((choice for choice in RULES if RULES[choice] == rule), "checkpoint")


def rule_for(choice: EpochChoice, callbacks: Iterable[Callback]) -> EpochRule:
    rule = RULES.get(choice) or rule_of_checkpoint(callbacks)
    require(rule, "choose_epoch is checkpoint: add a ModelCheckpoint with a monitor, or change it.")
    assert rule is not None
    return rule
