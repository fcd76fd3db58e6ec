"""An ONNX export whose matrix products are in 8-bit integers, and how well it agrees."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from anomexpert.bags import CaseBatch
from anomexpert.data.cases import Case
from anomexpert.encoders import Encoder
from anomexpert.files.storage import replacing
from anomexpert.inference.diagnosing import diagnose
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.saving.onnx import REFERRALS, onnx_outputs, without_logging

MOST_DIFFERING_SHARE = 0.05
SAME_ESTIMATE = 0.1
"""In standard deviations of the training labels."""


@dataclass(frozen=True)
class Agreement:
    cases: int
    same_class: int
    same_referral: int
    largest_change: float
    """Of any probability, or of the estimate of a number."""
    has_classes: bool = True
    """If not, `same_class` counts the estimates that differ by under `SAME_ESTIMATE`."""

    @property
    def is_close(self) -> bool:
        """One case may always differ, since one may lie right at a threshold."""
        differing = self.cases - min(self.same_class, self.same_referral)
        return differing <= max(1, MOST_DIFFERING_SHARE * self.cases)

    def __str__(self) -> str:
        if not self.has_classes:
            return (
                f"estimates within {self.largest_change:.3g}, and the same referral in "
                f"{self.same_referral} of {self.cases} cases"
            )
        return (
            f"the same class in {self.same_class} of {self.cases} cases, the same referral in "
            f"{self.same_referral}, and probabilities within {self.largest_change:.3f}"
        )


def write_int8(model: TrainedModel, float_file: Path, file: Path) -> None:
    """Only the backbone's linear layers are rounded. That speeds up a transformer, not a ResNet.

    The head and the distances behind a referral cost little, and rounding would distort them.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(float_file)
    # The quantiser transposes some weights, and then trips over their recorded shapes.
    del graph.graph.value_info[:]
    with without_logging(logging.WARNING), replacing(file) as partial:
        quantize_dynamic(
            graph,
            partial,
            ["MatMul"],
            per_channel=True,
            # Without the reduced range, the sums overflow on CPUs that lack VNNI.
            reduce_range=True,
            # To the quantiser, an empty list would mean all nodes.
            nodes_to_quantize=_backbone_products(model, graph.graph) or ["none"],
        )


def _backbone_products(model: TrainedModel, graph: Any) -> list[str]:
    """The names of those nodes. The exporter renames weights, so they are known by their values."""
    from onnx.numpy_helper import to_array

    backbones = [part.backbone for part in model.modules() if isinstance(part, Encoder)]
    layers = [m for backbone in backbones for m in backbone.modules() if isinstance(m, nn.Linear)]
    known = {hash(layer.weight.detach().cpu().T.numpy().tobytes()) for layer in layers}
    weights = {
        stored.name for stored in graph.initializer if hash(to_array(stored).tobytes()) in known
    }
    return [
        node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights
    ]


def agreement(
    model: TrainedModel, file: Path, cases: Iterable[Tensor], variables: Tensor | None = None
) -> Agreement:
    """Between an ONNX file and the model, on each case's uint8 pixels and row of variables."""
    task, rule, run = model.diagnostic_task, model.decision_rule, onnx_outputs(file)
    count, same_class, same_referral, largest_change = 0, 0, 0, 0.0
    for count, pixels in enumerate(cases, 1):
        values = None if variables is None else variables[count - 1 : count]
        batch = CaseBatch(pixels, (len(pixels),), torch.empty(0), variables=values)
        (diagnosis,) = diagnose(model, [batch])
        exact = rule.decide(task, Case("", (), ""), diagnosis)
        rough = run(pixels, None if values is None else values[0])
        (label,) = task.labels(rule.apply(task, rough["logits"][None]).predicted)
        if exact.estimate:
            same_class += abs(float(label) - exact.estimate.value) < SAME_ESTIMATE * task.logit_unit
        else:
            same_class += label == exact.predicted
        # The file of a model without a calibration refers no case.
        same_referral += "refer" not in rough or REFERRALS[int(rough["refer"])] == exact.refer
        change = task.probabilities(rough["logits"]) - task.probabilities(diagnosis.logits)
        largest_change = max(largest_change, change.abs().max().item())
    return Agreement(count, same_class, same_referral, largest_change, task.has_classes)
