"""Arrays by key, computed once and then read from disk."""

import logging
import math
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from anomexpert.errors import InputError, require
from anomexpert.files.storage import PARTIAL_SUFFIX, replacing
from anomexpert.progress import progress_bar

SHARD_SIZE = 512
SILENT_WAIT_SECONDS = 10.0
Item = TypeVar("Item")

logger = logging.getLogger(__name__)


class _Place(NamedTuple):
    """Where an array lies."""

    shard: Path
    kind: np.dtype[Any]
    shape: tuple[int, ...]
    start: int


class ArrayStore:
    """A folder of safetensors shards, which are only ever added, and appear whole or not at all.

    A killed run therefore loses one shard at most. A run that finds another at work waits for it,
    and then computes only what is still missing. A shard's name ends in its checksum, which is
    checked when one of its arrays is first asked for. Those of a damaged shard count as missing.

    No shard stays open, since a large cohort has more of them than a process may open.
    """

    shard_size: int | None = None
    """How many arrays a shard holds, if not `SHARD_SIZE`."""

    def __init__(self, folder: Path, checked: Iterable[str] = ()) -> None:
        self.folder = folder
        self._checked = set(checked)
        self._seen: set[str] = set()
        self._shards: dict[str, dict[str, _Place]] = {}
        self._shard_of: dict[str, str] = {}
        self._list_new_shards()

    def __reduce__(self) -> tuple[type["ArrayStore"], tuple[Path, set[str]]]:
        """A worker process lists the shards for itself."""
        return type(self), (self.folder, self._checked)

    def __contains__(self, key: str) -> bool:
        while (name := self._shard_of.get(key)) and name not in self._checked:
            self._check(name)
        return name is not None

    def __getitem__(self, key: str) -> NDArray[Any]:
        if key not in self:
            raise KeyError(key)
        place = self._shards[self._shard_of[key]][key]
        array = np.empty(place.shape, place.kind)
        # Mapped pages would count as the process's memory, and grow with the cohort.
        with place.shard.open("rb") as stream:
            stream.seek(place.start)
            is_whole = stream.readinto(array.reshape(-1).view(np.uint8).data) == array.nbytes
        require(is_whole, f"{place.shard} was cut short while in use. Start again.")
        return array

    def stacked(self, keys: Sequence[str]) -> NDArray[Any]:
        """These arrays of one shape along a new first axis. `np.stack` would hold them twice."""
        first = self[keys[0]]
        stacked = np.empty((len(keys), *first.shape), first.dtype)
        for row, key in enumerate(keys):
            array = self[key] if row else first
            # The assignment would broadcast or round another kind of array without a word.
            assert (array.shape, array.dtype) == (first.shape, first.dtype)
            stacked[row] = array
        return stacked

    def fill(
        self,
        items: Mapping[str, Item],
        compute: Callable[[list[Item]], Sequence[NDArray[Any] | None]],
        description: str,
    ) -> None:
        """Store `compute`'s array for each missing key. One whose result is None stays missing."""
        if all(key in self for key in items):
            return
        with self._writing_alone():
            missing = [key for key in items if key not in self]
            step = self.shard_size or SHARD_SIZE
            with progress_bar(description, total=len(missing)) as progress:
                for start in range(0, len(missing), step):
                    keys = missing[start : start + step]
                    results = zip(keys, compute([items[key] for key in keys]), strict=True)
                    if arrays := {key: array for key, array in results if array is not None}:
                        self._add_shard(arrays)
                    progress.update(len(keys))

    def _writing_alone(self) -> AbstractContextManager[Any]:
        """Wait for any other writer, and list what was written before and within the block."""
        with ExitStack() as held:
            with writing(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                # All who share the cache take this lock. Older filelock keeps it for its owner.
                lock = FileLock(self.folder / "lock", mode=0o666)
                try:
                    held.enter_context(lock.acquire(timeout=SILENT_WAIT_SECONDS))
                except Timeout:
                    logger.info("Waiting for another run that is filling the same cache.")
                    held.enter_context(lock)
            for leftover in self.folder.glob(f"*{PARTIAL_SUFFIX}"):
                _remove(leftover)
            self._list_new_shards()
            held.callback(self._list_new_shards)
            return held.pop_all()

    def _add_shard(self, arrays: dict[str, NDArray[Any]]) -> None:
        # safetensors' own writer makes files that only their owner can read.
        content = save(arrays)
        file = self.folder / f"{uuid.uuid4().hex}-{zlib.crc32(content):08x}.safetensors"
        with writing(file), replacing(file) as partial:
            partial.write_bytes(content)
        self._checked.add(file.name)

    def _list_new_shards(self) -> None:
        for name in sorted({file.name for file in self.folder.glob("*.safetensors")} - self._seen):
            self._seen.add(name)
            try:
                self._shards[name] = _places_in(self.folder / name)
            except OSError:
                continue  # Another user's, perhaps. Its arrays are computed again.
            except (SafetensorError, TypeError, ValueError):
                _discard(self.folder / name)
                continue
            self._shard_of.update(dict.fromkeys(self._shards[name], name))

    def _check(self, name: str) -> None:
        with suppress(OSError):  # Another run may have discarded it.
            if name.endswith(f"-{_checksum(self.folder / name):08x}.safetensors"):
                self._checked.add(name)
                return
            _discard(self.folder / name)
        del self._shards[name]
        self._shard_of = {key: other for other, shard in self._shards.items() for key in shard}


class MemoryStore(ArrayStore):
    """Keeps its arrays in memory, and writes nothing."""

    def __init__(self) -> None:
        self._arrays: dict[str, NDArray[Any]] = {}
        self.size = 0
        """In bytes."""

    def __contains__(self, key: str) -> bool:
        return key in self._arrays

    def __getitem__(self, key: str) -> NDArray[Any]:
        return self._arrays[key]

    def _writing_alone(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _add_shard(self, arrays: dict[str, NDArray[Any]]) -> None:
        self._arrays |= arrays
        self.size += sum(array.nbytes for array in arrays.values())


def _places_in(shard: Path) -> dict[str, _Place]:
    """A safetensors file ends with its arrays, which follow each other without a gap."""
    places, end = {}, shard.stat().st_size
    with safe_open(shard, "numpy", backend="pread") as opened:
        for key in reversed(opened.offset_keys()):
            stored = opened.get_slice(key)
            kind, shape = _numpy_type(stored.get_dtype()), tuple(stored.get_shape())
            end -= kind.itemsize * math.prod(shape)
            places[key] = _Place(shard, kind, shape, end)
    return places


@cache
def _numpy_type(name: str) -> np.dtype[Any]:
    """From safetensors' name for it, such as F16 or U8."""
    return np.dtype(bool if name == "BOOL" else f"<{name[0].lower()}{int(name[1:]) // 8}")


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while piece := stream.read(2**20):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def _discard(shard: Path) -> None:
    logger.warning(f"{shard} is damaged. What it held is computed again.")
    _remove(shard)


def _remove(file: Path) -> None:
    with suppress(OSError):  # Another user's file may stay, since it is never used.
        file.unlink()


@contextmanager
def writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename or target}: {error.strerror or error}. The cache needs "
            "room and your permission to write; --data.cache_dir puts it elsewhere."
        ) from error
