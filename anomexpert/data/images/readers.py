"""From a still image, a DICOM file or a video to 8-bit grey or RGB pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from PIL import ImageOps

from anomexpert.data.images import dicom, video
from anomexpert.data.images.depth import white_level
from anomexpert.errors import require

STILL_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"})
DICOM_SUFFIXES = frozenset({".dcm", ".dicom"})
IMAGE_SUFFIXES = STILL_SUFFIXES | DICOM_SUFFIXES | video.VIDEO_SUFFIXES
_STILL_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
MAX_PIXELS = 64_000_000
MAX_FRAMES = 100_000


@dataclass(frozen=True)
class ImageReading:
    """What of a file a model sees. It is saved with the model, and is not de-identification.

    Args:
        frames_per_clip: How many evenly spaced frames a cine loop or a video gives.
        crop_to_scan: Crop to the scan region, where a DICOM file names a valid one.
        blank_margins: The shares of the frame to paint black at its top, right, bottom and left.
    """

    frames_per_clip: int = 8
    crop_to_scan: bool = False
    blank_margins: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        require(1 <= self.frames_per_clip <= 1000, "reading.frames_per_clip must be 1 to 1000.")
        top, right, bottom, left = self.blank_margins
        require(
            min(self.blank_margins) >= 0 and top + bottom < 1 and left + right < 1,
            "reading.blank_margins are shares of the frame, such as [0.1, 0, 0, 0], and must "
            "leave some of it.",
        )

    def frames_of(self, count: int) -> list[int]:
        """The middle frame of each of `frames_per_clip` equal parts, or all of a short clip."""
        parts = min(count, self.frames_per_clip)
        return [(2 * part + 1) * count // (2 * parts) for part in range(parts)]


class Contents(NamedTuple):
    frames: int
    """Zero for a DICOM file that holds no image."""
    has_scan_region: bool


def is_image_file(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES or is_dicom(file)


def is_still(file: Path) -> bool:
    return file.suffix.lower() in STILL_SUFFIXES


def inspect(file: Path) -> Contents:
    """Count a file's frames without decoding them, and refuse one that is past the limits."""
    if file.suffix.lower() in video.VIDEO_SUFFIXES:
        width, height, frames = video.measure(file, MAX_FRAMES)
        _require_within_limits(width, height, frames)
        return Contents(frames, False)
    if not is_dicom(file):
        return Contents(1, False)
    header = dicom.read_header(file)
    if frames := dicom.frame_count(header):
        _require_within_limits(header.Columns, header.Rows, frames)
    return Contents(frames, bool(frames and dicom.scan_region(header)))


def read_pictures(
    file: Path, frames: Sequence[int], reading: ImageReading
) -> Iterator[PIL.Image.Image]:
    """These frames, in rising order: mode L if a picture is grey, and RGB otherwise."""
    region = None
    pictures: Iterator[PIL.Image.Image]
    if file.suffix.lower() in video.VIDEO_SUFFIXES:
        _require_within_limits(*video.measure(file, MAX_FRAMES))
        pictures = map(PIL.Image.fromarray, video.read_frames(file, frames))
    elif is_dicom(file):
        header = dicom.read_header(file)
        require(dicom.frame_count(header), "it holds no image")
        _require_within_limits(header.Columns, header.Rows, dicom.frame_count(header))
        region = dicom.scan_region(header) if reading.crop_to_scan else None
        pictures = map(PIL.Image.fromarray, dicom.read_frames(file, header, frames))
    else:
        pictures = iter([_read_still(file)])
    for picture in pictures:
        picture = _blanked(picture, reading.blank_margins).crop(region)
        pixels = np.asarray(picture)
        is_grey = pixels.ndim == 2 or (pixels == pixels[..., :1]).all()
        yield picture.getchannel(0) if is_grey else picture


def is_dicom(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in DICOM_SUFFIXES or (
        suffix not in IMAGE_SUFFIXES and file.is_file() and dicom.looks_like_dicom(file)
    )


def _require_within_limits(width: int, height: int, frames: int = 1) -> None:
    require(
        width * height <= MAX_PIXELS,
        f"it has {width} × {height} pixels, and the limit is {MAX_PIXELS:,}",
    )
    require(
        0 < frames <= MAX_FRAMES, f"its number of frames is not within the limit, {MAX_FRAMES:,}"
    )


def _blanked(picture: PIL.Image.Image, margins: Sequence[float]) -> PIL.Image.Image:
    if not any(margins):
        return picture
    top, right, bottom, left = (
        round(share * length) for share, length in zip(margins, picture.size[::-1] * 2, strict=True)
    )
    border = (left, top, right, bottom)
    return ImageOps.expand(ImageOps.crop(picture, border), border)


def _read_still(file: Path) -> PIL.Image.Image:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles a rotated one.
    with file.open("rb") as stream, PIL.Image.open(stream, "r", _STILL_FORMATS) as opened:
        _require_within_limits(*opened.size)
        require(
            opened.format != "TIFF" or getattr(opened, "n_frames", 1) == 1,
            "it has several pages; save them as one file each",
        )
        picture = ImageOps.exif_transpose(opened)
    require(picture.mode != "F", "it has floating-point pixels; save it with 8 or 16 bits")
    if picture.mode.startswith("I"):
        return _to_eight_bits(picture)
    return picture if picture.mode == "L" else picture.convert("RGB")


def _to_eight_bits(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Pillow's `convert` would clip."""
    pixels = np.asarray(picture)
    require(pixels.min() >= 0 and pixels.max() < 2**16, "its pixels do not fit 16 unsigned bits")
    return PIL.Image.fromarray(np.rint(pixels * (255 / white_level(pixels))).astype(np.uint8))
