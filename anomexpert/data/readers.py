"""From a file to an 8-bit grey or RGB picture."""

from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageOps

from anomexpert.errors import require

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"})
MAX_PIXELS = 64_000_000


def is_image_file(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def read_picture(file: Path) -> PIL.Image.Image:
    """Decode fully and upright, to mode L if the picture is grey and to RGB otherwise."""
    with PIL.Image.open(file, formats=("PNG", "JPEG", "TIFF", "BMP")) as opened:
        require(
            opened.width * opened.height <= MAX_PIXELS,
            f"it has {opened.width} × {opened.height} pixels, and the limit is {MAX_PIXELS:,}",
        )
        require(
            opened.format != "TIFF" or getattr(opened, "n_frames", 1) == 1,
            "it has several pages; save them as one file each",
        )
        picture = ImageOps.exif_transpose(opened)
    require(picture.mode != "F", "it has floating-point pixels; save it with 8 or 16 bits")
    if picture.mode.startswith("I"):
        return _to_eight_bits(picture)
    if picture.mode == "L":
        return picture
    picture = picture.convert("RGB")
    pixels = np.asarray(picture)
    return picture.getchannel(0) if (pixels == pixels[..., :1]).all() else picture


def _to_eight_bits(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Scanners put 8, 12 or 16 bits into a 16-bit file without saying which; `convert` clips."""
    pixels = np.asarray(picture)
    brightest = pixels.max()
    require(pixels.min() >= 0 and brightest < 2**16, "its pixels do not fit 16 unsigned bits")
    white = next(2**bits - 1 for bits in (8, 12, 16) if brightest < 2**bits)
    return PIL.Image.fromarray(np.rint(pixels * (255 / white)).astype(np.uint8))
