"""Reads a file of any kind as 8-bit grey or RGB pictures. Its content says which kind it is."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import PIL.Image
from PIL import ImageOps

from anomexpert.data.images import dicom, stills, video
from anomexpert.data.images.dicom_frames import DicomFrames
from anomexpert.data.images.sector import cropped_to_sector
from anomexpert.errors import InputError, require

# A suffix never chooses the decoder. But a file with one of these and no picture counts as damaged.
STILL_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"})
DICOM_SUFFIXES = frozenset({".dcm", ".dicom"})
VIDEO_SUFFIXES = frozenset(
    {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
)
IMAGE_SUFFIXES = STILL_SUFFIXES | DICOM_SUFFIXES | VIDEO_SUFFIXES
_PNG, _JPEG, _BMP = b"\x89PNG", b"\xff\xd8\xff", b"BM"
# Opening a pipe would wait for a writer.
_PEEK = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)

Kind = Literal["still", "dicom", "video"]
"""A still is anything that Pillow reads, including an animation."""


@dataclass(frozen=True)
class ImageReading:
    """Which part of a file a model sees. It is saved with the model. It is not de-identification.

    Args:
        frames_per_clip: How many evenly spaced frames a cine loop or a video gives.
        crop_to_scan: Crop to the scan region, where a DICOM file names a valid one.
        blank_margins: The shares of the frame to paint black at its top, right, bottom and left.
        feature_bags: The files hold features, as .npy, .pt or .h5, and no pictures.
        crop_to_sector: Find the scanned sector in the pixels, crop to it and blank all around it.
    """

    frames_per_clip: int = 8
    crop_to_scan: bool = False
    blank_margins: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    feature_bags: bool = False
    crop_to_sector: bool = False

    def __post_init__(self) -> None:
        require(1 <= self.frames_per_clip <= 1000, "reading.frames_per_clip must be 1 to 1000.")
        top, right, bottom, left = self.blank_margins
        require(
            min(self.blank_margins) >= 0 and top + bottom < 1 and left + right < 1,
            "reading.blank_margins are shares of the frame, such as [0.1, 0, 0, 0], and must "
            "leave some of it.",
        )
        is_cropped = self.crop_to_scan or self.crop_to_sector
        require(
            not (self.feature_bags and (is_cropped or any(self.blank_margins))),
            "Feature bags have no pictures to crop or to blank.",
        )

    def frames_of(self, count: int) -> list[int]:
        """The middle frame of each of `frames_per_clip` equal parts, or all of a short clip."""
        parts = min(count, self.frames_per_clip)
        return [(2 * part + 1) * count // (2 * parts) for part in range(parts)]


class Contents(NamedTuple):
    frames: int
    """Zero for a DICOM file that holds no image."""
    has_scan_region: bool = False
    is_secondary_capture: bool = False
    is_flat: bool = False
    is_other_modality: bool = False


class View(NamedTuple):
    """The size of a file's upright picture, and the box of it that a model sees, in pixels."""

    file_width: int
    file_height: int
    left: int
    top: int
    width: int
    height: int


def kind_of(file: Path) -> Kind | None:
    if not file.is_file():
        return None
    if dicom.looks_like_dicom(file):
        return "dicom"
    is_jpeg = _start(file).startswith(_JPEG)
    if stills.is_picture(file):
        is_stream = is_jpeg and not is_still(file) and stills.is_jpeg_stream(file)
        return "video" if is_stream else "still"
    # FFmpeg would hide the damage in a JPEG that Pillow refuses.
    return "video" if not is_jpeg and video.is_video(file) else None


def is_image_file(file: Path) -> bool:
    """Whether it is, or is meant to be, a picture, a video or a DICOM file."""
    try:
        return file.suffix.lower() in IMAGE_SUFFIXES or kind_of(file) is not None
    except (OSError, InputError):
        return True  # Reading it will say what is wrong.


