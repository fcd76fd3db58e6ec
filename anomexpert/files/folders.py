"""Output folders: none is overwritten, and one command at a time works in each."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from anomexpert.errors import InputError, require
from anomexpert.files.storage import PARTIAL_SUFFIX

LOCK = ".lock"
# The loader processes of a killed run hold its lock for up to five more seconds.
LOCK_SECONDS = 8


def require_absent(file: Path) -> None:
    require(not file.exists(), f"{file} exists, and is left as it is. Choose another --out.")


def require_unused(folder: Path) -> None:
    is_unused = not folder.exists() or (
        folder.is_dir()
        and all(file.name.endswith((LOCK, PARTIAL_SUFFIX)) for file in folder.iterdir())
    )
    require(is_unused, f"{folder} is not empty, and is left as it is. Choose another --out.")


@contextmanager
def claiming(folder: Path, patience: float = LOCK_SECONDS) -> Iterator[None]:
    """Lock the folder for this command, and remove what a killed command left half-written."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=patience)
    except Timeout as error:
        raise InputError(f"Another command is at work in {folder}.") from error
    with lock:
        for leftover in folder.glob(f"*{PARTIAL_SUFFIX}"):
            if leftover.is_file():
                leftover.unlink()
        yield


@contextmanager
def undone_if_refused(folder: Path, names: Sequence[str]) -> Iterator[None]:
    """Remove these files of a claimed folder if the block refuses its input.

    The user can then correct the input, and use the same folder.
    """
    try:
        yield
    except InputError:
        for name in names:
            (folder / name).unlink(missing_ok=True)
        if [file.name for file in folder.iterdir()] == [LOCK]:
            shutil.rmtree(folder, ignore_errors=True)  # Windows keeps a lock that is held.
        raise


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a place to write, whose files move into the unused `folder` once all are there.

    After an error or a kill, `folder` still counts as unused.
    """
    require_unused(folder)
    existed, staging = folder.exists(), folder / f"files{PARTIAL_SUFFIX}"
    with claiming(folder, patience=0):
        try:
            require_unused(folder)
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            yield staging
            for entry in sorted(staging.iterdir()):
                entry.rename(folder / entry.name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):  # A folder that holds the results cannot be removed.
                (folder / LOCK).unlink()
                if not existed:
                    folder.rmdir()


def first_unused(folder: Path) -> Path:
    """The first of `folder`, `folder-2`, `folder-3` and so on that is empty or does not exist."""
    candidate, number = folder, 1
    while candidate.is_file() or any(candidate.glob("*")):
        number += 1
        candidate = folder.with_name(f"{folder.name}-{number}")
    return candidate
