"""Runs on cached features, at the paper's number of cases and at a tenth of it."""

from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pandas as pd

from anomexpert.data.phantom.exams import PAPER_CASES
from anomexpert.errors import require
from anomexpert_experiments.cli import (
    fit,  # noqa: F401 - its import is not to be timed
    main,
)
from anomexpert_experiments.speed.measuring import Bench, Row, one_thread, seconds, with_peak_memory
from anomexpert_experiments.speed.samples import FEWEST_CASES, write_tiny_exams

CASES, EPOCHS = sum(PAPER_CASES.values()), 5
# Its features have the usual width, and are quick to compute.
SHALLOW_BACKBONE = [
    "--model.encoder.image_size=32",
    '--model.encoder.architecture={"timm_args": {"depth": 3}}',
]


def epoch(bench: Bench) -> list[Row]:
    cases, run = bench.scaled(CASES, FEWEST_CASES), bench.scratch / "cached"
    _fit_seconds(cached_exams(bench, cases), run, 1 + EPOCHS)
    taken = pd.read_csv(run / "history.csv")["seconds"][1:].median()
    details = f"AnomExpert on {cases} cases, with validation"
    return [Row.at_most("Seconds of an epoch on cached features, one core", taken, 3, details)]


def scale(bench: Bench) -> list[Row]:
    few, many = (bench.scaled(cases, FEWEST_CASES) for cases in (CASES // 10, CASES))
    (few_seconds, few_gb), (many_seconds, many_gb) = (
        with_peak_memory(_fit_seconds, cached_exams(bench, cases), bench.scratch / name, EPOCHS)
        for name, cases in {"few": few, "many": many}.items()
    )
    what = f"{many} cases against {few}"
    times = f"{few_seconds:.1f} s and {many_seconds:.1f} s for a run of {EPOCHS} epochs"
    sizes = f"{few_gb:.2f} GB and {many_gb:.2f} GB"
    return [
        Row.at_most(f"{what}, × time", many_seconds / few_seconds, 11, times),
        Row.at_most(f"{what}, × memory", many_gb / few_gb, 2, sizes),
    ]


def cached_exams(bench: Bench, cases: int) -> list[str]:
    """Make up exams, and cache their features. Return the flags that train on them."""
    folder = bench.scratch / f"{cases} cases"
    flags = [
        f"--data.source={folder / 'exams.csv'}",
        f"--data.cache_dir={folder}",
        *SHALLOW_BACKBONE,
        "--model.encoder.weights=random",
        "--trainer.accelerator=cpu",
    ]
    if not folder.exists():
        folder.mkdir()
        write_tiny_exams(folder / "exams.csv", cases)
        _fit_seconds(flags, folder / "filling the cache", epochs=1)
    return flags


@one_thread()
def _fit_seconds(flags: list[str], run: Path, epochs: int) -> float:
    command = ["fit", "--model=AnomExpert", f"--trainer.max_epochs={epochs}", *flags]
    command += ["--wandb.mode=disabled", f"--out={run}"]
    with redirect_stdout(StringIO()):
        return seconds(lambda: require(main(command) == 0, "`anomexpert fit` failed."))
