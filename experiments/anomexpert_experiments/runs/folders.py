"""Output folders: none is overwritten, and one command at a time works in each."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from anomexpert.errors import InputError, require
from anomexpert.files.storage import PARTIAL_SUFFIX

LOCK = ".lock"


def is_unused(folder: Path) -> bool:
    return not folder.exists() or (
        folder.is_dir()
        and all(file.name.endswith((LOCK, PARTIAL_SUFFIX)) for file in folder.iterdir())
    )


def require_unused(folder: Path) -> None:
    require(
        is_unused(folder), f"{folder} is not empty, and is left as it is. Choose another --out."
    )


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # The loader processes of a killed run hold its lock for up to five more seconds.
        lock = FileLock(folder / LOCK).acquire(timeout=8)
    except Timeout as error:
        raise InputError(f"Another command is at work in {folder}.") from error
    with lock:
        yield


def first_unused(folder: Path) -> Path:
    """`folder`, or else `folder-2`, `folder-3` and so on."""
    candidate, number = folder, 1
    while not is_unused(candidate):
        number += 1
        candidate = folder.with_name(f"{folder.name}-{number}")
    return candidate
