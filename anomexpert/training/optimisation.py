"""The paper's optimiser and schedule, or the user's own."""

from collections.abc import Callable, Iterable
from typing import Any

from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch.optim import Adam, Optimizer, lr_scheduler

from anomexpert.errors import require
from anomexpert.inference.trained_model import TrainedModel

# The forms in which LightningCLI passes a class with its arguments.
MakeOptimizer = Callable[[Iterable[Any]], Optimizer]
MakeSchedule = Callable[[Optimizer], lr_scheduler.LRScheduler]
_DEFINED_IN_BATCHES = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)


def optimizer_and_schedule(
    model: TrainedModel, make_optimizer: MakeOptimizer | None, make_schedule: MakeSchedule | None
) -> OptimizerLRScheduler:
    """By default Adam with a cosine decay, from the model's hyperparameters."""
    settings, trainer = model.hparams, model.trainer
    parameters = _parameter_groups(model, settings["backbone_lr"])
    if make_optimizer is not None:
        optimizer = make_optimizer(parameters)
    else:
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = not trainer.gradient_clip_val
        rate, decay = settings["lr"], settings["weight_decay"]
        optimizer = Adam(parameters, lr=rate, weight_decay=decay, fused=fused)
    if make_schedule is not None:
        schedule = make_schedule(optimizer)
    else:
        epochs = trainer.max_epochs or 0
        require(epochs > 0, "The cosine decay needs a length: set --trainer.max_epochs above 0.")
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, epochs, settings["min_lr"])

    interval = "step" if isinstance(schedule, _DEFINED_IN_BATCHES) else "epoch"
    stepping: Any = {"scheduler": schedule, "interval": interval}
    if isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
        rising = "val/f1" if model.diagnostic_task.has_classes else "val/correlation"
        stepping["monitor"] = "val/loss" if schedule.mode == "min" else rising
    return {"optimizer": optimizer, "lr_scheduler": stepping}


def _parameter_groups(model: TrainedModel, backbone_lr: float | None) -> list[Any]:
    """The trainable parameters. A backbone with a rate of its own gets a second group."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    pretrained = set(model.encoder.backbone.parameters())
    if backbone_lr is None or pretrained.isdisjoint(trainable):
        return trainable
    head = [parameter for parameter in trainable if parameter not in pretrained]
    backbone = [parameter for parameter in trainable if parameter in pretrained]
    return [{"params": head}, {"params": backbone, "lr": backbone_lr, "weight_decay": 0.0}]
