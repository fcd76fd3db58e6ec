"""The size at which a model sees images that are small to begin with."""

import math
from collections.abc import Sequence
from statistics import median

from anomexpert.data.cases import Image
from anomexpert.data.images.cache import ImageCache

SAMPLED_IMAGES = 64
# The stride of a convolutional network's last stage.
STEP = 32


def upscaled_side(images: Sequence[Image], cache: ImageCache, factor: float, most: int) -> int:
    """`factor` × the median of √(width · height), to the nearest 32 px, and at most `most`."""
    sample = images[:: len(images) // SAMPLED_IMAGES + 1]
    # These pictures are never enlarged, and are shrunk only where the result is `most` anyway.
    store = cache.pixels(sample, math.ceil((most + STEP) / factor), for_cropping=True)
    sides = [
        math.sqrt(math.prod(store[key].shape[:2])) for key in cache.keys(sample) if key in store
    ]
    return min(most, STEP * max(2, round(factor * median(sides or [most]) / STEP)))
