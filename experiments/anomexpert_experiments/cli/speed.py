"""`anomexpert speed`."""

import tempfile
from pathlib import Path

import pandas as pd

from anomexpert import CaseBagDataModule
from anomexpert.errors import require
from anomexpert.files.storage import write_table
from anomexpert_experiments.cli import parsers
from anomexpert_experiments.speed.commands import source_tree
from anomexpert_experiments.speed.epochs import bf16, epoch
from anomexpert_experiments.speed.large_bags import bags
from anomexpert_experiments.speed.measuring import Bench, Row
from anomexpert_experiments.speed.pixels import USUAL_CASE, augmentation, inference, margins, memory
from anomexpert_experiments.speed.race import race
from anomexpert_experiments.speed.samples import draw_images
from anomexpert_experiments.speed.scale import scale
from anomexpert_experiments.speed.waiting import busy, cached, help_texts, small_study, study

MEASUREMENTS = {"help": help_texts, "small-study": small_study} | {
    measure.__name__: measure
    for measure in (
        *(cached, busy, epoch, bf16, bags, margins),
        *(augmentation, scale, memory, inference, race, study),
    )
}
MOST_IMAGES = 256


def main(arguments: list[str]) -> None:
    given = parsers.speed().parse_args(arguments)
    require(not given.out.is_dir(), f"{given.out} is a folder: give a file as --out.")
    require(0 < given.size <= 1, "--size must be above 0, and at most 1.")
    images = sorted(given.images.glob("*.[pP][nN][gG]"))[:MOST_IMAGES] if given.images else []
    require(
        not given.images or len(images) >= USUAL_CASE,
        f"--images needs {USUAL_CASE} PNG files, and {given.images} has {len(images)}.",
    )

    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        if given.exams:
            # A bad source should fail now, and not after all other measurements.
            CaseBagDataModule(given.exams, cache_dir=scratch).cases_in("train")
        folder = Path(scratch)
        release = source_tree(given.release, folder) if given.release else None
        bench = Bench(folder, images or draw_images(folder), given.exams, release, given.size)
        for name in dict.fromkeys(given.only):
            for row in MEASUREMENTS[name](bench):
                verdict = {True: "met", False: "MISSED", None: "open"}[row.met]
                figure = "–" if row.measured is None else row.measured
                print(
                    f"{row.what}: {figure} ({row.target}, {verdict})\n  {row.details}", flush=True
                )
                rows.append(row)
            write_table(given.out, pd.DataFrame(rows))
    print(f"Written to {given.out}.")