def is_still(file: Path) -> bool:
    """By its name alone."""
    return file.suffix.lower() in STILL_SUFFIXES


def is_dicom(file: Path) -> bool:
    return file.suffix.lower() in DICOM_SUFFIXES or (
        file.is_file() and dicom.looks_like_dicom(file)
    )


def is_one_frame(file: Path) -> bool:
    """A quick test for the usual PNG, JPEG and BMP files, of which a source can have a million."""
    start = _start(file)
    if start.startswith(_PNG):
        # In an animated PNG, the acTL chunk comes before the first pixels.
        return b"IDAT" in start and b"acTL" not in start
    return start.startswith((_JPEG, _BMP)) and start[128:132] != b"DICM" and is_still(file)


def inspect(file: Path) -> Contents:
    """Count a file's frames, and refuse one that is past the limits."""
    kind = _known_kind(file)
    if kind == "still":
        return Contents(stills.count_frames(file))
    if kind == "video":
        return Contents(video.count_frames(file))
    with dicom.opened(file) as (header, pixel_data):
        if not dicom.frame_count(header):
            return Contents(0)
        frames = DicomFrames(header, pixel_data)
        return Contents(
            frames.count(),
            bool(dicom.scan_region(header)),
            dicom.is_secondary_capture(header),
            frames.is_flat(),
            dicom.is_other_modality(header),
        )


def read_pictures(
    file: Path, frames: Sequence[int], reading: ImageReading
) -> Iterator[PIL.Image.Image]:
    """These frames, in rising order: mode L if a picture is grey, and RGB otherwise."""
    return (picture for picture, _ in read_views(file, frames, reading))


def read_views(
    file: Path, frames: Sequence[int], reading: ImageReading
) -> Iterator[tuple[PIL.Image.Image, View]]:
    """`read_pictures`, with where each picture lies in its file."""
    for whole, region in _whole_pictures(file, frames):
        picture, left, top = _blanked(whole, reading.blank_margins), 0, 0
        if reading.crop_to_scan and region:
            picture, left, top = picture.crop(region), region[0], region[1]
        if reading.crop_to_sector:
            picture, sector_left, sector_top = cropped_to_sector(picture)
            left, top = left + sector_left, top + sector_top
        view = View(*whole.size, left, top, *picture.size)
        pixels = np.asarray(picture)
        is_grey = pixels.ndim == 2 or (pixels == pixels[..., :1]).all()
        yield picture.getchannel(0) if is_grey else picture, view


def _whole_pictures(
    file: Path, frames: Sequence[int]
) -> Iterator[tuple[PIL.Image.Image, dicom.Box | None]]:
    kind = _known_kind(file)
    if kind == "still":
        yield from ((picture, None) for picture in stills.read_frames(file, frames))
    elif kind == "video":
        yield from ((PIL.Image.fromarray(rgb), None) for rgb in video.read_frames(file, frames))
    else:
        with dicom.opened(file) as (header, pixel_data):
            for pixels in DicomFrames(header, pixel_data).read(frames):
                yield PIL.Image.fromarray(pixels), dicom.scan_region(header)


def _known_kind(file: Path) -> Kind:
    if kind := kind_of(file):
        return kind
    require(file.stat().st_size, "it is empty")
    raise InputError(
        "it is damaged, or in none of the formats that are read: DICOM, PNG, JPEG, TIFF, BMP, GIF, "
        "WebP and the other usual kinds of picture and video"
    )


def _start(file: Path) -> bytes:
    try:
        descriptor = os.open(file, _PEEK)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""  # Reading it will say what is wrong.


def _blanked(picture: PIL.Image.Image, margins: Sequence[float]) -> PIL.Image.Image:
    if not any(margins):
        return picture
    top, right, bottom, left = (
        round(share * length) for share, length in zip(margins, picture.size[::-1] * 2, strict=True)
    )
    border = (left, top, right, bottom)
    return ImageOps.expand(ImageOps.crop(picture, border), border)
