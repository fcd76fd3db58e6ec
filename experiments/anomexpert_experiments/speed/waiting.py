"""How long a user waits on a busy machine, and for the help. Each command is a new process."""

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

CASES, BUSY_PROCESSES = 600, 5
MAIN = "import sys; from anomexpert_experiments.cli import main; sys.exit(main())"
# This loop also ends if its parent is killed.
_BUSY = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**6))"


def busy(bench: Bench) -> list[Row]:
    cases = bench.scaled(CASES, FEWEST_CASES)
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
