"""The images that a case had when runs of format 1 were stored, so that those runs can go on."""

from collections.abc import Iterator
from dataclasses import replace

from anomexpert.data.cases import Case, Image
from anomexpert.data.images import dicom, stills, video
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.readers import (
    DICOM_SUFFIXES,
    STILL_SUFFIXES,
    VIDEO_SUFFIXES,
    is_one_frame,
)


def images_as_first_read(case: Case, cache: ImageCache) -> tuple[Image, ...]:
    """`case` comes from `with_frames`. The result is empty if no file of it was read then.

    Not known here are DICOM files that were then skipped for a flaw in their pixels, the
    repeats that a loop of links gave, and a cut video whose last chosen frame is now past its end.
    """
    return tuple(
        replace(image, frame=frame)
        for image in _one_for_each_mention(case)
        for frame in _frames(image, cache)
    )


def _one_for_each_mention(case: Case) -> Iterator[Image]:
    previous = None
    for image in case.images:
        if previous is None or image.file != previous.file or image.frame <= previous.frame:
            yield image
        previous = image


def _frames(image: Image, cache: ImageCache) -> list[int]:
    """The suffix chose the reader, and a file that this reader refused was skipped."""
    file, suffix = image.file, image.file.suffix.lower()
    try:
        if suffix in VIDEO_SUFFIXES:
            frames = cache.reading.frames_of(video.count_packets(file))
            return frames if frames[-1] < cache.contents([file])[file].frames else []
        if suffix not in STILL_SUFFIXES:
            if dicom.has_preamble(file):
                return cache.reading.frames_of(dicom.frame_count(dicom.read_header(file)))
            if image.found_in_folder or suffix in DICOM_SUFFIXES:
                return []
        if is_one_frame(file):
            return [0]
        kind = stills.format_of(file)
        if kind == "TIFF":
            return [0] if stills.count_frames(file) == 1 else []
        return [0] if kind in ("PNG", "JPEG", "MPO", "BMP") else []
    except Exception:  # Decoders raise errors of every kind on a damaged file.
        return []
