"""Whether training may start from the checkpoint that `--ckpt_path` names."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from pydantic import TypeAdapter
from torch import Tensor

from anomexpert.data.cases import Case
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.fingerprints import fingerprints
from anomexpert.data.images.cache import images_of
from anomexpert.errors import require, some
from anomexpert.inference.leaks import seen_images, seen_patients
from anomexpert.inference.trained_model import Provenance
from anomexpert.module import CaseClassifier
from anomexpert.presets.layers import flattened
from anomexpert.saving.checkpoints import read_checkpoint

_VALIDATION = "validation_images"
_OF_THE_OPTIMISER = ("lr", "min_lr", "weight_decay", "backbone_lr")
# These change how a model trains, and not what its weights mean.
_OF_TRAINING = (
    *(*_OF_THE_OPTIMISER, "optimizer", "lr_scheduler", "criterion", "class_weighted"),
    *("encoder.frozen", "encoder.train_from", "encoder.keep_neck", "encoder.freeze_batch_norm"),
    *("encoder.neck_dropout", "encoder.chunk_size"),
)


def check_checkpoint(
    file: Path, model: CaseClassifier, data: CaseBagDataModule, trainer: Trainer
) -> None:
    """One with an optimiser's state continues its training. Another gives only the weights."""
    require(not file.is_dir(), f"{file} is a folder. Give its best.ckpt or its last.ckpt.")
    checkpoint = read_checkpoint(file)
    saved, ours = checkpoint["anomexpert"], model.architecture()
    require(
        saved["class_path"] == ours["class_path"],
        f"{file} holds a {saved['class_path']}, and the recipe has a {ours['class_path']}.",
    )
    continues = "optimizer_states" in checkpoint
    before, now = flattened(saved["init_args"]), flattened(ours["init_args"])
    changed = [name for name in before.keys() & now.keys() if before[name] != now[name]]
    changed = sorted(name for name in changed if continues or name not in _OF_TRAINING)
    require(
        not changed,
        f"{file} was trained with another {some(changed)}. Give its run's config.yaml as --config. "
        "For a new learning rate, start from a best.ckpt, which holds the weights alone.",
    )
    require(
        checkpoint["state_dict"].keys() >= dict(model.named_parameters()).keys()
        and (model.encoder.neck or not any(".neck." in n for n in checkpoint["state_dict"])),
        f"{file} and the recipe differ in their neck. Set --model.encoder.keep_neck to match.",
    )
    require(
        not continues or not 0 <= (trainer.max_epochs or 0) <= checkpoint["epoch"] + 1,
        f"{file} has had {checkpoint.get('epoch', 0) + 1} epochs. Raise --trainer.max_epochs.",
    )
    if not data.allow_leaks:
        trained = copy.copy(model)
        trained.provenance = TypeAdapter(Provenance).validate_python(saved)
        _require_no_leak(file, trained, checkpoint.get(_VALIDATION), data)


def note_validation(checkpoint: dict[str, Any], data: CaseBagDataModule) -> None:
    """A model has seen its validation cases too, but they alone may validate it again."""
    checkpoint[_VALIDATION] = _images_of(data.cases_in("val"), data)


def _require_no_leak(
    file: Path, trained: CaseClassifier, validated: Tensor | None, data: CaseBagDataModule
) -> None:
    """The checkpoint must be of these very splits, or of other patients than the held-out ones."""
    seen = trained.provenance.seen_images
    require(seen is not None, f"{file} does not list its training images, so it could leak.")
    assert seen is not None
    if validated is None:
        # A checkpoint of `save` or of an earlier release lists training and validation together.
        is_of_these_cases = torch.isin(_images_of(data.development_cases(), data), seen).all()
        validated = seen if is_of_these_cases else seen[:0]
    held_out = data.cases_in("test") + [
        case
        for case in data.cases_in("val")
        if not torch.isin(_images_of([case], data), validated).all()
    ]
    leaks = bool(held_out) and (
        any(seen_images(trained, held_out, data.cache))
        or any(seen_patients(trained, held_out) or ())
    )
    require(
        not leaks,
        f"{file} has learned from images or patients that this run holds out, so the scores would "
        "be too good. Use the splits of its own run, or other cases.",
    )


def _images_of(cases: Sequence[Case], data: CaseBagDataModule) -> Tensor:
    return fingerprints(data.cache.keys(images_of(cases)))
