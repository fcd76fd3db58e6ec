"""Reads a mask file as its author meant it, in whichever way a drawing tool has saved it."""

import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from anomexpert.data.images import stills
from anomexpert.data.images.readers import (
    ImageReading,
    inspect,
    is_image_file,
    kind_of,
    read_pictures,
)
from anomexpert.errors import require

_FORMAT_NAMES = {".nrrd": "NRRD", ".nhdr": "NRRD", ".nii": "NIfTI"}
_FORMAT_NAMES |= {".mha": "MetaImage", ".mhd": "MetaImage"}
_REMEMBERED_MASKS = 2**18
# Masks that count their classes from 1 stay below this value.
_MOST_CLASSES = 32
_IGNORE_VALUES = (255, 65535)
# Resizing leaves faint ripples around a mask's edge, and JPEG leaves stronger ones.
_FAINTEST_SHARE, _FAINTEST_SHARE_IN_JPEG = 1 / 8, 1 / 4
_LEAST_BLACK_BORDER = 0.25
_MOST_COLOURS, _MOST_MIDTONES = 64, 0.15
# Half the width of the thickest line: in pixels, or as a share of the longer side if that is more.
_LINE_RADIUS, _LINE_RADIUS_SHARE = 2, 0.008
# A line that is not closed covers only a small part of its convex hull.
_LEAST_SHARE_OF_HULL, _FEWEST_LINE_PIXELS = 0.25, 20


class MaskFile(NamedTuple):
    """A mask in a kilobyte or so, so that those of a whole cohort stay in memory."""

    width: int
    height: int
    marks_something: bool
    ignores_white: bool
    """Whether it has small class numbers, beside which its 255 means "ignore"."""
    marks_only_white: bool
    """Whether it holds only 0 and 255."""
    packed: bytes

    def inside(self) -> NDArray[np.bool_]:
        """(height, width)."""
        bits = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        shape = self.height, self.width
        return np.unpackbits(bits, count=self.height * self.width).reshape(shape).astype(bool)


class _Stored(NamedTuple):
    numbers: NDArray[Any] | None
    """Each pixel's exact grey level or place in the palette, if the file stores one."""
    colours: NDArray[Any]
    """(height, width, channels)."""
    is_jpeg: bool = False


