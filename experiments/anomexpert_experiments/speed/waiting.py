"""How long a user waits for a study and for the help. Each command runs in a new process."""

import os
import subprocess
import sys
from contextlib import ExitStack
from statistics import median

from anomexpert.errors import require
from anomexpert_experiments.cli import COMMANDS
from anomexpert_experiments.speed.cached import cached_exams
from anomexpert_experiments.speed.measuring import Bench, Row, now
from anomexpert_experiments.speed.samples import FEWEST_CASES

PHANTOM_CASES, FEW_CASES, BUSY_PROCESSES = 600, 200, 5
PHANTOM_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
"""That of `make benchmark` without data."""
MAIN = "import sys; from anomexpert_experiments.cli import main; sys.exit(main())"
# This loop also ends if its parent is killed.
_BUSY = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**6))"


def study(bench: Bench) -> list[Row]:
    minutes, details = _cold_study(bench, PHANTOM_CASES, seeds=5)
    return [Row.at_most("Minutes for the study of all methods", minutes, 20, details)]


def small_study(bench: Bench) -> list[Row]:
    minutes, details = _cold_study(bench, FEW_CASES, seeds=1)
    return [Row.without_target("Minutes for a small study of all methods", minutes, details)]


def _cold_study(bench: Bench, usual_cases: int, seeds: int) -> tuple[float, str]:
    cases, folder = bench.scaled(usual_cases, FEWEST_CASES), bench.scratch / f"{seeds} seeds"
    flags = [f"--data.phantom_cases={cases}", f"--data.cache_dir={folder}", f"--out={folder}/study"]
    flags.append(f"--model.encoder.name={PHANTOM_BACKBONE}")
    taken = command_seconds("benchmark", "--config=strong", "--seeds", *range(seeds), *flags)
    return taken / 60, f"{seeds} × 11 runs on {cases} phantom cases, from an empty cache"


def busy(bench: Bench) -> list[Row]:
    cases = bench.scaled(PHANTOM_CASES, FEWEST_CASES)
    one_run = ["benchmark", "--config=strong", "--methods=AnomExpert", "--seeds=0", "--jobs=1"]
    command = [*one_run, *cached_exams(bench, cases)]
    quiet = command_seconds(*command, f"--out={bench.scratch / 'quiet'}")
    with ExitStack() as stack:
        for _ in range(BUSY_PROCESSES):
            process = subprocess.Popen([sys.executable, "-c", _BUSY, str(os.getpid())])
            stack.enter_context(process)
            stack.callback(process.kill)
        crowded = command_seconds(*command, f"--out={bench.scratch / 'crowded'}")
    what = f"A study of one run beside {BUSY_PROCESSES} busy processes, × slower"
    details = f"{quiet:.0f} s and {crowded:.0f} s for AnomExpert on {cases} cases"
    return [Row.at_most(what, crowded / quiet, 4, details)]


def help_texts(bench: Bench) -> list[Row]:
    calls = [["--help"], *([command, "--help"] for command in COMMANDS)]
    times = {call[0]: median(command_seconds(*call) for _ in range(3)) for call in calls}
    slowest = max(times, key=times.__getitem__)
    details = f"that of {slowest}; `anomexpert --help` takes {times['--help']:.2f} s"
    return [Row.at_most("Seconds for the slowest help", times[slowest], 1, details)]


def command_seconds(*arguments: object) -> float:
    """The wall time of `anomexpert ARGUMENTS`, from the start of Python."""
    # With -P, Python does not import another checkout from the working directory.
    command = [sys.executable, "-P", "-c", MAIN, *map(str, arguments)]
    started = now()
    ended = subprocess.run(command, capture_output=True, errors="replace")
    output = ended.stdout[-1000:] + ended.stderr[-1000:]
    require(ended.returncode == 0, f"`anomexpert {arguments[0]}` failed:\n{output}")
    return now() - started
