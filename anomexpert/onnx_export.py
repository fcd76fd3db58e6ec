"""One case's pixels to its logits, as ONNX with a dynamic number of images."""

import contextlib
import io
import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from anomexpert.bags import Bags
from anomexpert.module import CaseClassifier
from anomexpert.storage import replacing

CHECKED_SIZES = (1, 5, 17)


class NotExportable(Exception):
    """Why there is no ONNX file."""


class _OneBag(Bags):
    """A bag without padding needs no masking, whose data-dependent shapes ONNX cannot follow."""

    def flat(self) -> Tensor:
        return self.features[0]

    def pad(self, values: Tensor) -> Tensor:
        return values[None]

    def fill(self, values: Tensor, padding: float) -> Tensor:
        return values


class _OneCase(nn.Module):
    def __init__(self, model: CaseClassifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.model.encoder(pixels.float())[None]
        mask = features.new_ones(features.shape[:2], dtype=torch.bool)
        diagnosis = self.model.aggregate(_OneBag(features, mask))
        return diagnosis.logits[0], diagnosis.evidence[0]


def write_onnx(model: CaseClassifier, file: Path) -> None:
    """uint8 `pixels` (images, 3, side, side) → `logits` (classes,), `evidence` (images, classes).

    The file is written only if ONNX Runtime agrees with PyTorch on it.
    """
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise NotExportable("it needs anomexpert's [onnx] extra")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    network, side = _OneCase(model.cpu()).eval(), model.encoder.config.image_size
    random = np.random.default_rng(0)
    cases = [random.integers(256, size=(n, 3, side, side), dtype=np.uint8) for n in CHECKED_SIZES]
    cannot = f"{type(model).__name__} cannot be exported with a dynamic number of images"
    try:
        content = _serialised(network, torch.from_numpy(cases[1]))
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        results = [session.run(["logits"], {"pixels": pixels})[0] for pixels in cases]
    # The exporter and the runtime share no base error.
    except Exception as error:
        raise NotExportable(f"{cannot} ({type(error).__name__})") from error
    with torch.no_grad():
        expected = [network(torch.from_numpy(pixels))[0].numpy() for pixels in cases]
    if not np.allclose(results, expected, rtol=1e-3, atol=1e-3):
        raise NotExportable(f"{cannot} (its results would differ)")
    with replacing(file) as partial:
        partial.write_bytes(content)


def _serialised(network: nn.Module, example: Tensor) -> bytes:
    # On a failure the exporter prints whole graphs, and on success it warns of its own internals.
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                network,
                (example,),
                input_names=["pixels"],
                output_names=["logits", "evidence"],
                dynamic_shapes=({0: torch.export.Dim("images", min=1)},),
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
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
