"""Carrying out runs as Slurm job arrays."""

import logging
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from anomexpert.errors import InputError, first_line, require, some
from anomexpert.fitting.fitting import TERMINATED
from anomexpert_experiments.studies.execution import carry_out, outcome
from anomexpert_experiments.studies.planning import PlannedRun

DEFAULTS = {"job_name": "anomexpert", "time": 240, "cpus_per_task": 4, "gpus_per_node": 1}
LISTS, SWITCHES = ("setup", "teardown", "srun_args"), {"true": True, "false": False}
MOST_TIME_LIMITS = 20
# Slurm's MaxArraySize is 1,001 by default.
MOST_TASKS_IN_AN_ARRAY = 1_000
POLL_SECONDS = 2

logger = logging.getLogger(__name__)


class _Resumable(submitit.helpers.Checkpointable):
    """submitit queues such a job again when it runs out of time."""

    def __call__(self, run: PlannedRun) -> None:
        # Pre-emption also ends W&B's and the loader's processes. Their errors would mark the run
        # as failed, though Slurm will start it again, and a run can be killed at any moment.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(TERMINATED))
        carry_out(run)


def slurm_executor(
    options: Sequence[str], runs: Sequence[PlannedRun], out: Path, jobs: int | None
) -> submitit.SlurmExecutor:
    """From `KEY=VALUE` options, which are those of submitit's `SlurmExecutor`."""
    require(shutil.which("srun"), "--slurm needs Slurm, and its srun is not on the PATH.")
    on_cpu = all(run.config["trainer"]["accelerator"] == "cpu" for run in runs)
    chosen: dict[str, Any] = DEFAULTS | ({"gpus_per_node": 0} if on_cpu else {})
    for option in options:
        key, _, value = option.partition("=")
        require(value, f"--slurm takes KEY=VALUE, such as partition=gpu, and not {option!r}.")
        key = key.replace("-", "_")
        if key in LISTS:
            chosen.setdefault(key, []).append(value)
        else:
            chosen[key] = int(value) if value.isdecimal() else SWITCHES.get(value.lower(), value)
    require(isinstance(chosen["time"], int), "--slurm takes its time in minutes, as time=240.")
    require(
        not {"nodes", "ntasks_per_node"} & chosen.keys(), "Each run of a study is a single task."
    )
    chosen = {key: value for key, value in chosen.items() if value != 0 or key == "use_srun"}
    # submitit reads a % in its folder as a place for the job's number.
    require("%" not in str(out.absolute()), f"--slurm cannot use {out}, whose path holds a %.")
    # Checked here, since making the executor makes the study's folder.
    known = sorted(submitit.SlurmExecutor._valid_parameters())
    unknown = [key for key in chosen if key not in known]
    require(not unknown, f"--slurm has no option {some(unknown)}. It has {', '.join(known)}.")
    executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=MOST_TIME_LIMITS)
    executor.update_parameters(**{"array_parallelism": jobs or len(runs)} | chosen)
    return executor


def submit(runs: Sequence[PlannedRun], executor: submitit.SlurmExecutor) -> None:
    """Wait for the runs. If this command is stopped, so are they, and the next call resumes."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    # One array at a time, since --jobs can limit only the tasks of one.
    for start in range(0, len(runs), MOST_TASKS_IN_AN_ARRAY):
        _submit_array(runs[start : start + MOST_TASKS_IN_AN_ARRAY], executor)


def _with_absolute_paths(run: PlannedRun) -> PlannedRun:
    whole = run.whole and _with_absolute_paths(run.whole)
    return replace(run, folder=run.folder.absolute(), whole=whole)


def _submit_array(runs: Sequence[PlannedRun], executor: submitit.SlurmExecutor) -> None:
    for run in runs:
        run.log.with_suffix(".error").unlink(missing_ok=True)
    try:
        placed = list(map(_with_absolute_paths, runs))
        jobs = executor.map_array(_Resumable(), placed)  # type: ignore[no-untyped-call]
    except FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {first_line(error)}") from error
    waiting = dict(zip(jobs, runs, strict=True))
    try:
        for job in submitit.helpers.as_completed(jobs, poll_frequency=POLL_SECONDS):
            run = waiting.pop(job)
            verdict = outcome(run, f"Slurm job {job.job_id} ended before the run did.")
            logger.info(f"[{len(runs) - len(waiting)}/{len(runs)}] {run}: {verdict}")
    finally:
        for job in waiting:
            job.cancel(check=False)
