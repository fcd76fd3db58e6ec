"""Each file is hashed once, and each image is decoded once."""

import hashlib
import math
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from platformdirs import user_cache_path

from anomexpert.data.cases import Case, Image
from anomexpert.data.images import dicom
from anomexpert.data.images.bag_files import BagStore, read_bag
from anomexpert.data.images.masks import is_mask
from anomexpert.data.images.readers import Contents, ImageReading, View, inspect, read_views
from anomexpert.data.images.store import ArrayStore, MemoryStore, writing
from anomexpert.errors import first_line, require

CACHE_FORMAT = 3
THUMBNAIL_SIDE = 64
# What `chmod g+ws` sets.
_SHARED_WITH_GROUP = stat.S_IWGRP | stat.S_ISGID
Result = TypeVar("Result")


class ImageCache:
    """Pixels and features, keyed by a file's content and by the preprocessing.

    A file is hashed again only when its path, size, or modification or change time is new. An
    image that cannot be read is left out of the stores, and its reason is kept in `unreadable`.
    """

    def __init__(self, folder: str | Path | None, reading: ImageReading) -> None:
        root = Path(folder) if folder else user_cache_path("anomexpert")
        self.folder = root / f"v{CACHE_FORMAT}"
        self.reading = reading
        self.shows_burned_in = False
        """Whether pages may show the text that lies outside a DICOM file's scan region."""
        self.unreadable: dict[Path, str] = {}
        self._stores: dict[str, ArrayStore] = {}
        self._digests: dict[Path, str] = {}
        self._decoded_views: dict[str, View] = {}

    def private_folder(self) -> Path:
        """`folder`, made if need be. Only its owner may open it, unless it is made for a group."""
        root = self.folder.parent
        with writing(self.folder):
            root.mkdir(0o700, parents=True, exist_ok=True)
            is_shared = root.stat().st_mode & _SHARED_WITH_GROUP == _SHARED_WITH_GROUP
            self.folder.mkdir(0o770 if is_shared else 0o700, exist_ok=True)
        return self.folder

    def keys(self, images: Sequence[Image]) -> list[str]:
        """What each image is stored under. Copies of a file have equal keys."""
        if new := {image.file for image in images if image.file not in self._digests}:
            self._identify(sorted(new))
        return [f"{self._digests[image.file]}-{image.frame}" for image in images]

    def case_keys(self, cases: Sequence[Case]) -> list[list[str]]:
        self.keys(images_of(cases))
        return [self.keys(case.images) for case in cases]

    def pixels(self, images: Sequence[Image], side: int, for_cropping: bool = False) -> ArrayStore:
        """uint8 (height, width) or (height, width, 3) arrays.

        They are `side` × `side`. Those for cropping keep their shape, with at most that area.
        """
        require(
            not self.reading.feature_bags,
            "Feature bags have no pictures, which audit, data.augment, max_upscale and an image "
            "encoder need. Train on them with --config features.",
        )

        def resized(picture: PIL.Image.Image) -> NDArray[Any]:
            size = (side, side)
            if for_cropping:
                scale = min(1.0, side / math.sqrt(picture.width * picture.height))
                size = (math.ceil(scale * picture.width), math.ceil(scale * picture.height))
            return np.asarray(picture.resize(size, PIL.Image.Resampling.BILINEAR))

        store = self.picture_store(
            f"pixels-{side}-for-cropping" if for_cropping else f"pixels-{side}"
        )
        wanted = dict(zip(self.keys(images), images, strict=True))
        store.fill(wanted, partial(self._decode, convert=resized), "Decoding images")
        self.blame_copies(images)
        return store

    def case_pixels(self, cases: Sequence[Case], side: int) -> Iterator[torch.Tensor]:
        """Each case's images as a model sees them in evaluation."""
        store = self.pixels(images_of(cases), side)
        return (stack_pixels([store[key] for key in keys]) for keys in self.case_keys(cases))

    def contents(self, files: list[Path]) -> dict[Path, Contents]:
        """What each file holds, if that can be read."""
        found = self._facts("contents", inspect, files, "Counting frames")
        return {file: Contents(int(row[0]), *map(bool, row[1:])) for file, row in found.items()}

    def masks_among(self, files: list[Path]) -> list[Path]:
        found = self._facts("masks", lambda file: [is_mask(file)], files, "Looking for masks")
        return [file for file, row in found.items() if row[0]]

    def patient_ids(self, files: list[Path]) -> dict[Path, str]:
        """Each file's DICOM PatientID, or the empty string."""

        def letters(file: Path) -> list[int]:
            is_dicom = dicom.looks_like_dicom(file)
            return list(
                map(ord, dicom.study_of(dicom.read_header(file)).patient if is_dicom else "")
            )

        found = self._facts("patients", letters, files, "Reading DICOM headers")
        return {file: "".join(map(chr, row)) for file, row in found.items()}

    def bag_store(self) -> ArrayStore:
        return self._store("bags", BagStore)

    def bag_shapes(self, files: list[Path]) -> dict[Path, tuple[int, int]]:
        """(instances, width) of each feature bag that can be read."""
        store = self.bag_store()
        self.keys([Image(file) for file in files])
        digests = {file: self._digests[file] for file in files}
        wanted = {digest: file for file, digest in digests.items()}
        store.fill(wanted, partial(self._for_each, read_bag), "Reading bags")
        self.blame_copies([Image(file) for file in files])
        return {file: store[digest].shape for file, digest in digests.items() if digest in store}

    def views(self, images: Sequence[Image]) -> list[View]:
        """Which part of each readable image a model sees."""

        def find(part: list[Image]) -> list[NDArray[Any] | None]:
            unknown = [i for i, key in zip(part, self.keys(part), strict=True) if key not in found]
            self._decode(unknown, lambda picture: np.empty(0))
            return [np.array(found[key]) if key in found else None for key in self.keys(part)]

        store, found, keys = self.picture_store("views"), self._decoded_views, self.keys(images)
        store.fill(dict(zip(keys, images, strict=True)), find, "Measuring images")
        for image, key in zip(images, keys, strict=True):
            require(key in store, f"Cannot read {image.file}: {self.unreadable.get(image.file)}.")
        return [View(*store[key].tolist()) for key in keys]

    def _decode(
        self, images: list[Image], convert: Callable[[PIL.Image.Image], NDArray[Any]]
    ) -> list[NDArray[Any] | None]:
        frames: dict[Path, list[int]] = defaultdict(list)
        for image in sorted(images, key=lambda image: image.frame):
            frames[image.file].append(image.frame)

        def decode_file(file: Path) -> dict[int, NDArray[Any]]:
            arrays, views = {}, read_views(file, frames[file], self.reading)
            for frame, (picture, view) in zip(frames[file], views, strict=True):
                arrays[frame] = convert(picture)
                self._decoded_views[self.keys([Image(file, frame)])[0]] = view
            return arrays

        decoded = dict(zip(frames, self._for_each(decode_file, list(frames)), strict=True))
        return [(decoded[image.file] or {}).get(image.frame) for image in images]

    def size_in_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob("*/*.safetensors"))

    def release_features(self) -> None:
        """Let go of any features that are held in memory. Those on the disk stay there."""
        self._stores = {
            name: store
            for name, store in self._stores.items()
            if not (name.startswith("features") and isinstance(store, MemoryStore))
        }

    def _facts(
        self, name: str, find: Callable[[Path], Sequence[int]], files: list[Path], description: str
    ) -> dict[Path, NDArray[Any]]:
        """What `find` gives for each file that can be read."""
        store, keys = self._store(name), self.keys([Image(file) for file in files])
        compute = partial(self._for_each, lambda file: np.array(find(file), np.int64))
        store.fill(dict(zip(keys, files, strict=True)), compute, description)
        return {file: store[key] for key, file in zip(keys, files, strict=True) if key in store}

    def _identify(self, files: list[Path]) -> None:
        def stamp(file: Path) -> str:
            status = file.stat()
            state = (str(file.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            return hashlib.sha256(ascii(state).encode()).hexdigest()[:32]

        def digest(file: Path) -> NDArray[Any]:
            with file.open("rb") as stream:
                return np.frombuffer(hashlib.file_digest(stream, "sha256").digest()[:16], np.uint8)

        store = self._store("digests")
        stamps = [self._attempt(stamp, file) for file in files]
        wanted = {key: file for key, file in zip(stamps, files, strict=True) if key}
        store.fill(wanted, partial(self._for_each, digest), "Checking files")
        for key, file in zip(stamps, files, strict=True):
            self._digests[file] = store[key].tobytes().hex() if key and key in store else "unread"

    def picture_store(self, name: str) -> ArrayStore:
        """A store of what was made from the pictures, and so depends on how they were read."""
        if self.reading.crop_to_scan:
            name += "-cropped"
        if self.reading.crop_to_sector:
            name += "-sector"
        if any(self.reading.blank_margins):
            name += "-blanked-" + "-".join(map(str, self.reading.blank_margins))
        return self._store(name)

    def _store(self, name: str, kind: type[ArrayStore] = ArrayStore) -> ArrayStore:
        if name not in self._stores:
            self._stores[name] = kind(self.private_folder() / name)
        return self._stores[name]

    def blame_copies(self, images: Sequence[Image]) -> None:
        """Of several copies of a damaged file, only one is decoded."""
        reasons = {self._digests[file]: reason for file, reason in self.unreadable.items()}
        for image in images if reasons else ():
            if reason := reasons.get(self._digests[image.file]):
                self.unreadable.setdefault(image.file, reason)

    def _for_each(self, work: Callable[[Path], Result], files: list[Path]) -> list[Result | None]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(partial(self._attempt, work), files))

    def _attempt(self, work: Callable[[Path], Result], file: Path) -> Result | None:
        if file in self.unreadable:
            return None
        try:
            return work(file)
        # Decoders raise errors of every kind on a damaged file.
        except Exception as error:
            self.unreadable.setdefault(file, first_line(error))
            return None


class _MemoryBagStore(BagStore, MemoryStore):
    """Feature bags in memory."""


class MemoryCache(ImageCache):
    """Writes nothing to disk. It keeps features, and lets go of pixels and patches."""

    def __init__(self, reading: ImageReading) -> None:
        super().__init__(None, reading)

    def size_in_bytes(self) -> int:
        return sum(store.size for store in self._stores.values() if isinstance(store, MemoryStore))

    def _store(self, name: str, kind: type[ArrayStore] = ArrayStore) -> ArrayStore:
        store = _MemoryBagStore() if kind is BagStore else MemoryStore()
        is_large = name.startswith(("pixels", "patches"))
        return store if is_large else self._stores.setdefault(name, store)


def images_of(cases: Iterable[Case]) -> list[Image]:
    return [image for case in cases for image in case.images]


def stack_pixels(pictures: Sequence[NDArray[Any]]) -> torch.Tensor:
    """(images, 1, side, side) if all are grey, and (images, 3, side, side) otherwise."""
    layers = np.broadcast_arrays(*(np.atleast_3d(picture) for picture in pictures))
    return torch.from_numpy(np.stack(layers)).permute(0, 3, 1, 2)
