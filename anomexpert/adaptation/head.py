"""Training a model's head a little further, on a site's cached features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from anomexpert.data.cases import Case
from anomexpert.encoders import Encoder
from anomexpert.inference.diagnosing import on_device
from anomexpert.inference.predictor import CASES_IN_A_BATCH, FeatureReader, batch_of
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.inference.uncertainty import Calibration

# The first site's cases are not at hand. A short run keeps what they taught.
EPOCHS, MOST_STEPS, LEARNING_RATE = 10, 300, 1e-3


def head_parameters(model: TrainedModel) -> list[nn.Parameter]:
    """All that train, and are in no encoder."""
    encoders = [module for module in model.modules() if isinstance(module, Encoder)]
    frozen = {parameter for encoder in encoders for parameter in encoder.parameters()}
    return [p for p in model.parameters() if p.requires_grad and p not in frozen]


@contextmanager
def restoring_head(model: TrainedModel) -> Iterator[None]:
    """Within the block, the head may train. Afterwards it is as it was."""
    before = {parameter: parameter.detach().clone() for parameter in head_parameters(model)}
    try:
        yield
    finally:
        with torch.no_grad():
            for parameter, value in before.items():
                parameter.copy_(value)


def refit_head(
    model: TrainedModel, cases: Sequence[Case], present: Tensor, read: FeatureReader
) -> None:
    """The loss is taken after calibration, so that no step is spent on the site's mere offset.

    `present` has the cases' logits from the head as it is.
    """
    task, parameters = model.diagnostic_task, head_parameters(model)
    targets = task.targets([case.label for case in cases])
    site = Calibration.neutral().fitted(task, present, targets)
    optimiser = torch.optim.Adam(parameters, LEARNING_RATE)
    random = torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(cases), generator=random) for _ in range(EPOCHS)]
    model.eval()  # Without dropout and jitter, the same cases always give the same head.
    for chosen in torch.cat(orders).split(CASES_IN_A_BATCH)[:MOST_STEPS]:
        part = [cases[i] for i in chosen]
        batch = batch_of(model, part, list(map(read, part)))
        logits = site.logits(model.forward(on_device(batch, model.device)).logits)
        optimiser.zero_grad()
        task.case_losses(logits, targets[chosen].to(model.device)).mean().backward(
            inputs=parameters
        )
        optimiser.step()
    optimiser.zero_grad()
