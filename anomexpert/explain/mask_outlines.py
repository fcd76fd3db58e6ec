"""A case's own masks, as lines over its images. They are read only after the prediction."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from anomexpert.data.cases import Image
from anomexpert.data.images.outlines import read_outline
from anomexpert.data.images.shown import ShownImage
from anomexpert.data.names import without_roots
from anomexpert.errors import InputError

# A contour runs through the centres of pixels, so a small mask is enlarged to this side first.
TRACED_SIDE = 720


def with_outlines(
    shown: dict[Image, ShownImage], images: Iterable[Image]
) -> dict[Image, ShownImage]:
    """A mask that cannot be drawn costs no page: the image's name then says why."""
    masked = {image for image in images if image.mask and image in shown}
    return shown | {image: _outlined(shown[image], image) for image in masked}


def _outlined(shown: ShownImage, image: Image) -> ShownImage:
    if shown.pixels is None or (view := shown.view) is None:
        return shown
    try:
        inside = read_outline(image, view)
    except InputError as error:
        why = without_roots(error, [image.mask.parent] if isinstance(image.mask, Path) else [])
        return replace(shown, name=f"{shown.name}. Its mask is not drawn. {why}")
    seen = inside[view.top : view.top + view.height, view.left : view.left + view.width]
    if inside.any() and not seen.any():
        return replace(shown, name=f"{shown.name}. Its mask lies outside what the model sees.")
    height, width = shown.pixels.shape[:2]
    return replace(shown, outline=_svg_path(seen, width, height))


def _svg_path(inside: NDArray[np.bool_], width: int, height: int) -> str:
    """The edges of a mask that is stretched to this size, with those of its holes."""
    factor = math.ceil(TRACED_SIDE / max(inside.shape))
    large = inside.repeat(factor, axis=0).repeat(factor, axis=1).astype(np.uint8)
    scale = np.array([width, height]) / large.shape[::-1]
    contours, _ = cv2.findContours(large, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # Single pixels' steps would only make the line ragged, and the page large.
    polygons = [(cv2.approxPolyDP(line, factor, True)[:, 0] + 0.5) * scale for line in contours]
    return "".join(f"M{' '.join(f'{x:.1f},{y:.1f}' for x, y in points)}Z" for points in polygons)
