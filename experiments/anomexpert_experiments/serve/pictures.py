"""Whether a file that comes again holds the same picture, another one, or a damaged one."""

import functools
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


def with_files(
    files: Mapping[str, Received],
    home: Path,
    arrived: Mapping[str, Received],
    contents: Mapping[str, Path],
) -> dict[str, Received]:
    """An exam's files once more have arrived. Only the same picture can replace a good one.

    Args:
        files: By their names in `home`.
        home: The exam's folder.
        arrived: The new files, by the names that they are to be stored under.
        contents: Where those lie for now.
    """
    look_at, kept = functools.cache(picture_of), dict(files)
    for name, new in arrived.items():
        if name in files:
            continue
        is_scan, content, replaced = new.instance != name, contents[name], []
        # A phone calls every picture image.jpg, so a name says nothing within one upload.
        namesakes = [n for n, f in kept.items() if f.name == new.name and n not in arrived]
        same_uid = [n for n, f in kept.items() if f.instance == new.instance]
        for stored in same_uid if is_scan else namesakes:
            file, after = contents.get(stored, home / stored), new.picture or look_at(content)
            # Of a file that is gone, and was never looked at, nothing is left to protect.
            before = kept[stored].picture or (look_at(file) if file.exists() else after)
            # Some scanners give all their images one SOPInstanceUID. Their numbers still differ.
            has_same_numbers = not is_scan or stored.split("-")[:2] == name.split("-")[:2]
            if before == after != DAMAGED or (has_same_numbers and before == DAMAGED):
                replaced.append(stored)
            elif has_same_numbers and (
                after == DAMAGED or (is_scan and _is_converted(file, content))
            ):
                break
        else:
            kept = {n: f for n, f in kept.items() if n not in replaced} | {name: new}
    return kept


def _is_converted(one: Path, other: Path) -> bool:
    """A PACS may compress or decompress an image with loss, and keep its SOPInstanceUID."""
    if not one.exists():
        return False
    headers = [dicom.read_header(file) for file in (one, other)]
    shapes = {(header.Rows, header.Columns, dicom.frame_count(header)) for header in headers}
    syntaxes = {header.file_meta.TransferSyntaxUID for header in headers}
    return len(shapes) == 1 and len(syntaxes) == 2 and not syntaxes.isdisjoint(_LOSSY)
