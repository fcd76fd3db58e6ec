"""Each image is decoded once, and goes through a frozen backbone once."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from platformdirs import user_cache_path

from anomexpert.data.cases import Case, Image
from anomexpert.data.readers import read_picture
from anomexpert.data.store import ArrayStore
from anomexpert.encoders import Encoder
from anomexpert.errors import first_line

CACHE_FORMAT = 1
# A CPU is fastest while the activations fit its cache.
CPU_BATCH, GPU_BATCH = 4, 64
Item = TypeVar("Item")


class ImageCache:
    """Pixels and features, keyed by a file's content and by the preprocessing.

    A file is hashed again only when its path, size, or modification or change time is new. An
    image that cannot be read is left out of the stores, and its reason is kept in `unreadable`.
    """

    def __init__(self, folder: str | Path | None) -> None:
        root = Path(folder) if folder else user_cache_path("anomexpert")
        self.folder = root / f"v{CACHE_FORMAT}"
        self.unreadable: dict[Path, str] = {}
        self._digests: dict[Path, str] = {}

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

        def decode(image: Image) -> NDArray[Any]:
            picture = read_picture(image.file)
            size = (side, side)
            if for_cropping:
                scale = min(1.0, side / math.sqrt(picture.width * picture.height))
                size = (math.ceil(scale * picture.width), math.ceil(scale * picture.height))
            return np.asarray(picture.resize(size, PIL.Image.Resampling.BILINEAR))

        store = ArrayStore(self.folder / f"pixels-{side}{'-for-cropping' * for_cropping}")
        wanted = dict(zip(self.keys(images), images, strict=True))
        store.fill(wanted, self._each(decode, lambda image: image.file), "Decoding images")
        return store

    def features(self, images: Sequence[Image], encoder: Encoder) -> ArrayStore:
        """The float32 features of a frozen encoder's backbone, computed on the encoder's device."""
        device = encoder.pixel_mean.device
        store = ArrayStore(self.folder / f"features-{encoder.fingerprint()}-{device.type}")
        missing = {
            key: image
            for key, image in zip(self.keys(images), images, strict=True)
            if key not in store
        }
        if not missing:
            return store
        pixels = self.pixels(list(missing.values()), encoder.config.image_size)

        step = CPU_BATCH if device.type == "cpu" else GPU_BATCH

        @torch.no_grad()
        def encode(keys: list[str]) -> list[NDArray[Any]]:
            features: list[NDArray[Any]] = []
            for start in range(0, len(keys), step):
                batch = stack_pixels([pixels[key] for key in keys[start : start + step]])
                encoded = encoder.backbone_features(batch.to(device))
                features.extend(encoded.contiguous().cpu().numpy())
            return features

        store.fill({key: key for key in missing if key in pixels}, encode, "Encoding images")
        return store

    def size_in_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob("*/*.safetensors"))

    def _identify(self, files: list[Path]) -> None:
        def stamp(file: Path) -> str:
            status = file.stat()
            state = (str(file.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            return hashlib.sha256(ascii(state).encode()).hexdigest()[:32]

        def digest(file: Path) -> NDArray[Any]:
            with file.open("rb") as stream:
                return np.frombuffer(hashlib.file_digest(stream, "sha256").digest()[:16], np.uint8)

        store = ArrayStore(self.folder / "digests")
        stamps = [self._attempt(stamp, file, file) for file in files]
        wanted = {key: file for key, file in zip(stamps, files, strict=True) if key}
        store.fill(wanted, self._each(digest, lambda file: file), "Checking files")
        for key, file in zip(stamps, files, strict=True):
            self._digests[file] = store[key].tobytes().hex() if key and key in store else "unread"

    def _each(
        self, work: Callable[[Item], NDArray[Any]], file_of: Callable[[Item], Path]
    ) -> Callable[[list[Item]], list[NDArray[Any] | None]]:
        def in_threads(items: list[Item]) -> list[NDArray[Any] | None]:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                return list(pool.map(lambda item: self._attempt(work, item, file_of(item)), items))

        return in_threads

    def _attempt(self, work: Callable[[Item], Any], item: Item, file: Path) -> Any:
        try:
            return work(item)
        # Decoders raise errors of every kind on a damaged file.
        except Exception as error:
            self.unreadable.setdefault(file, first_line(error))
            return None


def images_of(cases: Iterable[Case]) -> list[Image]:
    return [image for case in cases for image in case.images]


def stack_pixels(pictures: Sequence[NDArray[Any]]) -> torch.Tensor:
    """(images, 1, side, side) if all are grey, and (images, 3, side, side) otherwise."""
    layers = np.broadcast_arrays(*(np.atleast_3d(picture) for picture in pictures))
    return torch.from_numpy(np.stack(layers)).permute(0, 3, 1, 2)
