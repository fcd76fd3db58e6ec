"""What Pillow reads: stills, animations and stacks of pages."""

import math
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, cast

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ExifTags, ImageOps, ImageSequence
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile

from anomexpert.data.images import limits
from anomexpert.data.images.depth import Levels, holds, levels_in_use
from anomexpert.errors import InputError, require

_COMMON_FORMATS = ("PNG", "JPEG", "MPO", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "JPEG2000")
# Pillow runs Ghostscript for EPS, opens any format inside IPTC, and only recognises the others.
_UNREAD_FORMATS = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
# Their further frames are previews and layers.
_ONE_PICTURE_FORMATS = ("MPO", "PSD")
_PCX_START = b"\n"
_WHITE_IS_ZERO = 0
# A GIF's pixels come in blocks of 255 bytes, and each takes two reads.
_GIF_BYTES_PER_READ = 100


def is_picture(file: Path) -> bool:
    try:
        with _opened(file) as opened:
            # A rare format's signature is so short that other files have it by chance.
            if opened.format not in _COMMON_FORMATS:
                opened.load()
    except InputError:
        # It is past a limit, which reading it will say. But Pillow checks the size of a PCX file
        # after only two bytes of signature, which other files have by chance.
        with file.open("rb") as stream:
            return stream.read(1) != _PCX_START or file.suffix.lower() == ".pcx"
    except Exception:  # Pillow's plugins raise errors of every kind on a foreign file.
        return False
    return True


def is_jpeg_stream(file: Path) -> bool:
    """Raw Motion JPEG, of which Pillow would see the first frame alone."""
    with _opened(file) as opened:
        if opened.format != "JPEG" or "mp" in opened.info:
            return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"\xff\xd9\xff\xd8\xff") >= 0


def format_of(file: Path) -> str | None:
    with _opened(file) as opened:
        return opened.format


def as_stored(file: Path) -> tuple[PIL.Image.Image, bool]:
    """The upright picture in its own mode, and whether it is a JPEG, whose values are inexact."""
    with _opened(file) as opened:
        return ImageOps.exif_transpose(opened), opened.format in ("JPEG", "MPO")


def count_frames(file: Path) -> int:
    with _opened(file) as opened:
        return _count_frames(opened)


def read_frames(file: Path, frames: Sequence[int]) -> Iterator[PIL.Image.Image]:
    """Upright pictures of mode L or RGB. What is transparent is black."""
    with _opened(file) as opened:
        deep_colour = _has_deep_colour(opened)
        pages = range(_first_frame(opened), _first_frame(opened) + _count_frames(opened))

        def page(number: int) -> PIL.Image.Image:
            if number != opened.tell() and len(pages) > 1:
                opened.seek(number)
            limits.require_size(*opened.size)
            picture = ImageOps.exif_transpose(opened)
            require(picture.mode != "F", "it has floating-point pixels; save it with 8 or 16 bits")
            return picture

        if opened.mode.startswith("I"):
            levels = levels_in_use(_deep_grey(page(number)) for number in pages)
            tags = getattr(opened, "tag_v2", {})
            if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
                levels = Levels(levels.white, levels.black)
            for frame in frames:
                yield PIL.Image.fromarray(levels.to_eight_bits(_deep_grey(page(pages[frame]))))
        # Pillow keeps the high byte of 16-bit colour, which is right if all 16 bits are in use.
        elif deep_colour and all(_may_have_12_bits(page(n)) for n in pages):
            levels = levels_in_use(_deep_colour(file, n, page(n))[0] for n in pages)
            for frame in frames:
                colour, opacity = _deep_colour(file, pages[frame], page(pages[frame]))
                picture = PIL.Image.fromarray(levels.to_eight_bits(colour))
                picture.putalpha(PIL.Image.fromarray(opacity))
                yield _on_black(picture)
        else:
            for frame in frames:
                yield _on_black(page(pages[frame]))


