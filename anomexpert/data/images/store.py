"""Arrays by key, computed once and then memory-mapped."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from tqdm import tqdm

from anomexpert.files.storage import PARTIAL_SUFFIX, replacing

SHARD_SIZE = 512
Item = TypeVar("Item")


class ArrayStore:
    """A folder of safetensors shards, which are only ever added, and appear whole or not at all.

    A killed run therefore loses one shard at most. A run that finds another at work waits for it,
    and then computes only what is still missing.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._shard_of: dict[str, Any] = {}
        self._opened: set[Path] = set()
        self._open_new_shards()

    def __reduce__(self) -> tuple[type["ArrayStore"], tuple[Path]]:
        """A worker process maps the shards for itself."""
        return ArrayStore, (self.folder,)

    def __contains__(self, key: str) -> bool:
        return key in self._shard_of

    def __getitem__(self, key: str) -> NDArray[Any]:
        array: NDArray[Any] = self._shard_of[key].get_tensor(key)
        return array

    def fill(
        self,
        items: Mapping[str, Item],
        compute: Callable[[list[Item]], Sequence[NDArray[Any] | None]],
        description: str,
    ) -> None:
        """Store `compute`'s array for each missing key. One whose result is None stays missing."""
        if all(key in self for key in items):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            for leftover in self.folder.glob(f"*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            self._open_new_shards()
            missing = [key for key in items if key not in self]
            with tqdm(total=len(missing), desc=description, disable=None, leave=False) as progress:
                for start in range(0, len(missing), SHARD_SIZE):
                    keys = missing[start : start + SHARD_SIZE]
                    results = zip(keys, compute([items[key] for key in keys]), strict=True)
                    if arrays := {key: array for key, array in results if array is not None}:
                        with replacing(self.folder / f"{uuid.uuid4().hex}.safetensors") as partial:
                            save_file(arrays, partial)
                    progress.update(len(keys))
            self._open_new_shards()

    def _open_new_shards(self) -> None:
        for file in sorted(set(self.folder.glob("*.safetensors")) - self._opened):
            self._opened.add(file)
            try:
                shard = safe_open(file, framework="numpy")
            except SafetensorError:
                continue  # Cut short, say by an interrupted copy: its arrays are computed again.
            self._shard_of.update(dict.fromkeys(shard.keys(), shard))
