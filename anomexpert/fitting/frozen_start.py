"""Fine-tuning that starts from a head which was trained on the frozen backbone."""

import copy
from typing import Any

from lightning import Callback, LightningModule, Trainer

from anomexpert.errors import require
from anomexpert.fitting.checkpointing import EpochRecorder
from anomexpert.presets.options import FrozenStart

FOLDER = "frozen-start"
ONE_SPLIT = {"folds": None, "learning_curve": False}


class FromFirstRank(Callback):
    """Under DDP the first rank trains the frozen start alone. This gives the others its result.

    Lightning shares weights later, and only those of equal shapes. By then the other ranks would
    have fitted parts of their own. Without the start's scores, they would also choose other epochs.
    """

    def __init__(self, recorder: EpochRecorder) -> None:
        self.recorder = recorder

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit" or trainer.world_size == 1:
            return
        weights = pl_module.state_dict().items()
        head = {name: t.cpu() for name, t in weights if not name.startswith("encoder.backbone.")}
        head, self.recorder.history = trainer.strategy.broadcast((head, self.recorder.history))
        pl_module.load_state_dict(head, strict=False)


def require_possible(resolved: dict[str, Any]) -> None:
    encoder = resolved["model"]["init_args"]["encoder"]
    require(
        not encoder["frozen"],
        "frozen_start leads up to fine-tuning, and model.encoder.frozen is set. "
        "Set it to false, or set frozen_start.epochs to 0.",
    )
    require(
        encoder["keep_neck"] or encoder["neck_width"] is None,
        "frozen_start trains a neck that fine-tuning would drop: set model.encoder.keep_neck.",
    )


def first_stage(resolved: dict[str, Any], device: list[int] | int) -> dict[str, Any]:
    """The settings of the first stage, which is a run of its own on one device."""
    config = copy.deepcopy(resolved)
    start, model = FrozenStart(**config["frozen_start"]), config["model"]["init_args"]
    model["encoder"] |= {"frozen": True, "train_from": None, "compile": False}
    model |= {"lr": start.lr, "backbone_lr": None}
    config["data"] |= {"augment": False, "batch_size": start.batch_size}
    config["trainer"] |= {"max_epochs": start.epochs, "min_epochs": None, "precision": None}
    config["trainer"] |= {"devices": device, "num_nodes": 1, "strategy": "auto"}
    config["trainer"] |= {"sync_batchnorm": False, "limit_train_batches": None, "max_steps": -1}
    # Under srun or torchrun, the first process trains this stage while the others wait.
    config["trainer"]["plugins"] = "lightning.pytorch.plugins.environments.LightningEnvironment"
    # The user's loggers and callbacks are for the fine-tuning.
    config["trainer"] |= {"logger": False, "callbacks": None}
    if config["choose_epoch"] == "checkpoint":
        config["choose_epoch"] = "last"
    config["frozen_start"]["epochs"], config["wandb"]["mode"] = 0, "disabled"
    return config | {"evaluate_test": False, "operating_point": None} | ONE_SPLIT
