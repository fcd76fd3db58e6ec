"""Whether a method's own losses can serve a task, found out before any training."""

from collections.abc import Callable

import torch
from torch import Tensor

from anomexpert.bags import Bags, CaseBatch, Diagnosis
from anomexpert.errors import InputError, first_line, require
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.tasks import TargetFormat

Losses = Callable[[Diagnosis, CaseBatch], object]


def require_fitting_losses(model: TrainedModel, losses: Losses) -> None:
    """Try them on made-up cases. The model and the random state stay as they are."""
    task = model.diagnostic_task
    cannot = f"{model.method_name} cannot serve a target of the kind {task.target.kind}"
    try:
        logits = _try_losses(model, losses)
    except InputError:
        raise
    # A loss can fail on other labels in any way.
    except Exception as error:
        if _works_with_one_label(model, losses):
            raise InputError(
                f"{cannot}: its losses read batch.labels as one class a case "
                f"({first_line(error)}). docs/cohorts.md shows how to adapt them."
            ) from error
        return  # They need a running Trainer, so the first step of training will tell.
    require(
        task.has_one_class_a_case or logits.logsumexp(dim=1).abs().max() >= 1e-5,
        f"{cannot}: its logits are a log-softmax, which leaves room for one diagnosis only.",
    )


def _works_with_one_label(model: TrainedModel, losses: Losses) -> bool:
    target = model.diagnostic_task.target
    model.use_target(TargetFormat())
    try:
        _try_losses(model, losses)
    except Exception:
        return False
    finally:
        model.use_target(target)
    return True


@torch.no_grad()
def _try_losses(model: TrainedModel, losses: Losses) -> Tensor:
    # Cases, images and classes all differ in number, so that no wrong shape broadcasts by chance.
    labels = [*model.class_names, model.class_names[0]]
    sizes = (len(labels) + 1,) * len(labels)
    targets = model.diagnostic_task.targets(labels).to(model.device)
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    try:
        with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
            features = torch.randn(sum(sizes), model.encoder.width, device=model.device)
            diagnosis = model.aggregate(Bags.from_flat(features, sizes))
            unknown = features.new_full((sum(sizes),), torch.nan)
            losses(diagnosis, CaseBatch(features, sizes, targets, unknown, ("",) * sum(sizes)))
    finally:
        for name, buffer in model.named_buffers():
            buffer.copy_(buffers.get(name, buffer))
    return diagnosis.logits
