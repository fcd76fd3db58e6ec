"""A model as a folder to hand on: safetensors and JSON, with no case id and no path."""

from pathlib import Path
from typing import Any

import yaml
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from anomexpert.errors import InputError, first_line
from anomexpert.files.storage import read_json, replacing, write_json, write_text
from anomexpert.module import CaseClassifier

EXPORT_FORMAT = 1
DESCRIPTION, WEIGHTS, PROTOTYPE_NAMES = "model.json", "model.safetensors", "prototypes.yaml"
_CALIBRATION = "calibration/"


def write_export(model: CaseClassifier, folder: Path) -> None:
    saved = model.description()
    tensors = dict(model.state_dict())
    for name, value in list((saved["calibration"] or {}).items()):
        if isinstance(value, Tensor):
            tensors[_CALIBRATION + name] = saved["calibration"].pop(name)
    with replacing(folder / WEIGHTS) as partial:
        save_file({name: t.cpu().contiguous().clone() for name, t in tensors.items()}, partial)
    if model.prototype_names:
        names = yaml.safe_dump(model.prototype_names, allow_unicode=True)
        write_text(folder / PROTOTYPE_NAMES, names)
    config = model.encoder.config
    preprocessing = {"image_size": config.image_size, "mean": config.mean, "std": config.std}
    for_readers = {"classes": model.class_names, "preprocessing": preprocessing}
    write_json(folder / DESCRIPTION, saved | {"format_version": EXPORT_FORMAT} | for_readers)


def read_export(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The description and the weights, as a checkpoint would hold them."""
    saved = read_json(folder / DESCRIPTION, EXPORT_FORMAT)
    try:
        tensors = load_file(folder / WEIGHTS)
    except (SafetensorError, OSError) as error:
        raise InputError(f"Cannot read {folder / WEIGHTS}: {first_line(error)}") from error
    for name in [name for name in tensors if name.startswith(_CALIBRATION)]:
        saved["calibration"][name.removeprefix(_CALIBRATION)] = tensors.pop(name)
    return saved, tensors
