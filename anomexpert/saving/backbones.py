"""A frozen backbone is the same in all checkpoints of a run or a study, so it is stored once.

Its file is named by a digest of its weights. A checkpoint holds that name, and finds the file in a
folder `frozen-backbones` beside it or above it, so the run or the study can be moved.
"""

import copy
import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from anomexpert.encoders import Encoder
from anomexpert.errors import InputError, require
from anomexpert.files.storage import write_bytes

FOLDER, KEY = "frozen-backbones", "frozen_backbones"
SMALLEST_BYTES = 2**23
"""A smaller backbone stays in its checkpoint, which then works by itself."""


def share_backbone_within(folder: Path, encoder: Encoder) -> None:
    """Let the checkpoints below this folder share the backbone, if there is room for it."""
    size = sum(tensor.nbytes for tensor in encoder.backbone.parameters())
    if not encoder.config.frozen or size < SMALLEST_BYTES or any(_stores_from(folder)):
        return
    (folder / FOLDER).mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    require(
        size < free,
        f"The backbone needs {size / 1e6:,.0f} MB, and {folder} has {free / 1e6:,.0f} MB free. "
        "Make room, or choose another --out.",
    )


def without_backbones(checkpoint: dict[str, Any], file: Path) -> dict[str, Any]:
    """The checkpoint as it is to be written to `file`, once its backbones have been stored."""
    store = next(_stores_from(file.parent), None)
    if store is None or "anomexpert" not in checkpoint:
        return checkpoint
    weights, names = copy.copy(checkpoint["state_dict"]), {}
    for prefix in _frozen_prefixes(checkpoint["anomexpert"]):
        backbone = {
            name.removeprefix(prefix): value
            for name, value in weights.items()
            if name.startswith(prefix) and isinstance(value, Tensor)  # Not a layer's extra state.
        }
        if sum(tensor.nbytes for tensor in backbone.values()) >= SMALLEST_BYTES:
            names[prefix] = _stored(backbone, store)
            for name in backbone:
                del weights[prefix + name]
    return checkpoint | {"state_dict": weights, KEY: names} if names else checkpoint


def restore_backbones(checkpoint: dict[str, Any], file: Path) -> None:
    """Put into a checkpoint, as read from `file`, the weights that were stored apart."""
    for prefix, name in checkpoint.pop(KEY, {}).items():
        require(re.fullmatch("[0-9a-f]{32}", str(name)), f"{file} is damaged, and was not loaded.")
        stores = (file.parent, *_stores_from(file.resolve().parent))
        places = (store / f"{name}.safetensors" for store in stores)
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise InputError(
                f"{file} lacks its frozen backbone, {FOLDER}/{name}.safetensors, which its run or "
                "its study keeps. Put a copy of that file beside the checkpoint. To hand a "
                "model on as a whole, use `anomexpert export`."
            )
        checkpoint["state_dict"].update({prefix + n: t for n, t in _read(found).items()})


def _frozen_prefixes(described: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    if "members" not in described and described["init_args"]["encoder"]["frozen"]:
        yield f"{prefix}encoder.backbone."
    for number, member in enumerate(described.get("members", ())):
        yield from _frozen_prefixes(member, f"{prefix}members.{number}.")


def _stores_from(folder: Path) -> Iterator[Path]:
    """The nearest comes first."""
    above = (folder.resolve(), *folder.resolve().parents)
    return (place / FOLDER for place in above if (place / FOLDER).is_dir())


def _stored(backbone: Mapping[str, Tensor], store: Path) -> str:
    plain = {name: tensor.cpu().contiguous() for name, tensor in backbone.items()}
    file = store / f"{_digest(plain)}.safetensors"
    if not file.exists():
        # safetensors refuses weights that share their memory, as tied layers do.
        write_bytes(file, safetensors.torch.save({n: t.clone() for n, t in plain.items()}))
    return file.stem


def _read(file: Path) -> dict[str, Tensor]:
    damaged = f"{file} is damaged, and was not loaded. Restore it from a copy, or train again."
    try:
        weights = safetensors.torch.load_file(file)
    except SafetensorError as error:
        raise InputError(damaged) from error
    require(_digest(weights) == file.stem, damaged)
    return weights


def _digest(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(repr((name, weights[name].shape, weights[name].dtype)).encode())
        digest.update(weights[name].numpy().data)
    return digest.hexdigest()[:32]
