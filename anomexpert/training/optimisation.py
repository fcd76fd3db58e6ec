"""The paper's optimiser and schedule, or the user's own."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn
from torch.optim import Optimizer, lr_scheduler

from anomexpert.errors import require

# The forms in which LightningCLI passes a class with its arguments.
MakeOptimizer = Callable[[Iterable[Any]], Optimizer]
MakeSchedule = Callable[[Optimizer], lr_scheduler.LRScheduler]
_BY_STEP = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)


def parameter_groups(model: nn.Module, backbone: nn.Module, backbone_lr: float | None) -> list[Any]:
    """The trainable parameters or, if the backbone has its own rate, the head's group and its."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    pretrained = set(backbone.parameters())
    if backbone_lr is None or pretrained.isdisjoint(trainable):
        return trainable
    return [
        {"params": [parameter for parameter in trainable if parameter not in pretrained]},
        {
            "params": [parameter for parameter in trainable if parameter in pretrained],
            "lr": backbone_lr,
            "weight_decay": 0.0,
        },
    ]


def adam(parameters: list[Any], trainer: Trainer, lr: float, weight_decay: float) -> Optimizer:
    # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
    fused = not trainer.gradient_clip_val
    return torch.optim.Adam(parameters, lr=lr, weight_decay=weight_decay, fused=fused)


def cosine_decay(optimizer: Optimizer, trainer: Trainer, min_lr: float) -> lr_scheduler.LRScheduler:
    epochs = trainer.max_epochs or 0
    require(epochs > 0, "The cosine decay needs a length: set --trainer.max_epochs above 0.")
    return lr_scheduler.CosineAnnealingLR(optimizer, epochs, min_lr)


def for_lightning(optimizer: Optimizer, schedule: lr_scheduler.LRScheduler) -> OptimizerLRScheduler:
    """A schedule steps once an epoch, unless it is defined in batches."""
    interval = "step" if isinstance(schedule, _BY_STEP) else "epoch"
    stepping: Any = {"scheduler": schedule, "interval": interval}
    if isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
        stepping["monitor"] = "val/loss" if schedule.mode == "min" else "val/f1"
    return {"optimizer": optimizer, "lr_scheduler": stepping}
