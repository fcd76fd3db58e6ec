"""Each image goes through a frozen backbone once, and what comes out stays in the cache."""

import math
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from anomexpert.data.cases import Image
from anomexpert.data.images.cache import ImageCache, stack_pixels
from anomexpert.data.images.store import ArrayStore, MemoryStore
from anomexpert.errors import require
from anomexpert.linear import QuickLinearLayers
from anomexpert.progress import progress_bar

# A CPU is fastest while the activations fit its cache.
CPU_BATCH, GPU_BATCH = 4, 64


class FeatureExtractor(Protocol):
    """What the cache needs of a frozen encoder."""

    @property
    def image_size(self) -> int: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def feature_width(self) -> int | None:
        """The width of the feature bags that it takes, or None if it takes pixels."""

    @property
    def patch_shape(self) -> tuple[int, int] | None:
        """(patches, width), if its features are read out of patches."""

    @property
    def uses_bfloat16(self) -> bool: ...

    def backbone_output(self, pixels: torch.Tensor) -> torch.Tensor:
        """(images, 1 or 3, side, side) uint8 → (images, width): the features, and any patches."""

    def read_patches(self, output: torch.Tensor) -> torch.Tensor:
        """From a `backbone_output` with patches to the features."""

    def fingerprint(self) -> str:
        """A digest of all that the features depend on, besides the pixels."""

    def backbone_fingerprint(self) -> str:
        """The same, for `backbone_output`."""


def feature_store(cache: ImageCache, encoder: FeatureExtractor, device_type: str) -> ArrayStore:
    return cache.picture_store(f"features-{encoder.fingerprint()}-{device_type}")


def cached_features(
    cache: ImageCache, images: Sequence[Image], encoder: FeatureExtractor
) -> ArrayStore:
    """The float32 features of a frozen encoder's backbone, computed on the encoder's device."""
    if cache.reading.feature_bags or encoder.feature_width:
        return _given_features(cache, images, encoder.feature_width)
    store = feature_store(cache, encoder, encoder.device.type)
    wanted = dict(zip(cache.keys(images), images, strict=True))
    if not encoder.patch_shape:
        _fill_with_outputs(store, wanted, cache, encoder)
    elif missing := [image for key, image in wanted.items() if key not in store]:
        name = _name_of_patches(encoder)
        _require_room(cache, name, missing, encoder)
        store.fill(wanted, partial(_read_out, cache, name, encoder), "Reading out")
    cache.blame_copies(images)
    return store


def cached_patches(
    cache: ImageCache, images: Sequence[Image], encoder: FeatureExtractor
) -> ArrayStore:
    """Each image's `backbone_output`, in float16. It serves every localiser."""
    name = _name_of_patches(encoder)
    _require_room(cache, name, images, encoder)
    store = _filled_with_patches(cache, name, encoder, images)
    cache.blame_copies(images)
    return store


def _name_of_patches(encoder: FeatureExtractor) -> str:
    """This reads all the backbone's weights, which is too slow to repeat for each shard."""
    return f"patches-{encoder.backbone_fingerprint()}-{encoder.device.type}"


def _filled_with_patches(
    cache: ImageCache, name: str, encoder: FeatureExtractor, images: Sequence[Image]
) -> ArrayStore:
    store, wanted = cache.picture_store(name), dict(zip(cache.keys(images), images, strict=True))
    _fill_with_outputs(store, wanted, cache, encoder)
    return store


def _fill_with_outputs(
    store: ArrayStore, wanted: dict[str, Image], cache: ImageCache, encoder: FeatureExtractor
) -> None:
    """The store's own bar would move only once for each shard, which can take minutes."""
    if missing := sum(key not in store for key in wanted):
        with progress_bar("Encoding images", total=missing) as bar:
            store.fill(wanted, partial(_encode, cache, encoder, bar.update), "Encoding images")


def _encode(
    cache: ImageCache,
    encoder: FeatureExtractor,
    count: Callable[[int], object],
    images: list[Image],
) -> list[NDArray[Any] | None]:
    def encode(pictures: list[NDArray[Any]]) -> torch.Tensor:
        # In bfloat16 it would find no layer to speed up, and slow down every other operation.
        with nullcontext() if encoder.uses_bfloat16 else QuickLinearLayers():
            output = encoder.backbone_output(stack_pixels(pictures).to(encoder.device))
        count(len(pictures))
        return output.half() if encoder.patch_shape else output

    pixels = cache.pixels(images, encoder.image_size)
    return _in_batches(encode, pixels, cache.keys(images), encoder.device)


def _read_out(
    cache: ImageCache, name: str, encoder: FeatureExtractor, images: list[Image]
) -> list[NDArray[Any] | None]:
    def features(arrays: list[NDArray[Any]]) -> torch.Tensor:
        return encoder.read_patches(torch.from_numpy(np.stack(arrays)).to(encoder.device).float())

    patches = _filled_with_patches(cache, name, encoder, images)
    return _in_batches(features, patches, cache.keys(images), encoder.device)


def _require_room(
    cache: ImageCache, name: str, images: Sequence[Image], encoder: FeatureExtractor
) -> None:
    """The disk must hold the patches that the store of this name lacks, and their pixels."""
    store = cache.picture_store(name)
    each = 2 * math.prod(encoder.patch_shape or ()) + encoder.image_size**2
    needed = each * sum(key not in store for key in set(cache.keys(images)))
    if needed and not isinstance(store, MemoryStore):
        free = shutil.disk_usage(cache.folder).free
        require(
            needed < free,
            f"The cache needs {needed / 1e6:,.0f} MB more, at {each / 1e3:,.0f} kB an image, "
            f"and {cache.folder} has {free / 1e6:,.0f} MB free. Make room, or put it elsewhere "
            "with --data.cache_dir.",
        )


def _given_features(cache: ImageCache, images: Sequence[Image], width: int | None) -> ArrayStore:
    require(
        cache.reading.feature_bags and width,
        "Feature bags need both data.reading.feature_bags and model.encoder.feature_width, "
        "and images need neither. --config features sets both.",
    )
    files = list(dict.fromkeys(image.file for image in images))
    for file, (_, found) in cache.bag_shapes(files).items():
        require(found == width, f"{file} has a width of {found}, and the model takes {width}.")
    return cache.bag_store()


@torch.no_grad()
def _in_batches(
    compute: Callable[[list[NDArray[Any]]], torch.Tensor],
    inputs: ArrayStore,
    keys: list[str],
    device: torch.device,
) -> list[NDArray[Any] | None]:
    """The result for each key that has an input."""
    step = CPU_BATCH if device.type == "cpu" else GPU_BATCH
    readable, results = [key for key in keys if key in inputs], dict[str, NDArray[Any]]()
    for start in range(0, len(readable), step):
        batch = readable[start : start + step]
        computed = compute([inputs[key] for key in batch]).contiguous().cpu()
        results.update(zip(batch, computed.numpy(), strict=True))
    return [results.get(key) for key in keys]
