"""An ONNX export whose matrix products are in 8-bit integers, and how well it agrees."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from anomexpert.bags import CaseBatch
from anomexpert.data.cases import Case
from anomexpert.files.storage import replacing
from anomexpert.inference.diagnosing import diagnose
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.saving.onnx import onnx_logits, without_logging


@dataclass(frozen=True)
class Agreement:
    cases: int
    same_class: int
    largest_change: float
    """Of any probability."""

    def __str__(self) -> str:
        return (
            f"the same class in {self.same_class} of {self.cases} cases, and probabilities within "
            f"{self.largest_change:.3f}"
        )


def write_int8(float_file: Path, file: Path) -> None:
    """Convolutions stay in float32, so this speeds up a transformer and not a ResNet."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(float_file)
    # The quantiser transposes some weights, and then trips over their recorded shapes.
    del graph.graph.value_info[:]
    with without_logging(logging.WARNING), replacing(file) as partial:
        # Without the reduced range, the sums overflow on CPUs that lack VNNI.
        quantize_dynamic(graph, partial, ["MatMul"], per_channel=True, reduce_range=True)


def agreement(
    model: TrainedModel, file: Path, cases: Iterable[Tensor], variables: Tensor | None = None
) -> Agreement:
    """Between an ONNX file and the model, on each case's uint8 pixels and row of variables."""
    task, run = model.diagnostic_task, onnx_logits(file)
    count, same_class, largest_change = 0, 0, 0.0
    for count, pixels in enumerate(cases, 1):
        values = None if variables is None else variables[count - 1 : count]
        batch = CaseBatch(pixels, (len(pixels),), torch.empty(0), variables=values)
        (exact,) = diagnose(model, [batch])
        rough = replace(exact, logits=run(pixels, None if values is None else values[0]))
        results = (model.decision_rule.decide(task, Case("", (), ""), d) for d in (exact, rough))
        same_class += len({result.predicted for result in results}) == 1
        change = task.probabilities(rough.logits) - task.probabilities(exact.logits)
        largest_change = max(largest_change, change.abs().max().item())
    return Agreement(count, same_class, largest_change)
