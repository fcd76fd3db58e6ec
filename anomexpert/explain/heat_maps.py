"""A heat map as a see-through layer over its image."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import matplotlib
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from torch import Tensor

from anomexpert.data.cases import Image
from anomexpert.data.images.shown import ShownImage
from anomexpert.inference.decision import Prediction
from anomexpert.inference.pointing import mapped_images

# Its lightness rises evenly, so it reads alike with any colour blindness. page.css has its legend.
COLOURS = "viridis"
MOST_OPAQUE, LEVELS, LAYER_SIDE = 0.5, 32, 160


def meaning_of_colour(of_novelty: bool) -> str:
    """What a legend says of the maps."""
    shown = (
        "where each image is least like the normal training images"
        if of_novelty
        else "where the model reads each image most closely"
    )
    return (
        f"The colour shows {shown}. Every image has such a place, a normal one too, so the colour "
        "alone does not mark an anomaly."
    )


def heat_layer(heat_map: Tensor, size: tuple[int, int]) -> PIL.Image.Image:
    """A picture of this width and height. Where the weight is zero, it is clear."""
    smooth = PIL.Image.fromarray(heat_map.numpy()).resize(size, PIL.Image.Resampling.BICUBIC)
    # Few levels keep a page with many images small, and a palette makes it quick to write.
    layer = PIL.Image.fromarray((np.asarray(smooth).clip(0, 1) * LEVELS).round().astype(np.uint8))
    layer.putpalette(_palette(), "RGBA")
    return layer


@cache
def _palette() -> bytes:
    weights = np.linspace(0, 1, LEVELS + 1)
    opacity = MOST_OPAQUE * (3 * weights).clip(max=1)
    return np.asarray(matplotlib.colormaps[COLOURS](weights, opacity, bytes=True)).tobytes()


def overlaid(pixels: NDArray[Any], heat_map: Tensor) -> NDArray[Any]:
    """RGB pixels of an image as the model reads it, at any size, under its heat map."""
    picture = PIL.Image.fromarray(pixels).convert("RGBA")
    picture.alpha_composite(heat_layer(heat_map, picture.size).convert("RGBA"))
    return np.asarray(picture.convert("RGB"))


def with_heat_maps(
    shown: dict[Image, ShownImage], predictions: Sequence[Prediction]
) -> dict[Image, ShownImage]:
    shown = dict(shown)
    for image, heat_map, _ in mapped_images(predictions):
        if image in shown and (pixels := shown[image].pixels) is not None:
            height, width = pixels.shape[:2]
            scale = LAYER_SIDE / max(width, height)
            size = max(1, round(scale * width)), max(1, round(scale * height))
            shown[image] = replace(shown[image], heat=heat_layer(heat_map, size))
    return shown
