"""An ONNX export whose matrix products are in 8-bit integers, and how well it agrees."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from anomexpert.bags import CaseBatch
from anomexpert.files.storage import replacing
from anomexpert.inference.diagnoser import Diagnoser
from anomexpert.inference.predictions import diagnose
from anomexpert.saving.onnx import onnx_logits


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
    logging.disable(logging.WARNING)
    try:
        with replacing(file) as partial:
            # Without the reduced range, the sums overflow on CPUs that lack VNNI.
            quantize_dynamic(graph, partial, ["MatMul"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)


def agreement(
    model: Diagnoser, file: Path, cases: Iterable[Tensor], variables: Tensor | None = None
) -> Agreement:
    """Between an ONNX file and the model, on each case's uint8 pixels and row of variables."""
    probabilities = model.diagnostic_task.probabilities
    run, logits = onnx_logits(file), []
    for index, pixels in enumerate(cases):
        own = None if variables is None else variables[index]
        batch = CaseBatch(pixels, (len(pixels),), torch.empty(0))
        (expected,) = diagnose(model, [batch.with_variables(None if own is None else own[None])])
        logits.append((run(pixels, own), expected.logits))
    pairs = [(probabilities(found), probabilities(expected)) for found, expected in logits]
    return Agreement(
        len(pairs),
        sum(_label(model, found) == _label(model, expected) for found, expected in logits),
        max((found - expected).abs().max().item() for found, expected in pairs),
    )


def _label(model: Diagnoser, logits: Tensor) -> str:
    task, calibration = model.diagnostic_task, model.calibration
    if calibration is None:
        return task.decide(task.probabilities(logits))[0]
    calibrated = task.probabilities(logits / logits.new_tensor(calibration.temperature))
    return task.decide(calibrated, calibration.thresholds)[0]
