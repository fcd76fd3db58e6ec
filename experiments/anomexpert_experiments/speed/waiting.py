"""How long a user waits for a study, an epoch and the help."""

from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import PIL.Image

from anomexpert.data.phantom.exams import PAPER_CASES, plan_exam
from anomexpert_experiments.cli import COMMANDS
from anomexpert_experiments.speed.commands import busy_processes, command_seconds
from anomexpert_experiments.speed.measuring import Bench, Row
from anomexpert_experiments.speed.samples import CLASS_NAMES

COMPARISON = "experiments/anomexpert_experiments/configs/studies/comparison.yaml"
PHANTOM_CASES, FEW_CASES, FEWEST_CASES = 600, 200, 45
CACHED_EPOCHS, DISTINCT_IMAGES, BUSY_PROCESSES = 6, 1024, 5
NO_RELEASE = "it needs --release"
# For rows that start from cached features. These have the usual width, and cost little to make.
QUICK_FEATURES = ("--model.encoder.image_size=32", "--model.encoder.weights=random")


def study(bench: Bench) -> list[Row]:
    return _cold_comparison(bench, PHANTOM_CASES, seeds=5)


def small_study(bench: Bench) -> list[Row]:
    return _cold_comparison(bench, FEW_CASES, seeds=1)


def _cold_comparison(bench: Bench, cases: int, seeds: int) -> list[Row]:
    cases = bench.scaled(cases, FEWEST_CASES)
    what = f"Cold comparison, {seeds} × 11 runs on {cases} phantom cases, × sooner than the release"
    if bench.release is None:
        return [Row.unmeasured(what, "≥ 2", NO_RELEASE)]
    # The release's file is the study of both, so that they have one recipe.
    arguments = ["benchmark", f"--config={bench.release / COMPARISON}", "--seeds", *range(seeds)]
    before, ours = (
        command_seconds(
            *arguments,
            f"--data.phantom_cases={cases}",
            *_fresh_folders(bench.scratch / f"{seeds} seeds, {name}"),
            release=release,
        )
        for name, release in (("before", bench.release), ("ours", None))
    )
    return [Row.at_least(what, before / ours, 2, f"{before:.0f} s and {ours:.0f} s")]


def cached(bench: Bench) -> list[Row]:
    what = "An epoch on cached features, × sooner than the release"
    if bench.release is None:
        return [Row.unmeasured(what, "≥ 1.5", NO_RELEASE)]
    cases = bench.scaled(sum(PAPER_CASES.values()), FEWEST_CASES)
    sheet = _write_exams(bench.scratch / "cached", cases)

    def epoch_seconds(name: str, release: Path | None) -> float:
        command_seconds(
            *("fit", "--config=frozen", f"--data.source={sheet}", *QUICK_FEATURES),
            *(f"--trainer.max_epochs={CACHED_EPOCHS}", "--trainer.accelerator=cpu"),
            *_fresh_folders(sheet.parent / name),
            release=release,
            OMP_NUM_THREADS="1",  # As in a study.
        )
        return float(pd.read_csv(sheet.parent / name / "out/history.csv")["seconds"][1:].median())

    before, ours = epoch_seconds("before", bench.release), epoch_seconds("ours", None)
    details = f"{before:.2f} s and {ours:.2f} s for AnomExpert on {cases} cases, with validation"
    return [Row.at_least(what, before / ours, 1.5, details)]


def busy(bench: Bench) -> list[Row]:
    cases = bench.scaled(PHANTOM_CASES, FEWEST_CASES)
    sheet = _write_exams(bench.scratch / "busy", cases)

    def run_seconds(name: str, *arguments: str) -> float:
        return command_seconds(
            *("benchmark", "--config=comparison", "--base=frozen", "--methods=AnomExpert"),
            *("--seeds=0", "--jobs=1", f"--data.source={sheet}", *QUICK_FEATURES, *arguments),
            *(f"--data.cache_dir={sheet.parent}", f"--out={sheet.parent / name}"),
        )

    run_seconds("filling the cache", "--trainer.max_epochs=1")
    quiet = run_seconds("quiet")
    with busy_processes(BUSY_PROCESSES):
        crowded = run_seconds("crowded")
    what = f"A study of one run beside {BUSY_PROCESSES} busy processes, × slower"
    details = f"{quiet:.0f} s and {crowded:.0f} s for AnomExpert on {cases} cases"
    return [Row.at_most(what, crowded / quiet, 4, details)]


def help_texts(bench: Bench) -> list[Row]:
    calls = [["--help"], *([command, "--help"] for command in COMMANDS)]
    times = {call[0]: median(command_seconds(*call) for _ in range(3)) for call in calls}
    slowest = max(times, key=times.__getitem__)
    details = f"that of {slowest}; `anomexpert --help` takes {times['--help']:.2f} s"
    return [Row.at_most("Seconds for the slowest help", times[slowest], 1, details)]


def _fresh_folders(folder: Path) -> list[str]:
    return [f"--data.cache_dir={folder / 'cache'}", f"--out={folder / 'out'}"]


def _write_exams(folder: Path, cases: int) -> Path:
    """Exams of the phantom's sizes, drawn from a pool of tiny images."""
    random = np.random.default_rng(0)
    folder.mkdir()
    for number in range(DISTINCT_IMAGES):
        pixels = random.integers(256, size=(32, 32), dtype=np.uint8)
        PIL.Image.fromarray(pixels).save(folder / f"{number}.png")
    rows = [
        (case, f"{number}.png", CLASS_NAMES[case % len(CLASS_NAMES)])
        for case in range(cases)
        for number in random.choice(DISTINCT_IMAGES, len(plan_exam(random)), replace=False)
    ]
    pd.DataFrame(rows, columns=["case", "image", "label"]).to_csv(folder / "exams.csv", index=False)
    return folder / "exams.csv"
