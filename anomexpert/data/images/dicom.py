"""DICOM files: their frames as pictures, their scan region and their study."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import pixels, uid
from pydicom.errors import InvalidDicomError

from anomexpert.data.images.depth import white_level
from anomexpert.errors import InputError, require

Box = tuple[int, int, int, int]
_IMAGE_REGION = 1
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEGLSNearLossless)


class Study(NamedTuple):
    uid: str
    patient: str
    accession: str


def looks_like_dicom(file: Path) -> bool:
    """Also without its preamble, so that such a file is reported and not passed over."""
    with file.open("rb") as stream:
        start = stream.read(132)
    return start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")


def read_header(file: Path) -> pydicom.Dataset:
    try:
        return pydicom.dcmread(file, stop_before_pixels=True)
    except InvalidDicomError as error:
        raise InputError("it has no DICOM preamble; export it again as a DICOM file") from error


def frame_count(header: pydicom.Dataset) -> int:
    """Zero for a report, a DICOMDIR or anything else that is not meant to have pixels."""
    if "Rows" in header:
        return int(header.get("NumberOfFrames") or 1)
    kind = header.file_meta.get("MediaStorageSOPClassUID")
    require(kind and "Image Storage" not in kind.name, "it ends before its pixels")
    return 0


def study_of(header: pydicom.Dataset) -> Study:
    names = ("StudyInstanceUID", "PatientID", "AccessionNumber")
    return Study(*(str(header.get(name) or "").strip() for name in names))


def scan_region(header: pydicom.Dataset) -> Box | None:
    """The box around the image regions, if the file names any and they lie inside the frame."""
    corners = ("MinX0", "MinY0", "MaxX1", "MaxY1")
    boxes = [
        [region.get(f"RegionLocation{corner}", -1) for corner in corners]
        for region in header.get("SequenceOfUltrasoundRegions") or []
        if region.get("RegionSpatialFormat") == _IMAGE_REGION
    ]
    if not boxes:
        return None
    (left, top), (right, bottom) = np.min(boxes, axis=0)[:2], np.max(boxes, axis=0)[2:]
    if not (0 <= left < right <= header.Columns and 0 <= top < bottom <= header.Rows):
        return None
    # The far corner is inclusive, though some scanners write the frame's size there.
    return int(left), int(top), min(right + 1, header.Columns), min(bottom + 1, header.Rows)


def read_frames(
    file: Path, header: pydicom.Dataset, frames: Sequence[int]
) -> Iterator[NDArray[Any]]:
    """uint8 grey or RGB arrays. Only these frames are read from the file."""
    syntax = header.file_meta.TransferSyntaxUID
    _require_decoder(syntax)
    # A deflated file cannot be read in parts.
    source = pydicom.dcmread(file) if syntax.is_deflated else file
    # pydicom has turned YBR into RGB, although the header still says YBR.
    for frame in pixels.iter_pixels(source, indices=frames):
        colours = header.PhotometricInterpretation
        if colours == "PALETTE COLOR":
            frame = pixels.apply_color_lut(frame, header)[..., :3]
            # Some scanners declare 16 bits and fill eight.
            levels = frame / (65535 if _palette_is_deep(header) else 255)
        elif (colours, header.BitsStored, header.PixelRepresentation) == ("MONOCHROME2", 16, 0):
            levels = frame / white_level(frame)
        else:
            lowest = -(2 ** (header.BitsStored - 1)) if header.PixelRepresentation else 0
            levels = (frame.astype(np.float32) - lowest) / (2**header.BitsStored - 1)
        levels = 1 - levels if colours == "MONOCHROME1" else levels
        yield np.rint(255 * levels.clip(0, 1)).astype(np.uint8)


def _palette_is_deep(header: pydicom.Dataset) -> bool:
    every_index = np.arange(2**header.BitsStored, dtype=np.uint16)
    return bool(pixels.apply_color_lut(every_index, header).max() > 255)


def _require_decoder(syntax: uid.UID) -> None:
    try:
        available = pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        available = False
    remedy = "export it uncompressed"
    if syntax in _LOSSLESS_JPEG:
        remedy = "install anomexpert with its [lossless-jpeg] extra"
    require(available, f"nothing here decodes its transfer syntax, {syntax.name}; {remedy}")
