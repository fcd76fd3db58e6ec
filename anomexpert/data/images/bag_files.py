"""Feature bags: files of (instances, width) numbers, which another tool made of a case's images."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from anomexpert.data.images.store import ArrayStore
from anomexpert.errors import InputError, require, some

# CLAM and TRIDENT write the first, and STAMP the second.
DATASET_NAMES = ("features", "feats")
MAX_INSTANCES, MAX_WIDTH, MAX_VALUES = 1_000_000, 16_384, 500_000_000


class BagStore(ArrayStore):
    """Holds each file whole under its digest, and gives one instance for `DIGEST-ROW`."""

    shard_size = 16
    _latest: tuple[str, NDArray[Any]] | None = None

    def __contains__(self, key: str) -> bool:
        return super().__contains__(key.partition("-")[0])

    def __getitem__(self, key: str) -> NDArray[Any]:
        digest, _, row = key.partition("-")
        # A bag's instances are asked for one after the other.
        if self._latest is None or self._latest[0] != digest:
            self._latest = (digest, super().__getitem__(digest))
        return self._latest[1][int(row)] if row else self._latest[1]


def is_bag(file: Path) -> bool:
    """By its name alone."""
    return file.suffix.lower() in _READERS


def read_bag(file: Path) -> NDArray[np.float32]:
    require(file.stat().st_size, "it is empty")
    with np.errstate(over="ignore"):
        bag = np.array(_READERS[file.suffix.lower()](file), np.float32, order="C")
    broken = np.flatnonzero(~np.isfinite(bag).all(axis=1)).tolist()
    require(not broken, f"it has NaN or infinite values, in the rows {some(broken)}")
    return bag


def _read_npy(file: Path) -> NDArray[Any]:
    # Unlike `np.load`, this reads neither a pickle nor an archive.
    bag: NDArray[Any] = np.lib.format.open_memmap(file, mode="r")
    _require_bag(bag.shape, bag.dtype.kind in "biuf")
    return bag


def _read_pt(file: Path) -> NDArray[Any]:
    try:
        bag = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "it is damaged, or holds more than tensors, and loading that could run code"
        ) from error
    if not isinstance(bag, torch.Tensor):
        raise InputError(f"it holds a {type(bag).__name__}, and a bag is one tensor")
    _require_bag(tuple(bag.shape), not bag.is_complex())
    return bag.detach().float().numpy()


def _read_h5(file: Path) -> NDArray[Any]:
    import h5py

    # Many clusters' file systems have no locks, and nothing is written.
    with h5py.File(file, "r", locking=False) as content:
        names = [name for name in DATASET_NAMES if name in list(content)]
        require(
            len(names) == 1,
            f"it needs one dataset named 'features' or 'feats', and has {some(content) or 'none'}",
        )
        is_link = not isinstance(content.get(names[0], getlink=True), h5py.HardLink)
        bag = None if is_link else content[names[0]]
        # The cache knows a bag by this file's content, and would miss a change in another.
        if not isinstance(bag, h5py.Dataset) or bag.is_virtual or bag.external:
            raise InputError(f"its {names[0]!r} is not an array that the file itself holds")
        _require_bag(bag.shape or (), bag.dtype.kind in "biuf")
        return np.asarray(bag)


def _require_bag(shape: tuple[int, ...], is_real: bool) -> None:
    require(0 not in shape, f"it is an empty bag, of shape {shape}")
    require(len(shape) == 2, f"its shape is {shape}, and a bag's is (instances, width)")
    require(is_real, "its values are not real numbers")
    instances, width = shape
    require(
        instances <= MAX_INSTANCES and width <= MAX_WIDTH and instances * width <= MAX_VALUES,
        f"its shape is {shape}, and the limits are {MAX_INSTANCES:,} instances, a width of "
        f"{MAX_WIDTH:,} and {MAX_VALUES:,} values",
    )


_READERS = {".npy": _read_npy, ".pt": _read_pt, ".h5": _read_h5}
