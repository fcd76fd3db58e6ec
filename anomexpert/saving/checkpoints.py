"""Checkpoint files: written whole, checked for damage, and read without running foreign code."""

import io
import math
import zipfile
from pathlib import Path
from typing import Any

import lightning
import torch

from anomexpert import upgrade
from anomexpert.errors import InputError, require, some
from anomexpert.files.storage import require_format, write_bytes
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.saving.backbones import restore_backbones, without_backbones

_DATA_ARGUMENTS = lightning.LightningDataModule.CHECKPOINT_HYPER_PARAMS_KEY


def save(model: TrainedModel, file: str | Path) -> None:
    """Write a model, with its calibration, as a checkpoint for `load` or a Trainer's ckpt_path."""
    _write(_checkpoint_of(model), Path(file))


def save_in_run(model: TrainedModel, file: Path) -> None:
    """`save`, with a frozen backbone stored once for the whole run or study."""
    write_checkpoint(_checkpoint_of(model), file)


def _checkpoint_of(model: TrainedModel) -> dict[str, Any]:
    checkpoint = {
        "state_dict": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
        "pytorch-lightning_version": lightning.__version__,
    }
    describe(model, checkpoint)
    return checkpoint


def describe(model: TrainedModel, checkpoint: dict[str, Any]) -> None:
    checkpoint["anomexpert"] = model.description()
    # Lightning's own copy of the arguments could name a local file.
    saved = checkpoint["anomexpert"]
    # By this key, a LightningCLI that is given a `--ckpt_path` knows which subclass to build.
    checkpoint["hyper_parameters"] = saved["init_args"] | {"_class_path": saved["class_path"]}


def restore_for_trainer(model: TrainedModel, checkpoint: dict[str, Any]) -> None:
    """For a Trainer's `ckpt_path`, of which Lightning restores the weights and no more."""
    saved, file = checkpoint.get("anomexpert"), model.trainer.ckpt_path
    if saved is None:
        return
    if file is not None and Path(file).is_file():
        require_undamaged(Path(file))
        restore_backbones(checkpoint, Path(file))
    classes = saved["init_args"]["class_names"]
    require(
        classes == model.class_names,
        f"{file} has the classes {some(classes)}, and the model {some(model.class_names)}.",
    )
    if model.trainer.state.fn != "fit":
        model.restore(checkpoint["state_dict"], upgrade.description(saved))


def stretch_cosine_decay(checkpoint: dict[str, Any], epochs: int) -> None:
    """Resume on the curve of a run of this length. On the saved one the rate would climb again."""
    for schedule in checkpoint.get("lr_schedulers", ()):
        if schedule.get("T_max", epochs) != epochs:
            schedule["T_max"], lowest = epochs, schedule["eta_min"]
            share = (1 + math.cos(math.pi * schedule["last_epoch"] / epochs)) / 2
            for group in checkpoint["optimizer_states"][0]["param_groups"]:
                group["lr"] = lowest + share * (group["initial_lr"] - lowest)


def write_checkpoint(checkpoint: dict[str, Any], file: Path) -> None:
    """Into a run's folder, which keeps a frozen backbone apart."""
    # What a data module's `save_hyperparameters()` adds has paths, and is not of plain values.
    plain = {name: value for name, value in checkpoint.items() if name != _DATA_ARGUMENTS}
    _write(without_backbones(plain, file), file)


def _write(checkpoint: dict[str, Any], file: Path) -> None:
    # Writing to a file itself, torch reports a full disk as "unexpected pos".
    content = io.BytesIO()
    torch.save(checkpoint, content)
    write_bytes(file, content.getbuffer())


def read_checkpoint(file: Path) -> dict[str, Any]:
    require(file.is_file(), f"There is no checkpoint at {file}. Give the folder of a trained run.")
    require_undamaged(file)
    try:
        checkpoint: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
    # A foreign archive can fail in the zip reader, the unpickler or anywhere between.
    except Exception as error:
        raise InputError(
            f"{file} is damaged, or holds more than weights and plain values, and was not loaded "
            f"({type(error).__name__})."
        ) from error
    require(
        isinstance(checkpoint, dict) and "anomexpert" in checkpoint,
        f"{file} is not an AnomExpert checkpoint.",
    )
    require_format(checkpoint["anomexpert"], upgrade.MODEL_FORMAT, file)
    restore_backbones(checkpoint, file)
    return checkpoint | {"anomexpert": upgrade.description(checkpoint["anomexpert"])}


def require_undamaged(file: Path) -> None:
    """A checkpoint is a zip archive, whose checksums torch writes but does not check."""
    damaged = f"{file} is damaged, and was not loaded. Restore it from a copy, or train again."
    with file.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                # torch can be told to leave the checksums out.
                has_checksums = any(entry.CRC for entry in archive.infolist())
                failed = has_checksums and archive.testzip()
        # Damaged headers raise errors of many kinds.
        except Exception as error:
            raise InputError(damaged) from error
    require(not failed, damaged)
