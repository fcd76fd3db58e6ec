"""One case's pixels to its logits and its decision, as ONNX with a dynamic number of images."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from anomexpert.bags import Bags, case_novelty
from anomexpert.encoders.bfloat16 import without_bfloat16
from anomexpert.files.storage import write_bytes
from anomexpert.inference.diagnosing import evaluating
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR

CHECKED_SIZES = (1, 5, 17)
REFERRALS = ("", UNCERTAIN, UNFAMILIAR, NOVEL)
"""What the output `refer` stands for."""


class NotExportable(Exception):
    """Why there is no ONNX file."""


class _OneBag(Bags):
    """A bag without padding needs no masking, whose data-dependent shapes ONNX cannot follow."""

    def real(self, values: Tensor) -> Tensor:
        return values[0]

    def pad(self, values: Tensor) -> Tensor:
        return values[None]

    def with_flat(self, features: Tensor) -> Bags:
        return _OneBag(features[None], self.mask)

    def fill(self, values: Tensor, padding: float) -> Tensor:
        return values


class _OneCase(nn.Module):
    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor, variables: Tensor | None = None) -> dict[str, Tensor]:
        """The file's outputs, by name."""
        encoder = self.model.encoder
        given = pixels if encoder.feature_width else encoder.backbone_features(pixels.float())
        features = encoder(given)[None]
        mask = features.new_ones(features.shape[:2], dtype=torch.bool)
        values = None if variables is None else variables[None]
        diagnosis = self.model.aggregate_with_variables(_OneBag(features, mask), values)
        unit = self.model.diagnostic_task.logit_unit if self.model.evidence_is_signed else 1.0
        outputs = {"logits": diagnosis.logits[0], "evidence": unit * diagnosis.evidence[0]}
        if (maps := encoder.heat_maps(given)) is not None:
            outputs["heat_maps"] = maps
        if (maps := encoder.novelty_maps(given)) is not None:
            novelty = case_novelty(maps, encoder.plane_gaps(given))
            outputs |= {"novelty_maps": maps, "novelty": novelty}
        return outputs | self._decision(diagnosis.logits, given, outputs.get("novelty"))

    def _decision(
        self, logits: Tensor, features: Tensor, novelty: Tensor | None
    ) -> dict[str, Tensor]:
        task, rule = self.model.diagnostic_task, self.model.decision_rule
        if rule.calibration is None:
            return (
                {} if task.has_classes else {"predicted": task.probabilities(logits)[0, 0].double()}
            )
        # In float64, as in `predict`: a threshold can lie nearer to 1 than float32 can tell.
        found = rule.apply(task, logits.double())
        is_unfamiliar = rule.calibration.is_unfamiliar(features)
        refer = found.is_uncertain[0].long()
        if novelty is not None and rule.novelty_limit.threshold is not None:
            refer = torch.where(
                rule.novelty_limit.refers(task, found.predicted, novelty)[0], 3, refer
            )
        answer = {"calibrated": found.calibrated[0], "predicted": found.predicted[0].long()}
        if (half_width := rule.prediction_interval.half_width) is not None:
            value = found.predicted[0]
            answer = {"predicted": value, "low": value - half_width, "high": value + half_width}
        return answer | {"refer": torch.where(is_unfamiliar, 2, refer)}


def write_onnx(model: TrainedModel, file: Path) -> None:
    """uint8 `pixels` (images, 3, side, side) → `logits` (classes,), `evidence` (images, classes).

    A calibrated model also gives `calibrated` (classes,), `predicted` as its task's target, and
    `refer` as an index into `REFERRALS`. A model of a number gives `predicted`, `low` and `high`
    in the label's unit, and no `calibrated`.
    One with a learned read-out gives `heat_maps` (images, rows, columns).
    One that remembers normal patches gives `novelty_maps` of that shape, and `novelty`.
    A model of feature bags takes float32 `features` (instances, width) instead.
    One with clinical variables also takes float32 `variables` (variables,).
    The file computes in float32, and is written only if ONNX Runtime agrees with PyTorch in that.
    """
    device = model.device
    try:
        with evaluating(model.cpu()), without_bfloat16():
            write_bytes(file, _checked_onnx(model))
    finally:
        model.to(device)


