"""Whole runs on cached features, at the paper's number of cases and at a tenth of it."""

from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import torch

from anomexpert.data.images.cache import images_of
from anomexpert.data.phantom.exams import PAPER_CASES, plan_exam
from anomexpert_experiments.runs.settings import RunSettings
from anomexpert_experiments.runs.training import fit
from anomexpert_experiments.speed.measuring import Bench, Row, seconds, with_peak_memory
from anomexpert_experiments.speed.samples import CLASS_NAMES

CASES, EPOCHS = sum(PAPER_CASES.values()), 5
FEW_CASES = CASES // 10
RESNET_WIDTH = 512


def scale(bench: Bench) -> list[Row]:
    few, many = (bench.scaled(cases, 5 * len(CLASS_NAMES)) for cases in (FEW_CASES, CASES))
    small, large = bench.scratch / "few cases", bench.scratch / "many cases"
    _write_cohort(small, few)
    _write_cohort(large, many)
    (few_seconds, few_gb), (many_seconds, many_gb) = (
        with_peak_memory(_timed_run, folder) for folder in (small, large)
    )
    epoch = pd.read_csv(large / "run/history.csv")["seconds"].median()
    training = (pd.read_csv(large / "run/splits.csv")["split"] == "train").sum()
    times = f"{few_seconds:.1f} s and {many_seconds:.1f} s for a run of {EPOCHS} epochs"
    sizes = f"{few_gb:.2f} GB and {many_gb:.2f} GB, the mapped cache included"
    what = f"{many} cases against {few}"
    return [
        Row.at_most(
            "Seconds of an epoch on cached features, one core",
            epoch,
            3,
            f"{training} training cases, with Lightning and validation",
        ),
        Row.at_most(f"{what}, × time", many_seconds / few_seconds, 11, times),
        Row.at_most(f"{what}, × memory", many_gb / few_gb, 2, sizes),
    ]


def _write_cohort(folder: Path, cases: int) -> None:
    """Distinct tiny images, whose cached features are random: encoding them is not the subject."""
    random = np.random.default_rng(0)
    for number in range(cases):
        case = folder / "exams" / CLASS_NAMES[number % len(CLASS_NAMES)] / str(number)
        case.mkdir(parents=True)
        for index in range(len(plan_exam(random))):
            pixels = random.integers(256, size=(8, 8), dtype=np.uint8)
            PIL.Image.fromarray(pixels).save(case / f"{index}.png")
    settings = _settings(folder)
    settings.build()
    cache, cohort = settings.datamodule.cache, settings.datamodule.cases
    cache.feature_store(settings.model.encoder).fill(
        dict.fromkeys(cache.keys(images_of(cohort))),
        lambda batch: list(random.standard_normal((len(batch), RESNET_WIDTH), np.float32)),
        "Making up features",
    )


def _timed_run(folder: Path) -> float:
    torch.set_num_threads(1)
    return seconds(lambda: fit(_settings(folder), folder / "run", resume=False))


def _settings(folder: Path) -> RunSettings:
    return RunSettings(
        [
            "--config=frozen",
            f"--data.source={folder / 'exams'}",
            f"--data.cache_dir={folder}",
            "--model.encoder.weights=random",
            "--trainer.accelerator=cpu",
            f"--trainer.max_epochs={EPOCHS}",
            "--wandb.mode=disabled",
        ]
    )
