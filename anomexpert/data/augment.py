"""The paper's training augmentation, as one warp and one look-up table per image.

It differs in two ways from a chain of torchvision transforms. The corners of a rotated crop are
filled with the image around the crop, and the rotation is bilinear.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anomexpert.errors import require

CROP_ASPECTS = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 10
LEVELS = np.arange(256)


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """One image is too little work for threads, and OpenCV's threads do not survive a fork."""
    threads = cv2.getNumThreads()
    if threads > 1:
        cv2.setNumThreads(0)
    try:
        yield
    finally:
        if threads > 1:
            cv2.setNumThreads(threads)


@dataclass(frozen=True)
class Augmentation:
    """Random changes to training images. The defaults are the paper's, except for `flip`.

    Args:
        min_crop_area: The smallest share of the image that a crop keeps.
        flip: The probability of a mirror image, which hides situs and the side of the heart.
        rotation: The largest rotation, in degrees.
        zoom: The largest change of scale.
        brightness: The largest change of brightness.
        contrast: The largest change of contrast.
        grey: The probability that a colour image turns grey.
    """

    min_crop_area: float = 0.4
    flip: float = 0.0
    rotation: float = 15.0
    zoom: float = 0.2
    brightness: float = 0.4
    contrast: float = 0.4
    grey: float = 0.2

    def __post_init__(self) -> None:
        for name in ("flip", "brightness", "contrast", "grey"):
            require(0 <= getattr(self, name) <= 1, f"augmentation.{name} must be from 0 to 1.")
        require(0.01 <= self.min_crop_area <= 1, "augmentation.min_crop_area must be 0.01 to 1.")
        require(0 <= self.zoom < 1, "augmentation.zoom must be from 0 to below 1.")
        require(0 <= self.rotation <= 180, "augmentation.rotation must be from 0 to 180.")

    def source_side(self, side: int) -> int:
        """The resolution at which even the smallest crop has `side` × `side` pixels."""
        return round(side / math.sqrt(self.min_crop_area))

    @_on_one_thread()
    def apply(self, pixels: NDArray[Any], side: int, random: np.random.Generator) -> NDArray[Any]:
        if random.random() < self.grey:
            pixels = _grey(pixels)
        warp = self.draw_warp(pixels.shape[1], pixels.shape[0], side, random)
        # OpenCV puts whole coordinates at the centres of pixels, not at their corners.
        warp[:, 2] += (warp[:, 0] + warp[:, 1] - 1) / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(pixels, warp, (side, side), flags=flags)
        brightness, contrast = 1 + random.uniform(-1, 1, 2) * (self.brightness, self.contrast)
        levels = np.minimum(LEVELS * brightness, 255)
        counts = cv2.calcHist([_grey(warped)], [0], None, [256], [0, 256])
        mean = levels @ counts.ravel() / side**2
        table = np.rint(mean + contrast * (levels - mean)).clip(0, 255).astype(np.uint8)
        return cv2.LUT(warped, table)

    def draw_warp(
        self, width: int, height: int, side: int, random: np.random.Generator
    ) -> NDArray[Any]:
        """Crop, flip, rotation and zoom as one 2 × 3 map from output to source coordinates."""
        crop = self._draw_crop(width, height, random)
        centre = crop / 2 + random.random(2) * ((width, height) - crop)
        mirror = -1 if random.random() < self.flip else 1
        angle = math.radians(random.uniform(-self.rotation, self.rotation))
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        zoom = 1 + random.uniform(-self.zoom, self.zoom)
        linear = np.diag(crop * (mirror, 1) / side) @ turn / zoom
        return np.column_stack([linear, centre - linear @ (side / 2, side / 2)])

    def _draw_crop(self, width: int, height: int, random: np.random.Generator) -> NDArray[Any]:
        low, high = CROP_ASPECTS
        for _ in range(CROP_ATTEMPTS):
            area = width * height * random.uniform(self.min_crop_area, 1)
            aspect = math.exp(random.uniform(math.log(low), math.log(high)))
            crop = np.sqrt([area * aspect, area / aspect])
            if crop[0] <= width and crop[1] <= height:
                return crop
        return np.array([min(width, height * high), min(height, width / low)])


def _grey(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
