"""Recording what a run was given: its machine, its cases, and what it left out."""

import hashlib
import platform
import uuid
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import pandas as pd
import torch
from lightning import Trainer

from anomexpert.data.cases import Case, Excluded, Skipped
from anomexpert.data.fingerprints import digest
from anomexpert.data.selection import count_reasons
from anomexpert.files.storage import printable, write_table
from anomexpert.upgrade import RUN_FORMAT
from anomexpert_experiments.processor import usable_cores
from anomexpert_experiments.records.names import COHORT, COHORT_COLUMNS, METADATA_PREFIX, TIED_TO
from anomexpert_experiments.runs.own_code import own_code

PACKAGES = ("anomexpert", "torch", "lightning", "timm", "torchmetrics", "numpy", "pillow")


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
        "cores": usable_cores(),
        "threads": torch.get_num_threads(),
        "local_weights": local_weights(resolved),
        "own_code": own_code(resolved),
        "packages": package_versions(),
    }


def package_versions() -> dict[str, str]:
    return {name: version(name) for name in PACKAGES} | {"opencv": cv2.__version__}


def local_weights(resolved: dict[str, Any]) -> str | None:
    """A digest of the encoder's weights file or folder, which can change under the same path."""
    encoder = resolved["model"]["init_args"]["encoder"]
    names = [encoder[key].removeprefix("local-dir:") for key in ("weights", "name")]
    paths = [path for path in map(Path, names) if path.is_absolute()]
    files = [file for path in paths for file in sorted([path, *path.glob("*")]) if file.is_file()]
    return (
        digest([_file_digest(file, file.stat().st_ctime_ns) for file in files]) if files else None
    )


@lru_cache
def _file_digest(file: Path, changed: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_cohort(cases: Sequence[Case], folder: Path) -> None:
    """Every case that the rules kept, with the metadata that a report may show."""
    rows = [
        dict(zip(COHORT_COLUMNS, (c.id, c.patient, c.label, c.split, len(c.images)), strict=True))
        | {METADATA_PREFIX + name: text for name, text in c.shown.items()}
        for c in cases
    ]
    table = pd.DataFrame(rows)
    if any(case.person != case.patient for case in cases):
        table[TIED_TO] = [case.person for case in cases]
    write_table(folder / COHORT, table)


def record_skipped(skipped: Sequence[Skipped], folder: Path) -> int:
    if skipped:
        rows = [map(printable, entry) for entry in skipped]
        write_table(folder / "skipped.csv", pd.DataFrame(rows, columns=Skipped._fields))
    return len(skipped)


def record_excluded(excluded: Sequence[Excluded], folder: Path) -> dict[str, int]:
    if excluded:
        write_table(folder / "excluded.csv", pd.DataFrame(excluded))
    return count_reasons(excluded)
