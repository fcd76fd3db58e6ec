"""Diagnose a whole ultrasound exam from case-level labels.

The names in `__all__` are the public API. They load on first use, since torch takes seconds.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

if TYPE_CHECKING:
    from anomexpert.bags import Bags, CaseBatch, Diagnosis
    from anomexpert.data.augment import Augmentation
    from anomexpert.data.clinical import ClinicalFormat
    from anomexpert.data.datamodule import CaseBagDataModule
    from anomexpert.data.images.readers import ImageReading
    from anomexpert.data.selection import CohortRules
    from anomexpert.data.sources.sheets import SheetFormat
    from anomexpert.data.splits import SplitPlan
    from anomexpert.encoders import EncoderConfig, Readout
    from anomexpert.errors import InputError
    from anomexpert.inference.predictions import Prediction
    from anomexpert.model import AnomExpert, AnomExpertPlus
    from anomexpert.module import CaseClassifier, load
    from anomexpert.saving.checkpoints import save
    from anomexpert.saving.export import export
    from anomexpert.tasks import TargetFormat

__all__ = [
    "AnomExpert",
    "AnomExpertPlus",
    "Augmentation",
    "Bags",
    "CaseBagDataModule",
    "CaseBatch",
    "CaseClassifier",
    "ClinicalFormat",
    "CohortRules",
    "Diagnosis",
    "EncoderConfig",
    "ImageReading",
    "InputError",
    "Prediction",
    "Readout",
    "SheetFormat",
    "SplitPlan",
    "TargetFormat",
    "export",
    "load",
    "save",
]

_HOMES = {
    "AnomExpert": "model",
    "AnomExpertPlus": "model",
    "Augmentation": "data.augment",
    "Bags": "bags",
    "CaseBagDataModule": "data.datamodule",
    "CaseBatch": "bags",
    "CaseClassifier": "module",
    "ClinicalFormat": "data.clinical",
    "CohortRules": "data.selection",
    "Diagnosis": "bags",
    "EncoderConfig": "encoders.config",
    "ImageReading": "data.images.readers",
    "InputError": "errors",
    "Prediction": "inference.predictions",
    "Readout": "encoders",
    "SheetFormat": "data.sources.sheets",
    "SplitPlan": "data.splits",
    "TargetFormat": "tasks",
    "export": "saving.export",
    "load": "module",
    "save": "saving.checkpoints",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'anomexpert' has no attribute {name!r}")
    return getattr(import_module(f"anomexpert.{_HOMES[name]}"), name)
