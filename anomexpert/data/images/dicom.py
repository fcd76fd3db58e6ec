"""DICOM files: their header, their study, their scan region, and where their pixels lie."""

import io
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import pydicom
from pydicom import uid
from pydicom.dataset import FileMetaDataset
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import BaseTag

from anomexpert.data.images import limits
from anomexpert.errors import InputError, require

Box = tuple[int, int, int, int]
_IMAGE_REGION, _CENTIMETRES = 1, 3
_MOST_STRETCH = 10
# Converters write OT for "other" and SC for "secondary capture", or leave the modality out.
_MAYBE_ULTRASOUND = ("US", "IVUS", "BDUS", "EC", "DD", "CD", "OT", "SC", "")
_PIXEL_DATA, _FLOAT_PIXEL_DATA = 0x7FE00010, (0x7FE00008, 0x7FE00009)
# Without a preamble, a file starts with group 2 or 8, in either byte order.
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")


class Study(NamedTuple):
    uid: str
    patient: str
    accession: str
    date: str
    """YYYYMMDD, or empty."""


class PixelData(NamedTuple):
    """A pixel element whose value has not been read."""

    stream: BinaryIO
    start: int
    length: int
    vr: str | None
    is_float: bool


def has_preamble(file: Path) -> bool:
    return _first_bytes(file)[128:] == b"DICM"


def looks_like_dicom(file: Path) -> bool:
    if has_preamble(file):
        return True
    if _first_bytes(file)[:2] not in _FIRST_GROUPS:
        return False
    try:
        with opened(file) as (header, pixel_data):
            return bool(pixel_data or _sop_class(header).is_valid)
    except Exception:  # The parser raises errors of every kind on a foreign file.
        return False


def read_header(file: Path) -> pydicom.Dataset:
    require(looks_like_dicom(file), "it is not a DICOM file, or its start is damaged")
    with opened(file) as (header, _):
        return header


@contextmanager
def opened(file: Path) -> Iterator[tuple[pydicom.Dataset, PixelData | None]]:
    """The header, with its transfer syntax filled in, and the pixel data if there is any."""
    with file.open("rb") as on_disk:
        stream: BinaryIO = on_disk
        read_preamble(stream, force=True)
        meta = FileMetaDataset(read_dataset(_limited(stream), False, True, stop_when=_after_meta))
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            stream = _inflated(stream)
        stream.seek(0)
        found: list[PixelData] = []

        def at_pixels(tag: BaseTag, vr: str | None, length: int) -> bool:
            if tag == _PIXEL_DATA or tag in _FLOAT_PIXEL_DATA:
                found.append(PixelData(stream, stream.tell(), length, vr, tag != _PIXEL_DATA))
            return bool(found)

        header = read_partial(_limited(stream), at_pixels, force=True)
        header.file_meta = meta
        if not meta.get("TransferSyntaxUID"):
            _, is_little_endian = header.original_encoding
            meta.TransferSyntaxUID = (
                uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
            )
        yield header, next(iter(found), None)


def frame_count(header: pydicom.Dataset) -> int:
    """What the header says. Zero for a report, a DICOMDIR or anything else without pixels."""
    if "Rows" in header:
        try:
            return int(header.get("NumberOfFrames") or 1)
        except (TypeError, ValueError) as error:
            raise InputError("its NumberOfFrames is not a number") from error
    kind = _sop_class(header)
    require(kind and "Image Storage" not in kind.name, "it ends before its pixels")
    return 0


def is_secondary_capture(header: pydicom.Dataset) -> bool:
    return "Secondary Capture" in _sop_class(header).name or "ConversionType" in header


def is_other_modality(header: pydicom.Dataset) -> bool:
    """Whether it is known to be no ultrasound scan: an MR image or a segmentation, for example."""
    return str(header.get("Modality") or "").strip().upper() not in _MAYBE_ULTRASOUND


def is_loop(header: pydicom.Dataset) -> bool:
    timing = ("FrameTime", "FrameTimeVector", "FrameIncrementPointer", "CineRate")
    return "Multi-frame" in _sop_class(header).name or any(name in header for name in timing)


