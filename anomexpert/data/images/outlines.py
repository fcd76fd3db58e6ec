"""An expert's outline of a finding: a sheet's `mask`, which is a file or a box."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from anomexpert.data.cases import Box, Case, Image, raise_problems
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.mask_files import MaskFile, read_mask
from anomexpert.data.images.readers import View
from anomexpert.errors import InputError, first_line, require

_NUMBER = r"\s*(-?(?:\d+(?:\.\d+)?|\.\d+))\s*"
_BOX = re.compile(rf"[\[(]?{'[,; ]'.join([_NUMBER] * 4)}[\])]?")


def box_in(text: str) -> Box | str | None:
    """From `x,y,width,height`, or None if the text has another form.

    A box in fractions of the image stays text, and is refused where masks are used. Some tools
    give its corner and others its centre, and the numbers do not say which.
    """
    found = _BOX.fullmatch(text.strip())
    if found is None:
        return None
    numbers = list(map(float, found.groups()))
    if max(numbers) <= 1 and "." in text:
        return text
    left, top, width, height = map(round, numbers)
    return left, top, width, height


def read_outline(image: Image, view: View) -> NDArray[np.bool_]:
    """(file height, file width): whether each pixel of the image's file is in its mask."""
    mask = _checked_mask(image, view)
    if isinstance(mask, MaskFile):
        return mask.inside()
    left, top, width, height = mask
    inside = np.zeros((view.file_height, view.file_width), bool)
    inside[top : top + height, left : left + width] = True
    return inside


def _checked_mask(image: Image, view: View) -> MaskFile | Box:
    mask, size = image.mask, (view.file_width, view.file_height)
    of_image = f"the image has {size[0]} × {size[1]} pixels"
    if isinstance(mask, Path):
        found = _mask_file(image, mask)
        require(
            (found.width, found.height) == size,
            f"{_about(image)}, {mask}, has {found.width} × {found.height} pixels, and {of_image}. "
            "Save it at the image's size.",
        )
        return found
    if not isinstance(mask, tuple):
        raise InputError(
            f"{_about(image)} is {mask!r}, which seems to be in fractions of the image. Give the "
            "box in pixels, as x,y,width,height from its top left corner."
        )
    left, top, width, height = mask
    require(
        min(left, top) >= 0 < min(width, height)
        and left + width <= size[0]
        and top + height <= size[1],
        f"{_about(image)} is the box {left},{top},{width},{height}, and {of_image}. A box is "
        "x,y,width,height in pixels, and lies within its image.",
    )
    return mask


def _about(image: Image) -> str:
    return f"{f'Row {image.row}: the' if image.row else 'The'} mask of {image.file.name}"


def _mask_file(image: Image, file: Path) -> MaskFile:
    require(
        file.is_file(),
        f"{_about(image)}, {file}, does not exist. A mask is a file or a box x,y,width,height. "
        "Correct it or leave the cell empty. If the column holds something else, rename it.",
    )
    try:
        return read_mask(file)
    # Decoders raise errors of every kind on a damaged file.
    except Exception as error:
        raise InputError(f"{_about(image)}, {file}, cannot be read: {first_line(error)}") from error


def outlined(images: Sequence[Image], cache: ImageCache) -> list[Image]:
    """The distinct images whose mask marks something. A bad mask is an error."""
    masked, problems, files = [image for image in images if image.mask], [], {}
    for image, view in zip(masked, cache.views(masked), strict=True):
        try:
            if isinstance(mask := _checked_mask(image, view), MaskFile):
                files[image] = mask
        except InputError as error:
            problems.append(str(error))
    raise_problems(list(dict.fromkeys(problems)) or _unclear_whites(files))
    return list(dict.fromkeys(filter(marks_something, masked)))


def _unclear_whites(files: dict[Image, MaskFile]) -> list[str]:
    ignoring = next((image for image, mask in files.items() if mask.ignores_white), None)
    return [
        f"{_about(image)} holds only 0 and 255. In that of {ignoring.file.name}, 255 stands beside "
        'class numbers and means "ignore". If it means that here too, leave the cell empty. If it '
        "marks a finding, save all masks in one way."
        for image, mask in files.items()
        if ignoring and mask.marks_only_white
    ]


def marks_something(image: Image) -> bool:
    if isinstance(image.mask, Path):
        return _mask_file(image, image.mask).marks_something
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
