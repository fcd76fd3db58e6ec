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
Result = TypeVar("Result")


@dataclass(frozen=True)
class Bench:
    """What every measurement is given."""

    scratch: Path
    images: list[Path]
    exams: str | None
    release: Path | None
    """The source tree to compare with."""
    size: float

    def scaled(self, cases: int, fewest: int) -> int:
        return max(fewest, round(cases * self.size))


@dataclass(frozen=True)
class Row:
    what: str
    measured: float | None
    target: str
    met: bool | None
    details: str

    @classmethod
    def unmeasured(cls, what: str, target: str, reason: str) -> "Row":
        return cls(what, None, target, None, f"not measured: {reason}")

    @classmethod
    def at_least(cls, what: str, measured: float, target: float, details: str) -> "Row":
        return cls(what, round(measured, 3), f"≥ {target}", bool(measured >= target), details)

    @classmethod
    def at_most(cls, what: str, measured: float, target: float, details: str) -> "Row":
        return cls(what, round(measured, 3), f"≤ {target}", bool(measured <= target), details)


@contextmanager
def any_algorithm() -> Iterator[None]:
    """Our Trainer leaves PyTorch on its slower, deterministic kernels. The others need not be."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(False)
    yield
    torch.use_deterministic_algorithms(before, warn_only=True)


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object]) -> float:
    started = now()
    work()
    return now() - started


def medians(*works: Callable[[], object], rounds: int) -> list[float]:
    """The works take turns, so that a slow spell hits them all. A first round warms up."""
    times = [[seconds(work) for work in works] for _ in range(1 + rounds)]
    return [median(own) for own in zip(*times[1:], strict=True)]


def with_peak_memory(work: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    """`work`'s result from a process of its own, and that process's peak resident size in GB."""
    # A spawned process would inherit this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_watched, work, *arguments).result()


def _watched(work: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    import resource

    set_up_messages()
    result = work(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