def study_of(header: pydicom.Dataset) -> Study:
    names = ("StudyInstanceUID", "PatientID", "AccessionNumber", "StudyDate")
    return Study(*(str(header.get(name) or "").strip() for name in names))


def scattered_exams(file_counts: Mapping[Study, int]) -> list[list[Study]]:
    """Groups of studies that seem to be one exam, to whose files an anonymiser gave a UID each."""
    alike = defaultdict(list)
    for study, files in file_counts.items():
        if files == 1:
            alike[study.patient, study.accession, study.date].append(study)
    # With neither an accession nor a date, two such studies may well be two visits.
    return [
        studies
        for (patient, accession, date), studies in alike.items()
        if len(studies) >= (2 if accession or (patient and date) else 3)
    ]


def scan_region(header: pydicom.Dataset, clipped: bool = False) -> Box | None:
    """The box around the image regions, if the file names any and they lie inside the frame.

    With `clipped`, a box that reaches beyond the frame is cut back to it.
    """
    corners = ("MinX0", "MinY0", "MaxX1", "MaxY1")
    boxes = [
        [region.get(f"RegionLocation{corner}", -1) for corner in corners]
        for region in _image_regions(header)
    ]
    if not (boxes and all(isinstance(corner, int) for box in boxes for corner in box)):
        return None
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    left, top, right, bottom = min(lefts), min(tops), max(rights), max(bottoms)
    if clipped:
        right, bottom = min(right, header.Columns), min(bottom, header.Rows)
    if not (0 <= left < right <= header.Columns and 0 <= top < bottom <= header.Rows):
        return None
    # The far corner is inclusive, though some scanners write the frame's size there.
    return left, top, min(right + 1, header.Columns), min(bottom + 1, header.Rows)


def pixel_aspect(header: pydicom.Dataset) -> float:
    """A pixel's height divided by its width. It is 1 unless the file clearly says otherwise."""
    for name in ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing"):
        with suppress(TypeError, ValueError):  # The tag is absent, empty or malformed.
            if aspect := _plausible_aspect(*header.get(name, ())):
                return aspect
    for region in _image_regions(header):
        units = {region.get(f"PhysicalUnits{axis}Direction") for axis in "XY"}
        height, width = (region.get(f"PhysicalDelta{axis}") or 0 for axis in "YX")
        if units == {_CENTIMETRES} and (aspect := _plausible_aspect(height, width)):
            return aspect
    return 1.0


def _plausible_aspect(height: float, width: float) -> float | None:
    aspect = abs(float(height) / float(width)) if float(width) else 0
    return aspect if 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH else None


def _image_regions(header: pydicom.Dataset) -> list[pydicom.Dataset]:
    regions = header.get("SequenceOfUltrasoundRegions") or []
    return [region for region in regions if region.get("RegionSpatialFormat") == _IMAGE_REGION]


def _first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(132)


def _sop_class(header: pydicom.Dataset) -> uid.UID:
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return uid.UID(kind or "")


def _after_meta(tag: BaseTag, vr: str | None, length: int) -> bool:
    return tag.group != 2


def _inflated(stream: BinaryIO) -> BinaryIO:
    """pydicom would inflate any size. Here it is measured first, so a refusal takes no memory."""
    start = stream.tell()

    def pieces() -> Iterator[bytes]:
        stream.seek(start)
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        while not inflater.eof:
            deflated = stream.read(2**12)
            require(deflated, "it is cut short")
            yield inflater.decompress(deflated)

    too_large = (
        f"it inflates to more than the limit, {limits.MAX_INFLATED_BYTES // 10**6} MB; "
        "export it uncompressed"
    )
    for size in accumulate(map(len, pieces())):
        require(size <= limits.MAX_INFLATED_BYTES, too_large)
    inflated = io.BytesIO()
    inflated.writelines(pieces())
    return inflated


def _limited(stream: BinaryIO) -> BinaryIO:
    return cast(BinaryIO, limits.LimitedStream(stream))
