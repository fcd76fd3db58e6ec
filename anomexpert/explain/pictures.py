"""Images as a page or a figure shows them."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from anomexpert.data.cases import Image
from anomexpert.data.images.cache import ImageCache
from anomexpert.module import CaseClassifier

Pictures = dict[Image, NDArray[Any]]


def pictures_of(images: Sequence[Image], cache: ImageCache, side: int, square: bool) -> Pictures:
    """Empty for feature bags."""
    if cache.reading.feature_bags:
        return {}
    store = cache.pixels(images, side, for_cropping=not square)
    return {image: store[key] for image, key in zip(images, cache.keys(images), strict=True)}


def prototype_title(model: CaseClassifier, number: int) -> str:
    name = model.prototype_names.get(number)
    return f"{name} (P{number})" if name else f"P{number}"