def read_mask(file: Path) -> MaskFile:
    """A file is decoded only once, unless it changes."""
    status = file.stat()
    return _decoded(file.absolute(), (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(_REMEMBERED_MASKS)
def _decoded(file: Path, version: object) -> MaskFile:
    numbers, colours, is_jpeg = _stored_pixels(file)
    values = set() if numbers is None else set(np.unique(numbers[numbers != 0]).tolist())
    classes = values.difference(_IGNORE_VALUES)
    ignores_white = values > classes and 0 < max(classes, default=0) < _MOST_CLASSES
    if numbers is not None and ignores_white:
        colours = np.where(np.isin(numbers, _IGNORE_VALUES), 0, numbers)[..., None]
    inside = _with_outlines_filled(_unlike_background(colours, is_jpeg))
    height, width = inside.shape
    packed = zlib.compress(np.packbits(inside).tobytes())
    only_white = bool(values) and not classes
    return MaskFile(width, height, bool(inside.any()), ignores_white, only_white, packed)


def _stored_pixels(file: Path) -> _Stored:
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    require(
        is_image_file(file),
        f"its format, {_FORMAT_NAMES.get(suffix, suffix or 'unknown')}, is not one that masks are "
        "read from. Export each mask as a PNG file",
    )
    frames = inspect(file).frames
    require(frames == 1, f"it has {frames} frames. Export the mask as one picture")
    if kind_of(file) != "still":
        (picture,) = read_pictures(file, [0], ImageReading())
        return _Stored(None, np.atleast_3d(np.asarray(picture)))
    picture, is_jpeg = stills.as_stored(file)
    is_plain_grey = picture.mode in ("1", "L") and not (is_jpeg or picture.has_transparency_data)
    if is_plain_grey or picture.mode.startswith(("I", "F")):
        # A mask in floating point may have NaN where nothing is marked.
        numbers = np.nan_to_num(np.asarray(picture.convert("L") if is_plain_grey else picture))
        return _Stored(numbers, numbers[..., None])
    colours = np.array(picture.convert("RGBA"))
    if np.ptp(colours[..., 3]):
        colours[colours[..., 3] == 0] = 0  # What is transparent has no colour.
    is_grey = (colours[..., :3] == colours[..., :1]).all() and not np.ptp(colours[..., 3])
    if is_jpeg or not (is_grey or picture.mode == "P"):
        return _Stored(None, colours, is_jpeg)
    return _Stored(colours[..., 0] if is_grey else np.asarray(picture), colours)


def _background(colours: NDArray[Any]) -> NDArray[Any]:
    """The colour of most of the border, or black if that has a quarter of it."""
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    if (border == border[0]).all():  # Counting colours takes longer than decoding the file.
        return np.asarray(border[0])
    found, counts = np.unique(border, axis=0, return_counts=True)
    is_black = ~found[:, :3].any(axis=1) & (counts >= _LEAST_BLACK_BORDER * len(border))
    return np.asarray(found[(counts + is_black * len(border)).argmax()])


def _unlike_background(colours: NDArray[Any], is_jpeg: bool) -> NDArray[np.bool_]:
    distance = np.abs(colours.astype(np.float32) - _background(colours).astype(np.float32))
    distance = distance.max(axis=2)
    farthest = distance.max()
    if farthest < _MOST_CLASSES and not (distance % 1).any():
        return np.asarray(distance > 0)
    inside = distance > farthest * (_FAINTEST_SHARE_IN_JPEG if is_jpeg else _FAINTEST_SHARE)
    midtones = distance[(_FAINTEST_SHARE * farthest < distance) & (distance < farthest / 2)]
    require(
        len(midtones) < _MOST_MIDTONES * distance.size or len(np.unique(distance)) < _MOST_COLOURS,
        "it has the many shades of a scan. Export the mask by itself, without the scan under it",
    )
    return np.asarray(inside)


def _thin_lines(inside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The connected parts that are lines, and not areas."""
    lines = np.zeros_like(inside)
    if not inside.any():
        return lines
    # A finding fills a small part of its image, and only that part is worth measuring.
    left, top, width, height = cv2.boundingRect(inside.astype(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    marked = inside[box].astype(np.uint8)
    radius = max(_LINE_RADIUS, _LINE_RADIUS_SHARE * max(inside.shape))
    # Lines are thicker where they bend or meet, so a few deep pixels do not make an area.
    deep = cv2.distanceTransform(np.pad(marked, 1), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) > radius
    count, parts = cv2.connectedComponents(marked, connectivity=8)
    sizes = np.bincount(parts[inside[box]], minlength=count)
    are_thin = np.bincount(parts[deep[1:-1, 1:-1]], minlength=count) < 0.1 * sizes
    lines[box] = are_thin[parts.astype(int)]
    return lines


def _with_outlines_filled(inside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Fill what thin lines enclose. A thick ring, such as a heart's wall, keeps its hole."""
    lines = _thin_lines(inside)
    if not lines.any():
        return inside
    # The frame's edge may close an outline, so all regions but the largest count as enclosed.
    _, regions = cv2.connectedComponents((~lines).astype(np.uint8), connectivity=4)
    filled = inside | (regions != np.bincount(regions[~lines], minlength=1).argmax())
    if (lines == inside).all() and (filled == inside).all() and lines.sum() >= _FEWEST_LINE_PIXELS:
        hull = cv2.convexHull(np.argwhere(lines).astype(np.int32))
        require(
            lines.sum() >= _LEAST_SHARE_OF_HULL * cv2.contourArea(hull),
            "it holds only thin lines or dots, which enclose nothing. Close or fill the outline",
        )
    return np.asarray(filled)
