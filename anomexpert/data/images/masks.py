"""Finds the segmentation masks among a case's files. Read as scans, they give the label away."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

import numpy as np

from anomexpert.data.cases import Case
from anomexpert.data.images.readers import ImageReading, is_still, read_pictures

_NAMED_AS_MASK = re.compile(
    r"mask|seg|label|anno|contour|outline|truth|(?<![a-z])(gt|roi)(?![a-z])", re.IGNORECASE
)
# A mask compresses far better than the speckle of a scan.
_SHARE_OF_LARGEST_FILE = 0.2
_MOST_COLOURS = 16
# JPEG and smooth resizing blur a mask's black and white by this many grey levels, except at edges.
_BLUR, _SHARE_OF_EDGES = 24, 0.05


def possible_masks(cases: Sequence[Case]) -> Iterator[Path]:
    """The stills that are worth decoding: those named like a mask, and a case's smallest."""
    for case in cases:
        stills = {image.file for image in case.images if is_still(image.file)}
        sizes = {file: file.stat().st_size for file in stills if file.is_file()}
        small = _SHARE_OF_LARGEST_FILE * max(sizes.values(), default=0)
        for file, size in sizes.items():
            if size < small or is_named_as_mask(file):
                yield file


def is_named_as_mask(file: PurePath) -> bool:
    return bool(_NAMED_AS_MASK.search(f"{file.parent.name}/{file.stem}"))


def is_mask(file: Path) -> bool:
    """Whether the picture consists of a few flat colours."""
    (picture,) = read_pictures(file, [0], ImageReading())
    pixels = np.asarray(picture)
    share_between = np.mean((pixels > _BLUR) & (pixels < 255 - _BLUR))
    return picture.getcolors(_MOST_COLOURS) is not None or bool(share_between < _SHARE_OF_EDGES)
