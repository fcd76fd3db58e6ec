"""`anomexpert speed`."""

import tempfile
from argparse import Namespace
from pathlib import Path

import pandas as pd

from anomexpert.errors import require
from anomexpert.files.storage import write_table
from anomexpert_experiments.speed import (
    cached,
    cross_validation,
    epochs,
    large_bags,
    pixels,
    serving,
    waiting,
)
from anomexpert_experiments.speed.measuring import Bench, Row
from anomexpert_experiments.speed.samples import USUAL_CASE, draw_images

MEASUREMENTS = {
    "help": waiting.help_texts,
    "cached": cached.epoch,
    "busy": waiting.busy,
    "epoch": epochs.epoch,
    "bf16": epochs.bf16,
    "bags": large_bags.bags,
    "augmentation": pixels.augmentation,
    "scale": cached.scale,
    "memory": pixels.memory,
    "inference": pixels.inference,
    "folds": cross_validation.folds,
    "serve": serving.latency,
    "serve-load": serving.many_exams,
}
MOST_IMAGES = 256


def main(given: Namespace) -> None:
    require(not given.out.is_dir(), f"{given.out} is a folder: give a file as --out.")
    require(0 < given.size <= 1, "--size must be above 0, and at most 1.")
    images = sorted(given.images.glob("*.[pP][nN][gG]"))[:MOST_IMAGES] if given.images else []
    require(
        not given.images or len(images) >= USUAL_CASE,
        f"--images needs {USUAL_CASE} PNG files, and {given.images} has {len(images)}.",
    )

    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        images = images or draw_images(Path(scratch))
        bench = Bench(Path(scratch), images, given.size, given.sheet)
        for name in dict.fromkeys(given.only):
            for row in MEASUREMENTS[name](bench):
                verdict = f"{row.target}, {'met' if row.met else 'MISSED'}"
                print(f"{row.what}: {row.measured} ({verdict})\n  {row.details}", flush=True)
                rows.append(row)
            write_table(given.out, pd.DataFrame(rows))
    print(f"Written to {given.out}.")
