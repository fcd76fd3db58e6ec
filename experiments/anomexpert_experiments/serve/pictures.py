"""Whether a file that comes again holds the same picture, another one, or a damaged one."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from pydicom import uid

from anomexpert.data.images import dicom
from anomexpert.data.images.readers import ImageReading, inspect, read_pictures
from anomexpert_experiments.serve.exams import DAMAGED, Received

_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000)


def picture_of(file: Path) -> str:
    """A digest that is the same in every lossless encoding, or `DAMAGED`.

    Of a loop it reads a few frames and the last one, which a broken transfer loses first.
    """
    pixels, reading = hashlib.sha256(), ImageReading()
    try:
        count = inspect(file).frames
        for picture in read_pictures(file, sorted({*reading.frames_of(count), count - 1}), reading):
            pixels.update(picture.tobytes())
    except Exception:  # Decoders raise errors of every kind on a damaged file.
        return DAMAGED
    return pixels.hexdigest()[:16]


def with_file(
    files: Mapping[str, Received], home: Path, name: str, new: Received, content: Path
) -> dict[str, Received]:
    """An exam's files once `new` has arrived. Only the same picture can replace a good one.

    Args:
        files: By their names in `home`.
        home: The exam's folder.
        name: What `new` is to be stored as.
        new: The file that has arrived.
        content: Where it lies for now.
    """
    if name in files:
        return dict(files)
    kept = dict(files)
    for stored, earlier in files.items():
        is_scan = new.instance != name
        if not (earlier.instance == new.instance if is_scan else earlier.name == new.name):
            continue
        file, after = home / stored, new.picture or picture_of(content)
        # Of a file that is gone, and was never looked at, nothing is left to protect.
        before = earlier.picture or (picture_of(file) if file.exists() else after)
        # Some scanners give all their images one SOPInstanceUID. Their numbers still differ.
        has_same_numbers = not is_scan or stored.split("-")[:2] == name.split("-")[:2]
        if before == after != DAMAGED or (has_same_numbers and before == DAMAGED):
            del kept[stored]
        elif has_same_numbers and (after == DAMAGED or (is_scan and _is_converted(file, content))):
            return dict(files)
    return kept | {name: new}


def _is_converted(one: Path, other: Path) -> bool:
    """A PACS may compress or decompress an image with loss, and keep its SOPInstanceUID."""
    if not one.exists():
        return False
    syntaxes = {dicom.read_header(file).file_meta.TransferSyntaxUID for file in (one, other)}
    return len(syntaxes) == 2 and not syntaxes.isdisjoint(_LOSSY)
