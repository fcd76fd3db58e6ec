"""Clocks, peak memory, and the rows that they go into."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import torch

from anomexpert_experiments.messages import set_up_messages

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
Result = TypeVar("Result")


@dataclass(frozen=True)
class Bench:
    """What every measurement is given."""

    scratch: Path
    images: list[Path]
    size: float
    sheet: Path | None = None
    """Real exams for the row `folds`."""

    def scaled(self, usual: int, fewest: int) -> int:
        return max(fewest, round(usual * self.size))


@dataclass(frozen=True)
class Row:
    what: str
    measured: float
    target: str
    met: bool
    details: str

    @classmethod
    def at_least(cls, what: str, measured: float, target: float, details: str) -> "Row":
        return cls(what, round(measured, 3), f"≥ {target}", bool(measured >= target), details)

    @classmethod
    def at_most(cls, what: str, measured: float, target: float, details: str) -> "Row":
        return cls(what, round(measured, 3), f"≤ {target}", bool(measured <= target), details)


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object]) -> float:
    started = now()
    work()
    return now() - started


def medians(*works: Callable[[], object], rounds: int) -> list[float]:
    """Each work's seconds, after a round to warm up. They take turns, to share any slow spell."""
    times = [[seconds(work) for work in works] for _ in range(1 + rounds)]
    return [median(work_times) for work_times in zip(*times[1:], strict=True)]


def with_peak_memory(work: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    """Run `work` in a new process. Return its result, and the process's peak memory in GB."""
    # A spawned process would inherit this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_result_and_peak, work, *arguments).result()


def _result_and_peak(work: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    import resource

    set_up_messages()
    result = work(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