@contextmanager
def _opened(file: Path) -> Iterator[ImageFile]:
    PIL.Image.init()
    formats = [name for name in PIL.Image.ID if name not in _UNREAD_FORMATS]
    formats.sort(key=lambda name: name not in _COMMON_FORMATS)
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles a rotated one.
        with file.open("rb") as stream:
            limited = limits.LimitedStream(stream)
            with PIL.Image.open(cast(BinaryIO, limited), "r", formats) as opened:
                limits.require_size(*opened.size)
                if isinstance(opened, GifImageFile):
                    # Pillow counts a GIF's frames by reading them all, and keeps the count.
                    limited.reads_left += file.stat().st_size // _GIF_BYTES_PER_READ
                    limited.refusal = limits.too_many_frames(limits.MAX_ANIMATION_FRAMES)
                    limited.within_limit = lambda: opened.tell() < limits.MAX_ANIMATION_FRAMES
                    limits.require_frames(opened.n_frames, limits.MAX_ANIMATION_FRAMES)
                limited.reads_left = math.inf
                yield opened
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"it has more pixels than the limit, {limits.MAX_PIXELS:,}") from error


def _first_frame(opened: ImageFile) -> int:
    """An animated PNG may begin with a still picture for viewers that cannot play it."""
    return 1 if opened.info.get("default_image") else 0


def _count_frames(opened: ImageFile) -> int:
    if opened.format in _ONE_PICTURE_FORMATS or not getattr(opened, "is_animated", False):
        return 1
    if opened.format == "TIFF":
        pages = islice(ImageSequence.Iterator(opened), limits.MAX_ANIMATION_FRAMES + 1)
        shapes = [(page.size, page.mode) for page in pages]
        require(
            len(set(shapes)) == 1,
            "it has several pages that differ in size or kind; save them as one file each",
        )
        frames = len(shapes)
    else:
        frames = getattr(opened, "n_frames", 1) - _first_frame(opened)
    limits.require_frames(frames, limits.MAX_ANIMATION_FRAMES)
    limits.require_total(frames * opened.width * opened.height, limits.MAX_ANIMATION_PIXELS)
    return frames


def _on_black(picture: PIL.Image.Image) -> PIL.Image.Image:
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        # Some programs leave the opacity at 0 or 1 throughout. So its highest value is opaque.
        opacity = np.asarray(picture.getchannel("A"), np.float32)
        shares = opacity / opacity.max() if opacity.any() else np.ones_like(opacity)
        picture.putalpha(PIL.Image.fromarray(np.rint(255 * shares).astype(np.uint8)))
        picture = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "black"), picture)
    return picture if picture.mode == "L" else picture.convert("RGB")


def _deep_grey(picture: PIL.Image.Image) -> NDArray[Any]:
    """Pillow's `convert` would clip."""
    pixels = np.asarray(picture)
    require(pixels.min() >= 0 and pixels.max() < 2**16, "its pixels do not fit 16 unsigned bits")
    if "transparency" in picture.info:
        return np.where(pixels == picture.info["transparency"], 0, pixels)
    return pixels


def _has_deep_colour(opened: ImageFile) -> bool:
    if opened.mode not in ("RGB", "RGBA"):
        return False
    if opened.format == "PNG":
        return ";16" in str(opened.tile[0][3])
    return 16 in getattr(opened, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())


def _may_have_12_bits(high_bytes: PIL.Image.Image) -> bool:
    brightest_possible = np.asarray(high_bytes, np.uint16)[..., :3] * 256 + 255
    return holds(Levels.of(12), brightest_possible, 16)


def _deep_colour(
    file: Path, page: int, high_bytes: PIL.Image.Image
) -> tuple[NDArray[Any], NDArray[Any]]:
    """16-bit RGB and 8-bit opacity, from OpenCV, checked against the part that Pillow sees."""
    refusal = "its 16-bit colour cannot be decoded; save it with 8 bits"
    # Unlike IMREAD_UNCHANGED, these flags turn the picture upright.
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
    data = np.fromfile(file, np.uint8)
    if page:
        colour = next(iter(cv2.imdecodemulti(data, flags, None, (page, page + 1))[1]), None)
    else:
        colour = cv2.imdecode(data, flags)
    seen = np.asarray(high_bytes.convert("RGBA"))
    if colour is None or not np.array_equal(colour[..., ::-1] // 256, seen[..., :3]):
        raise InputError(refusal)
    # An opacity that was stored with 8 or 12 bits too would hide the whole picture.
    require(seen[..., 3].max() >= 16, refusal)
    return colour[..., ::-1], seen[..., 3]
