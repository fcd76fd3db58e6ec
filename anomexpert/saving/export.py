"""A model as a folder to hand on: safetensors and JSON, with no case id and no path."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import safetensors.torch
import yaml
from safetensors import SafetensorError
from torch import Tensor

from anomexpert import upgrade
from anomexpert.errors import InputError, first_line, require
from anomexpert.files.folders import new_folder
from anomexpert.files.storage import read_json, write_bytes, write_json, write_text
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.saving.onnx import NotExportable, write_onnx

DESCRIPTION, WEIGHTS, ONNX = "model.json", "model.safetensors", "model.onnx"
PROTOTYPE_NAMES = "prototypes.yaml"
_DESCRIBED = ("class_path", "init_args", "trained_on_synthetic", "reading", "calibration")

logger = logging.getLogger(__name__)


def export(model: TrainedModel, folder: str | Path, onnx: bool = True) -> None:
    """Write a model into a new folder, for `load`. If that fails, nothing is left behind.

    Args:
        model: A trained model.
        folder: One that is empty or does not exist.
        onnx: Add `model.onnx`, or log why there can be none.
    """
    with new_folder(Path(folder)) as staging:
        write_export(model, staging, onnx)


def write_export(model: TrainedModel, folder: Path, onnx: bool, **about: Any) -> None:
    """`about` goes into `model.json`, for readers other than `load`."""
    if onnx:
        try:
            write_onnx(model, folder / ONNX)
        except NotExportable as reason:
            logger.warning(f"There is no ONNX file: {reason}. The rest of the export works.")
    tensors = dict(model.state_dict())
    saved = _without_tensors(model.description(), tensors)
    weights = safetensors.torch.save({n: t.cpu().contiguous().clone() for n, t in tensors.items()})
    write_bytes(folder / WEIGHTS, weights)
    if model.provenance.prototype_names:
        names = yaml.safe_dump(model.provenance.prototype_names, allow_unicode=True)
        write_text(folder / PROTOTYPE_NAMES, names)
    config = model.encoder.config
    saved |= about | {
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "classes": model.class_names,
        "preprocessing": {"image_size": config.image_size, "mean": config.mean, "std": config.std},
    }
    if config.feature_width:
        saved["preprocessing"] = {"feature_width": config.feature_width}
    if variables := model.clinical_variables:
        saved["variables"] = [{"name": v.name, "categories": v.categories} for v in variables]
    write_json(folder / DESCRIPTION, saved)


def _without_tensors(
    section: dict[str, Any], tensors: dict[str, Tensor], prefix: str = "/"
) -> dict[str, Any]:
    """A description as JSON can hold it. Its tensors go into `tensors`, as `/section/name`."""
    plain = {}
    for name, value in section.items():
        if isinstance(value, Tensor):
            tensors[f"{prefix}{name}"] = value
        elif isinstance(value, dict):
            plain[name] = _without_tensors(value, tensors, f"{prefix}{name}/")
        else:
            plain[name] = value
    return plain


def read_export(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The description and the weights, as a checkpoint would hold them."""
    saved = upgrade.description(read_json(folder / DESCRIPTION, upgrade.MODEL_FORMAT, _DESCRIBED))
    try:
        weights = (folder / WEIGHTS).read_bytes()
        tensors = upgrade.exported_tensors(safetensors.torch.load(weights))
    except (SafetensorError, OSError) as error:
        raise InputError(f"Cannot read {folder / WEIGHTS}: {first_line(error)}") from error
    require(
        saved.get("weights_sha256") in (None, hashlib.sha256(weights).hexdigest()),
        f"{folder / WEIGHTS} is damaged, or is of another model, and was not loaded. "
        "Copy or export it again.",
    )
    for key in [key for key in tensors if key.startswith("/")]:
        *sections, name = key.removeprefix("/").split("/")
        section = saved
        for step in sections:
            section = section[step]
        section[name] = tensors.pop(key)
    return saved, tensors
