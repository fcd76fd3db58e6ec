"""Carrying out runs, each in a process of its own, on all local cores or GPUs."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from statistics import fmean

import torch

from anomexpert import Recipe
from anomexpert.errors import InputError, first_line
from anomexpert.files.storage import write_text
from anomexpert.fitting.fitting import TERMINATED
from anomexpert.progress import progress_bar, time_in_words
from anomexpert_experiments.messages import set_up_messages
from anomexpert_experiments.processor import usable_cores
from anomexpert_experiments.runs.cross_validation import cross_validate, train_one_fold
from anomexpert_experiments.runs.run import fit_one_split
from anomexpert_experiments.studies.main_module import define_classes, empty_main_module
from anomexpert_experiments.studies.planning import PlannedRun, cases_of

# glibc would hand a wide model's gradients back to the kernel in every step, and fetch them again.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
MOST_RUNS_ON_A_GPU, BYTES_FOR_A_SMALL_RUN = 4, 3 * 10**9

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Machine:
    jobs: int
    threads: int
    gpus: int

    @classmethod
    def for_runs(cls, runs: Sequence[PlannedRun], jobs: int | None) -> "Machine":
        """`runs` includes the finished ones: threads affect rounding, so their count must stay."""
        cores = usable_cores()
        on_cpu = all(run.config["trainer"]["accelerator"] == "cpu" for run in runs)
        gpus = 0 if on_cpu else torch.cuda.device_count()
        if jobs is None and gpus and all(map(_is_small, runs)):
            jobs = gpus * max(1, min(_small_runs_for_a_gpu(gpus), cores // gpus))
        jobs = min(jobs or gpus or cores, len(runs))
        # A step on features is hundreds of small operations. On a busy machine, each of them
        # would wait for a thread that has lost its core.
        if all(map(_is_on_features, runs)) and not os.environ.get("OMP_NUM_THREADS"):
            return cls(jobs, 1, gpus)
        # PyTorch has taken its own count from OMP_NUM_THREADS, if that is set.
        return cls(jobs, max(1, min(cores // jobs, torch.get_num_threads())), gpus)


def _is_on_features(run: PlannedRun) -> bool:
    is_frozen = run.config["model"]["init_args"]["encoder"]["frozen"]
    return is_frozen and not run.config["data"]["augment"]


def _is_small(run: PlannedRun) -> bool:
    """Its steps wait for Python, and leave a GPU idle. Feature bags can be of any size."""
    return _is_on_features(run) and not run.config["data"]["reading"]["feature_bags"]


def _small_runs_for_a_gpu(gpus: int) -> int:
    """As many as fit on the GPU with the least free memory."""
    try:
        free = min(torch.cuda.mem_get_info(gpu)[0] for gpu in range(gpus))
    except RuntimeError:  # A run that gets this GPU will say what is wrong with it.
        return 1
    return min(MOST_RUNS_ON_A_GPU, free // BYTES_FOR_A_SMALL_RUN)


@dataclass(frozen=True)
class _Job:
    run: PlannedRun
    process: BaseProcess
    started: float


def execute(runs: Sequence[PlannedRun], machine: Machine) -> None:
    """Start the runs in their order. A failed one leaves its reason beside its log."""
    # Forking from a server that has imported everything saves each run ten seconds.
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    if_needed = [name for name in sys.modules if name.startswith("transformers.models.auto.")]
    context.set_forkserver_preload([__name__, "joblib", "wandb", *if_needed])
    os.environ.update(KEEP_FREED_MEMORY | os.environ)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    waiting, durations = list(runs), defaultdict(list)
    active: dict[int, _Job] = {}
    started, bar = time.monotonic(), progress_bar("Training", total=1, is_wanted=bool(runs))
    try:
        while waiting or active:
            free = [slot for slot in range(machine.jobs) if slot not in active]
            for slot in free[: len(waiting)]:
                run, gpu = waiting.pop(0), slot % machine.gpus if machine.gpus else None
                run.log.with_suffix(".error").unlink(missing_ok=True)
                process = context.Process(target=_work, args=(run, machine.threads, gpu))  # type: ignore[attr-defined]
                # multiprocessing would run the user's script again, and so start its study again.
                with empty_main_module():
                    process.start()
                active[slot] = _Job(run, process, time.monotonic())
            ended = wait([job.process.sentinel for job in active.values()])
            for slot in [slot for slot, job in active.items() if job.process.sentinel in ended]:
                job = active.pop(slot)
                job.process.join()
                durations[job.run.variant].append(time.monotonic() - job.started)
                left = _seconds_left(waiting, list(active.values()), durations) / machine.jobs
                verdict = outcome(job.run, f"Its process ended with status {job.process.exitcode}.")
                spent = time.monotonic() - started
                count = f"{len(runs) - len(waiting) - len(active)}/{len(runs)}"
                if bar.disable or not job.run.done:
                    logger.info(f"[{count}] {job.run}: {verdict} ({time_in_words(spent, left)})")
                # Methods differ widely in speed, so the bar shows a share of the time.
                bar.n = spent / (spent + left)
                bar.set_description(f"Training, {count} done")
    finally:
        bar.close()
        for job in active.values():
            job.process.kill()


def outcome(run: PlannedRun, ending: str) -> str:
    """Say how a run ended. If it failed and left no reason, `ending` is stored as its reason."""
    if run.done:
        return "done"
    error = run.log.with_suffix(".error")
    if not error.exists():
        write_text(error, ending)
    return f"FAILED. {error.read_text(encoding='utf-8')} See {error.with_suffix('.log')}"


def _seconds_left(
    waiting: list[PlannedRun], active: list[_Job], durations: dict[str, list[float]]
) -> float:
    means = {variant: fmean(seconds) for variant, seconds in durations.items()}
    usual = fmean(means.values())
    running = {job.run.variant: time.monotonic() - job.started for job in active}
    # A variant that has yet to finish a run takes at least as long as it has been at one.
    expected = {name: max(usual, seconds) for name, seconds in running.items()} | means
    return sum(expected.get(run.variant, usual) for run in waiting) + sum(
        max(0, expected[job.run.variant] - (time.monotonic() - job.started)) for job in active
    )


def _work(run: PlannedRun, threads: int, gpu: int | None) -> None:
    # A collection would walk through, and so copy, every page of the server's imports.
    gc.freeze()
    threading.Thread(target=_die_with_the_study, daemon=True).start()
    torch.set_num_threads(threads)
    if gpu is not None:
        for config in (run.config, (run.whole or run).config):
            config["trainer"]["devices"] = [gpu]
    carry_out(run)


def carry_out(run: PlannedRun) -> None:
    """Start or resume a run in this process, whose output then goes to the run's log."""
    run.log.parent.mkdir(parents=True, exist_ok=True)
    with run.log.open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    set_up_messages()
    try:
        define_classes(run.own_classes)
        _fit(run)
    except Exception as error:
        traceback.print_exc()
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        write_text(run.log.with_suffix(".error"), kind + first_line(error))
        return
    # It is the larger half of a run, and serves only to resume one.
    (run.folder / "last.ckpt").unlink(missing_ok=True)


def _fit(run: PlannedRun) -> None:
    recipe = Recipe(base=[run.config])
    whole = Recipe(base=[run.whole.config]) if run.whole else recipe
    if run.whole and run.is_fold:
        tuned = None if run.config == run.whole.config else recipe
        train_one_fold(whole, run.whole.folder, run.fold, tuned)
    elif recipe.options.folds:
        cross_validate(recipe, run.folder, resume=True)
    else:
        fit_one_split(recipe, run.folder, resume=True, cases=cases_of(run, whole))


def _die_with_the_study() -> None:
    """An orphan would hold its folder's lock against the next call."""
    study = multiprocessing.parent_process()
    assert study is not None
    study.join()
    os._exit(1)
