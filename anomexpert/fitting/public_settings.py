"""The config of a W&B run: every setting that is in effect, except paths and data."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lightning import Trainer

from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.presets.layers import Settings, listed, short_name
from anomexpert.recipe.parsing import parameters_of

# These hold the user's labels, columns, sites or patients, or say where files lie.
_PRIVATE = (
    *("data.source", "data.sheet.", "data.select.where", "data.split.hold_out", "positive"),
    *("data.target.", "data.clinical.", "model.descriptions", "model.text_embeddings"),
    *("model.encoder.architecture", "trainer.logger", "wandb."),
)
_PUBLIC_AMONG_THEM = ("data.target.kind", "data.clinical.use")
_PATH_NAMES = ("path", "dir", "file", "filename", "folder")
_HUB_NAMES = ("model.encoder.name", "model.text_encoder")
_SHORT_NAMES = {"model": "method", "seed_everything": "seed", "trainer.max_epochs": "epochs"}


def public_settings(settings: Settings, trainer: Trainer) -> dict[str, Any]:
    """W&B reads a dot as nesting, so `model.encoder.frozen` becomes `encoder_frozen`."""
    flat = dict(_flat(settings))
    flat |= {"trainer.precision": trainer.precision, "trainer.devices": trainer.num_devices}
    flat["trainer.accelerator"] = trainer.strategy.root_device.type
    without_effect = _without_effect(flat)
    if flat.get("model.optimizer"):
        flat.pop("model.lr", None)
    flat["model.optimizer"] = flat.get("model.optimizer") or "Adam"
    flat["model.lr_scheduler"] = flat.get("model.lr_scheduler") or "CosineAnnealingLR"
    public = {}
    for name, value in flat.items():
        if name in _HUB_NAMES and Path(value.removeprefix("local-dir:")).is_absolute():
            value = Path(value).name
        if not (name.startswith(without_effect) or _is_private(name, value)):
            public[_SHORT_NAMES.get(name, name.removeprefix("model.").replace(".", "_"))] = value
    return public


def _flat(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """A class gives its short name, and its arguments under that setting's name."""
    if isinstance(value, dict) and "class_path" in value:
        yield name, short_name(value["class_path"])
        yield from _flat(value.get("init_args") or {}, name)
    elif isinstance(value, dict):
        for key, entry in value.items():
            yield from _flat(entry, f"{name}.{key}".removeprefix("."))
    elif any(isinstance(entry, dict) for entry in listed(value)):
        classes = [entry for entry in value if isinstance(entry, dict) and "class_path" in entry]
        yield name, [short_name(entry["class_path"]) for entry in classes]
        for entry in classes:
            arguments = entry.get("init_args") or {}
            yield from _flat(arguments, f"{name}.{short_name(entry['class_path'])}")
    else:
        yield name, value


def _without_effect(flat: Settings) -> tuple[str, ...]:
    """The beginnings of the names of the settings that other settings switch off."""
    is_frozen, has_bags = flat["model.encoder.frozen"], flat["model.encoder.feature_width"]
    switched_off = {
        "model.weight_decay": flat.get("model.optimizer"),
        "model.min_lr": flat.get("model.lr_scheduler"),
        "model.backbone_lr": is_frozen,
        "model.encoder.name": has_bags or flat["model.encoder.network"],
        "model.encoder.weights": has_bags or flat["model.encoder.network"],
        "model.encoder.image_size": has_bags,
        "model.encoder.neck_": not (is_frozen or flat["model.encoder.keep_neck"]),
        "model.encoder.plane_width": "model.encoder.readout.regions" not in flat,
        "data.augmentation.": not flat["data.augment"],
        "data.phantom_": flat["data.source"] != "phantom",
        "frozen_start.lr": not flat["frozen_start.epochs"],
        "frozen_start.batch_size": not flat["frozen_start.epochs"],
    }
    return tuple(name for name, is_off in switched_off.items() if is_off)


def _is_private(name: str, value: Any) -> bool:
    if name.startswith("data.") and name.split(".")[1] not in parameters_of(CaseBagDataModule):
        return True  # An argument of a user's own data module may name patients or sites.
    if name.startswith(_PRIVATE) and name not in _PUBLIC_AMONG_THEM:
        # A number or a switch tells nothing. Deeper lie the user's own keys.
        is_of_a_section = name.startswith("data.") and name.count(".") == 2
        return not (is_of_a_section and isinstance(value, int | float))
    texts = [entry for entry in listed(value) if isinstance(entry, str)]
    if name in _HUB_NAMES or name.endswith(".monitor"):  # Their slashes divide no folders.
        return False
    return name.endswith(_PATH_NAMES) or any(map(_looks_like_a_path, texts))


def _looks_like_a_path(text: str) -> bool:
    # Unlike `Path.is_file`, this does not raise for a sentence that is too long for a file's name.
    return "/" in text or "\\" in text or os.path.isfile(text)  # noqa: PTH113
