"""Whether training may start from the checkpoint that `--ckpt_path` names."""

from pathlib import Path

import torch
from lightning import Trainer

from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.fingerprints import fingerprints
from anomexpert.data.images.cache import images_of
from anomexpert.errors import require, some
from anomexpert.module import CaseClassifier
from anomexpert.presets.layers import flattened
from anomexpert.saving.checkpoints import read_checkpoint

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
    _require_no_leak(file, saved["seen_images"], data)


def _require_no_leak(file: Path, seen: torch.Tensor | None, data: CaseBagDataModule) -> None:
    """The checkpoint must be of these very splits, or of other images than the held-out ones."""
    require(seen is not None, f"{file} does not list its training images, so it could leak.")
    assert seen is not None

    def is_seen(split: str) -> torch.Tensor:
        return torch.isin(fingerprints(data.cache.keys(images_of(data.cases_in(split)))), seen)

    is_of_these_splits = torch.isin(fingerprints(data.development_keys()), seen).all()
    leaks = is_seen("test").any() or (is_seen("val").any() and not is_of_these_splits)
    require(
        data.allow_leaks or not leaks,
        f"{file} has learned from images that this run holds out, so the scores would be too good. "
        "Use the splits of its own run, or other cases.",
    )
