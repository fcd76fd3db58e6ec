"""Sharing the processor with other programs. It imports no torch, which reads these settings."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

# By default an idle thread spins for milliseconds. On a busy machine it takes that time from the
# thread for which it waits. A short spin still bridges the gap between two operations.
BRIEF_SPINNING = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "2000"}


def spin_briefly() -> None:
    """For this process, if it has yet to import torch, and for all that it starts."""
    if BRIEF_SPINNING.keys().isdisjoint(os.environ):
        os.environ.update(BRIEF_SPINNING)


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Hide from the garbage collector all that exists at the end of the block.

    It would spend three seconds on the objects of torch's import, then and as the process ends.
    This affects the whole process, so it is not for a function that a user's program calls.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def usable_cores() -> int:
    """Within the process's affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())
