"""What a run was given: its settings, its machine and its split."""

import hashlib
import os
import platform
import uuid
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from anomexpert.data.cache import ImageCache
from anomexpert.data.cases import Case
from anomexpert.errors import require
from anomexpert.storage import PARTIAL_SUFFIX

RUN_FORMAT = 1
LOCK = ".lock"
PACKAGES = ("anomexpert", "torch", "lightning", "timm", "torchmetrics", "numpy", "pillow")


def is_unused(folder: Path) -> bool:
    return not folder.exists() or (
        folder.is_dir()
        and all(file.name.endswith((LOCK, PARTIAL_SUFFIX)) for file in folder.iterdir())
    )


def require_unused(folder: Path) -> None:
    require(is_unused(folder), f"{folder} is not empty, and is left as it is. Choose another --out.")


def first_unused(folder: Path) -> Path:
    """`folder`, or else `folder-2`, `folder-3` and so on."""
    candidate, number = folder, 1
    while not is_unused(candidate):
        number += 1
        candidate = folder.with_name(f"{folder.name}-{number}")
    return candidate


def environment(device: torch.device) -> dict[str, Any]:
    return {
        "format_version": RUN_FORMAT,
        "id": uuid.uuid4().hex[:12],
        "python": platform.python_version(),
        "platform": platform.platform(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "packages": {name: version(name) for name in PACKAGES},
    }


def splits_table(cases: Sequence[Case], cache: ImageCache) -> pd.DataFrame:
    """One row per case. The digests cover its images' content, and all else that is known of it."""
    rows = []
    for case, keys in zip(cases, cache.case_keys(cases), strict=True):
        notes = [(image.plane, image.relevance) for image in case.images]
        rows.append(
            {
                "case": case.id,
                "patient": case.patient,
                "label": case.label,
                "split": case.split,
                "images": str(len(keys)),
                "images_digest": digest(sorted(keys)),
                "notes_digest": digest([keys, notes, sorted(case.metadata.items())]),
            }
        )
    return pd.DataFrame(rows)


def digest(plain_value: object) -> str:
    return hashlib.sha256(ascii(plain_value).encode()).hexdigest()[:16]


def shared_images(cases: Sequence[Case], cache: ImageCache) -> dict[str, int]:
    """How many distinct images occur under two patients, and how many in two splits."""
    patients, splits = defaultdict(set), defaultdict(set)
    for case, keys in zip(cases, cache.case_keys(cases), strict=True):
        for key in keys:
            patients[key].add(case.patient)
            splits[key].add(case.split)
    return {
        "images_of_two_patients": sum(len(found) > 1 for found in patients.values()),
        "images_in_two_splits": sum(len(found) > 1 for found in splits.values()),
    }
