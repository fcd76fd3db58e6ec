"""Finds the scanned sector among a frame's black margins, text and scales."""

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

# A change here changes the pixels that saved models see, so it needs a new setting.
WORKING_SIDE = 384
BRIGHTEST_BACKGROUND, BACKGROUND_SHARE, NOISE = 32, 0.03, 2
THINNEST_TISSUE, MARGIN = 15, 8
"""In pixels at the working size. Letters, rulers and grey scales are thinner."""
SMALLEST_PART, SMALLEST_SECTOR = 0.05, 0.05
"""A part's share of the largest part, and the sector's share of the frame."""


def cropped_to_sector(picture: PIL.Image.Image) -> tuple[PIL.Image.Image, int, int]:
    """The box around the sector, black outside it, with its left and top. Without one, all."""
    pixels = np.asarray(picture)
    inside = _sector(picture)
    if inside is None:
        return picture, 0, 0
    mask = cv2.resize(inside, picture.size, interpolation=cv2.INTER_NEAREST_EXACT)
    left, top, width, height = cv2.boundingRect(mask)
    kept = pixels * (mask if pixels.ndim == 2 else mask[..., None])
    return PIL.Image.fromarray(kept[top : top + height, left : left + width]), left, top


def _sector(picture: PIL.Image.Image) -> NDArray[np.uint8] | None:
    """The convex hull of all thick, lit parts, since fluid and shadows cut tissue into pieces."""
    scale = WORKING_SIDE / max(picture.size)
    width, height = (max(1, round(scale * length)) for length in picture.size)
    small = np.asarray(picture.resize((width, height), PIL.Image.Resampling.BOX))
    levels = np.atleast_3d(small).max(axis=2)
    lit = (levels > _background(levels) + NOISE).astype(np.uint8)
    thick = cv2.morphologyEx(lit, cv2.MORPH_OPEN, np.ones((THINNEST_TISSUE,) * 2), borderValue=(0,))
    parts, _ = cv2.findContours(thick, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not parts:
        return None
    smallest = SMALLEST_PART * max(map(cv2.contourArea, parts))
    hull = cv2.convexHull(np.concatenate([p for p in parts if cv2.contourArea(p) >= smallest]))
    if cv2.contourArea(hull) < SMALLEST_SECTOR * lit.size:
        return None
    filled = cv2.fillConvexPoly(np.zeros_like(lit), hull, (1,))
    return np.asarray(cv2.dilate(filled, np.ones((2 * MARGIN + 1,) * 2)), np.uint8)


def _background(levels: NDArray[np.uint8]) -> int:
    """The darkest common level. Video, and some scanners, paint the margins dark grey."""
    counts = np.bincount(levels.ravel())[: BRIGHTEST_BACKGROUND + 1]
    return int((counts >= BACKGROUND_SHARE * levels.size).argmax())