def _checked_onnx(model: TrainedModel) -> bytes:
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise NotExportable("it needs anomexpert's [onnx] extra")
    network, side = _OneCase(model).eval(), model.encoder.config.image_size
    random = np.random.default_rng(0)
    shapes = [(size, 3, side, side) for size in CHECKED_SIZES]
    cases = [torch.from_numpy(random.integers(256, size=s, dtype=np.uint8)) for s in shapes]
    if width := model.encoder.feature_width:
        cases = [torch.from_numpy(random.random((n, width), np.float32)) for n in CHECKED_SIZES]
    inputs = [(case, *_made_up_variables(model, turn)) for turn, case in enumerate(cases)]
    cannot = f"{type(model).__name__} cannot be exported with a dynamic number of images"
    expected = [network(*given) for given in inputs]
    try:
        content = _serialised(network, inputs[1], list(expected[0]))
        results = list(starmap(onnx_outputs(content), inputs))
    # The exporter and the runtime share no base error.
    except Exception as error:
        raise NotExportable(f"{cannot} ({type(error).__name__})") from error
    # Patches are rounded to half precision, where two runtimes can round a value differently. The
    # difference between two like images magnifies that.
    within = 1e-2 if model.encoder.patch_shape else 1e-3
    for found, wanted in zip(results, expected, strict=True):
        # The decision is checked on the runtime's own logits, since these may lie at a threshold.
        task = model.diagnostic_task
        decided = model.decision_rule.apply(task, found["logits"][None].double())
        is_same = torch.allclose(found["logits"], wanted["logits"], rtol=within, atol=within)
        if "predicted" in found:
            predicted, tolerance = decided.predicted[0].double(), 1e-4 * task.logit_unit
            is_same &= torch.allclose(found["predicted"].double(), predicted, atol=tolerance)
        if "calibrated" in found:
            is_same &= torch.allclose(found["calibrated"], decided.calibrated[0], atol=1e-6)
        if not is_same:
            raise NotExportable(f"{cannot} (its results would differ)")
    return content


def _made_up_variables(model: TrainedModel, turn: int) -> list[Tensor]:
    """No input, or one in which all are missing at turn 0, and differ in later turns."""
    values = [
        variable.mean + turn * variable.std if variable.categories is None else turn - 1.0
        for variable in model.clinical_variables
    ]
    return [torch.tensor(values) * (1 if turn else torch.nan)] if values else []


def onnx_logits(model: Path | bytes) -> Callable[..., Tensor]:
    run = onnx_outputs(model)
    return lambda *inputs: run(*inputs)["logits"]


def onnx_outputs(model: Path | bytes) -> Callable[..., dict[str, Tensor]]:
    """From one case's uint8 pixels, and any variables, to all outputs, through ONNX Runtime."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(pixels: Tensor, variables: Tensor | None = None) -> dict[str, Tensor]:
        given = pixels if pixels.ndim == 2 else pixels.expand(-1, 3, -1, -1)
        inputs = {session.get_inputs()[0].name: given.contiguous().numpy()}
        if variables is not None:
            inputs["variables"] = variables.numpy()
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, map(torch.from_numpy, session.run(names, inputs)), strict=True))

    return run


@contextmanager
def without_logging(level: int) -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(level, before))
    try:
        yield
    finally:
        logging.disable(before)


def _serialised(network: nn.Module, example: tuple[Tensor, ...], outputs: list[str]) -> bytes:
    names = ["features" if example[0].ndim == 2 else "pixels", "variables"]
    # On a failure the exporter prints whole graphs, and on success it warns of its own internals.
    with (
        without_logging(logging.ERROR),
        warnings.catch_warnings(action="ignore"),
        redirect_stderr(io.StringIO()),
    ):
        program = torch.onnx.export(
            network,
            example,
            input_names=names[: len(example)],
            output_names=outputs,
            dynamic_shapes=({0: torch.export.Dim("images", min=1)}, None)[: len(example)],
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    _strip_notes(proto)
    return bytes(proto.SerializeToString())


def _strip_notes(message: Any) -> None:
    """The exporter notes a stack trace on every node, with the paths of this machine."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for child in value if field.is_repeated else [value]:
                _strip_notes(child)
