"""One case's pixels to its logits, as ONNX with a dynamic number of images."""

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

from anomexpert.bags import Bags
from anomexpert.files.storage import write_bytes
from anomexpert.inference.diagnosing import evaluating
from anomexpert.inference.trained_model import TrainedModel

CHECKED_SIZES = (1, 5, 17)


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

    def forward(self, pixels: Tensor, variables: Tensor | None = None) -> tuple[Tensor, Tensor]:
        encoder = self.model.encoder
        given = pixels if encoder.feature_width else encoder.backbone_features(pixels.float())
        features = encoder(given)[None]
        mask = features.new_ones(features.shape[:2], dtype=torch.bool)
        values = None if variables is None else variables[None]
        diagnosis = self.model.aggregate_with_variables(_OneBag(features, mask), values)
        return diagnosis.logits[0], diagnosis.evidence[0]


def write_onnx(model: TrainedModel, file: Path) -> None:
    """uint8 `pixels` (images, 3, side, side) → `logits` (classes,), `evidence` (images, classes).

    A model of feature bags takes float32 `features` (instances, width) instead.
    One with clinical variables also takes float32 `variables` (variables,).
    The file is written only if ONNX Runtime agrees with PyTorch on it.
    """
    device = model.device
    try:
        with evaluating(model.cpu()):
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
    try:
        content = _serialised(network, inputs[1])
        results = torch.stack(list(starmap(onnx_logits(content), inputs)))
    # The exporter and the runtime share no base error.
    except Exception as error:
        raise NotExportable(f"{cannot} ({type(error).__name__})") from error
    expected = torch.stack([network(*given)[0] for given in inputs])
    if not torch.allclose(results, expected, rtol=1e-3, atol=1e-3):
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
    """From one case's uint8 pixels, and any variables, to its logits, through ONNX Runtime."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(pixels: Tensor, variables: Tensor | None = None) -> Tensor:
        given = pixels if pixels.ndim == 2 else pixels.expand(-1, 3, -1, -1)
        inputs = {session.get_inputs()[0].name: given.contiguous().numpy()}
        if variables is not None:
            inputs["variables"] = variables.numpy()
        return torch.from_numpy(session.run(["logits"], inputs)[0])

    return run


@contextmanager
def without_logging(level: int) -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(level, before))
    try:
        yield
    finally:
        logging.disable(before)


def _serialised(network: nn.Module, example: tuple[Tensor, ...]) -> bytes:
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
            output_names=["logits", "evidence"],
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
