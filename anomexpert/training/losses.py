"""A method's losses: the record of an epoch, and the check that they can serve the task."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from anomexpert.bags import Bags, CaseBatch, Diagnosis
from anomexpert.errors import InputError, first_line, require, some
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.tasks import TargetFormat

Losses = Callable[[Diagnosis, CaseBatch], object]


class EpochLosses:
    """They are read when the epoch ends. Reading each step's would make the host wait for a GPU."""

    def __init__(self) -> None:
        self._steps: list[tuple[dict[str, Tensor], Sequence[str]]] = []

    def add(self, terms: dict[str, Tensor], case_ids: Sequence[str]) -> Tensor:
        """Note one step's named terms, and return their sum."""
        loss = torch.stack(list(terms.values())).sum()
        named = {"loss": loss} | {f"{name}_loss": term for name, term in terms.items()}
        self._steps.append(({name: term.detach() for name, term in named.items()}, case_ids))
        return loss

    def require_finite(self, epoch: int) -> None:
        for terms, case_ids in self._steps:
            if not math.isfinite(loss := terms["loss"].item()):
                raise InputError(
                    f"The loss is {loss} in epoch {epoch}, on cases {some(case_ids, limit=8)}. "
                    "Earlier checkpoints are untouched. "
                    "Try a lower --model.lr, or --trainer.precision 32-true."
                )

    def take_means(self) -> dict[str, Tensor]:
        """Each term's mean over the steps, which are then forgotten."""
        steps, self._steps = [terms for terms, _ in self._steps], []
        names = steps[0] if steps else ()
        return {name: torch.stack([step[name] for step in steps]).mean() for name in names}


def require_fitting_losses(model: TrainedModel, losses: Losses) -> None:
    """Try the losses on made-up cases. The model and the random state stay as they are."""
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
    labels = model.diagnostic_task.example_labels()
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
