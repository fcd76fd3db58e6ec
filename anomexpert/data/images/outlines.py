"""An expert's outline of a finding: a sheet's `mask`, which is a file or a box."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from anomexpert.data.cases import Box, Case, Image, raise_problems
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.readers import ImageReading, View, read_pictures
from anomexpert.errors import InputError, first_line, require

_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
_BOX = re.compile(rf"[\[(]?{'[,; ]'.join([_NUMBER] * 4)}[\])]?")
# JPEG leaves faint ripples around a mask's edge. Other masks count their classes from 1.
_FAINTEST_SHARE = 1 / 8


def box_in(text: str) -> Box | None:
    """From `x,y,width,height`, or None if the text has another form."""
    found = _BOX.fullmatch(text.strip())
    if found is None:
        return None
    left, top, width, height = (round(float(number)) for number in found.groups())
    return left, top, width, height


def read_outline(image: Image, view: View) -> NDArray[np.bool_]:
    """(file height, file width): whether each pixel of the image's file is in its mask."""
    mask, size = image.mask, (view.file_width, view.file_height)
    about = f"{f'Row {image.row}: the' if image.row else 'The'} mask of {image.file.name}"
    of_image = f"the image has {size[0]} × {size[1]} pixels"
    if isinstance(mask, Path):
        pixels = _mask_pixels(mask, about)
        height, width = pixels.shape
        require(
            (width, height) == size,
            f"{about}, {mask}, has {width} × {height} pixels, and {of_image}. Save it at the "
            "image's size.",
        )
        return np.asarray(pixels > _FAINTEST_SHARE * pixels.max())
    assert mask is not None
    left, top, width, height = mask
    require(
        min(left, top) >= 0 < min(width, height)
        and left + width <= size[0]
        and top + height <= size[1],
        f"{about} is the box {left},{top},{width},{height}, and {of_image}. A box is "
        "x,y,width,height in pixels, and lies within its image.",
    )
    inside = np.zeros(size[::-1], bool)
    inside[top : top + height, left : left + width] = True
    return inside


def _mask_pixels(file: Path, about: str) -> NDArray[Any]:
    require(
        file.is_file(),
        f"{about}, {file}, does not exist. A mask is a file or a box x,y,width,height. Correct it "
        "or leave the cell empty. If the column holds something else, rename it.",
    )
    try:
        (picture,) = read_pictures(file, [0], ImageReading())
    # Decoders raise errors of every kind on a damaged file.
    except Exception as error:
        raise InputError(f"{about}, {file}, cannot be read: {first_line(error)}") from error
    return np.asarray(np.atleast_3d(np.asarray(picture)).max(axis=2))


def outlined(images: Sequence[Image], cache: ImageCache) -> list[Image]:
    """The distinct images whose mask marks something. A bad mask is an error."""
    masked, problems = list(dict.fromkeys(image for image in images if image.mask)), []
    unread = [image for image in masked if (image, image.mask) not in cache.marks_something]
    for image, view in zip(unread, cache.views(unread), strict=True):
        try:
            cache.marks_something[image, image.mask] = bool(read_outline(image, view).any())
        except InputError as error:
            problems.append(str(error))
    raise_problems(problems)
    return [image for image in masked if cache.marks_something[image, image.mask]]


def marks_something(image: Image) -> bool:
    """For an image whose own size is not at hand."""
    if isinstance(image.mask, Path):
        return bool(_mask_pixels(image.mask, f"The mask of {image.file.name}").any())
    return image.mask is not None


def mask_problems(
    cases: Sequence[Case], wanted: int | Literal["all"], cache: ImageCache
) -> list[str]:
    """Every mask must be sound, and the training cases must have as many as are `wanted`."""
    outlined(images_of(cases), cache)
    count = len(outlined(images_of(case for case in cases if case.split == "train"), cache))
    if count >= (1 if wanted == "all" else wanted):
        return []
    return [
        f"data.train_masks is {wanted}, and {count} training images have a mask that marks "
        'something. Fill in the column "mask" and leave sheet.outlines on, or ask for fewer or for '
        '"all".'
    ]


def shares_inside(outline: NDArray[np.bool_], view: View, side: int) -> NDArray[np.float32]:
    """(side, side): how much of each cell of the model's view lies in the outline."""
    seen = outline[view.top : view.top + view.height, view.left : view.left + view.width]
    cells = PIL.Image.fromarray(seen.astype(np.float32))
    return np.array(cells.resize((side, side), PIL.Image.Resampling.BOX))
