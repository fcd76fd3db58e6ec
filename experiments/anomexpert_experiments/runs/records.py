"""What a run was given: its settings, its machine and its split."""

import hashlib
import os
import platform
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import pandas as pd
import torch
from lightning import Trainer

from anomexpert.data.cases import Case, Skipped
from anomexpert.data.images.cache import ImageCache
from anomexpert.errors import require, some
from anomexpert.files.storage import read_json, read_table, write_table
from anomexpert.files.yaml_files import read_yaml
from anomexpert_experiments.configs import flattened
from anomexpert_experiments.runs.folders import require_unused

RUN_FORMAT = 1
# How a run is carried out, as opposed to what it computes. The data is compared by its content.
INCIDENTAL = (
    "data.cache_dir",
    "data.num_workers",
    "data.source",
    "model.init_args.encoder.compile",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.enable_progress_bar",
    "wandb.",
)
PACKAGES = ("anomexpert", "torch", "lightning", "timm", "torchmetrics", "numpy", "pillow")


def require_same_settings(folder: Path, resolved: dict[str, Any]) -> None:
    """A setting that is newer than the run in `folder` counts as unchanged.

    A new entry in a setting such as `sheet.rename_labels` shows in `require_same_data`.
    """
    if not (folder / "config.yaml").is_file():
        require_unused(folder)
        return
    changes = list(_changes(read_yaml(folder / "config.yaml"), resolved))
    if (folder / "environment.json").exists():
        before = read_json(folder / "environment.json", RUN_FORMAT).get("local_weights")
        changes += ["the encoder's weights file differs"] * (before != _local_weights(resolved))
    require(
        not changes,
        f"{folder} was started with other settings: {'; '.join(changes[:3])}. "
        "Continue it unchanged, delete that folder to start it again, or choose another --out.",
    )


def _changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    before, now = flattened(old), flattened(new)
    for name, value in before.items():
        # What was null or empty may now have entries of its own.
        entries = {key: entry for key, entry in now.items() if key.startswith(f"{name}.")}
        if value != (entries or now.get(name)) and not name.startswith(INCIDENTAL):
            yield f"{name} was {value!r}, and is now {'set' if entries else repr(now.get(name))}"


def _local_weights(resolved: dict[str, Any]) -> str | None:
    """A digest of the encoder's weights file or folder, which can change under the same path."""
    encoder = resolved["model"]["init_args"]["encoder"]
    paths = [path for key in ("weights", "name") if (path := Path(encoder[key])).is_absolute()]
    files = [file for path in paths for file in sorted([path, *path.glob("*")]) if file.is_file()]
    return (
        digest([_file_digest(file, file.stat().st_ctime_ns) for file in files]) if files else None
    )


@lru_cache
def _file_digest(file: Path, changed: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def require_same_data(folder: Path, splits: pd.DataFrame) -> None:
    if (folder / "splits.csv").exists():
        tables = (read_table(folder / "splits.csv"), splits)
        old, new = (set(table.itertuples(index=False, name=None)) for table in tables)
        changed = sorted({row[0] for row in old ^ new})
        require(
            not changed,
            f"The data has changed since {folder} was started, in cases {some(changed)}. "
            "Restore it, or choose another --out.",
        )


def results_of(run: Path) -> dict[str, Any]:
    file = run / "metrics.json"
    require(
        file.is_file() and (run / "config.yaml").is_file(),
        f"{run} is not the folder of a finished run, which has metrics.json and config.yaml.",
    )
    return read_json(file, RUN_FORMAT)


def started_precision(folder: Path) -> str | None:
    """That of the run in `folder`, if there is one. A run that names none was in float32."""
    file = folder / "environment.json"
    return read_json(file, RUN_FORMAT).get("precision", "32-true") if file.exists() else None


def environment(trainer: Trainer, resolved: dict[str, Any]) -> dict[str, Any]:
    device = trainer.strategy.root_device
    return {
        "format_version": RUN_FORMAT,
        "id": uuid.uuid4().hex[:12],
        "python": platform.python_version(),
        "platform": platform.platform(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "devices": trainer.world_size,
        "precision": trainer.precision,
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "local_weights": _local_weights(resolved),
        "packages": {name: version(name) for name in PACKAGES} | {"opencv": cv2.__version__},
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


def record_skipped(skipped: Sequence[Skipped], folder: Path) -> int:
    if skipped:
        write_table(folder / "skipped.csv", pd.DataFrame(skipped).astype(str))
    return len(skipped)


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
