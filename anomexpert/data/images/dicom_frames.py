"""The frames of a DICOM file. Where the header and the pixel data disagree, the data decides."""

import io
import math
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, cast

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import encaps, pixels, uid

from anomexpert.data.images import dicom, dicom_codecs, limits, video
from anomexpert.data.images.depth import Levels, levels_in_use
from anomexpert.errors import InputError, require

_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM_TAG, _ITEM_HEADER = b"\xfe\xff\x00\xe0", 8
# JPEG and JPEG-LS, JPEG 2000, and JPEG 2000 in a JP2 box.
_FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  ")
# A still can look like up to 6 frames, if its header understates both its samples and its bits.
_MOST_MISTAKEN_FRAMES = 6
_FLAT_RANGE = 32


class DicomFrames:
    """Only the frames that are asked for are read, unless the depth has to be found out."""

    def __init__(self, header: pydicom.Dataset, data: dicom.PixelData | None) -> None:
        declared = dicom.frame_count(header)
        require(declared, "it holds no image")
        limits.require_size(header.Columns, header.Rows)
        limits.require_frames(declared)
        if data is None:
            raise InputError("it ends before its pixels")
        require(not data.is_float, "it has floating-point pixels; export it with 8 or 16 bits")
        self._header, self._data = header, data
        self._syntax: uid.UID = header.file_meta.TransferSyntaxUID
        self._options = _pixel_options(header, data)
        self._video = b""
        self._starts: list[int] = []
        if self._syntax in uid.MPEGTransferSyntaxes:
            self._video = self._joined(self._fragments()[0])
            self._count = declared
        elif data.length == _UNDEFINED_LENGTH or self._syntax not in dicom_codecs.UNCOMPRESSED:
            self._starts = self._frame_starts(declared)
            self._count = len(self._starts)
        else:
            self._count = self._uncompressed_count(declared)
        limits.require_frames(self._count)

    def count(self) -> int:
        return video.count_frames(self._video) if self._video else self._count

    def is_flat(self) -> bool:
        """Whether there is hardly any contrast, as when the values lie far above 0."""
        if self._video or self._options["bits_stored"] <= 8:
            return False
        return bool(np.ptp(next(self.read([self._count // 2]))) < _FLAT_RANGE)

    def read(self, frames: Sequence[int]) -> Iterator[NDArray[Any]]:
        """uint8 grey or RGB arrays."""
        if self._video:
            yield from video.read_frames(self._video, frames)
            return
        levels = None
        for frame in frames:
            stored, colours = self._stored(frame)
            if colours == "PALETTE COLOR":
                yield self._through_palette(stored)
                continue
            levels = levels or self._levels(stored.dtype)
            picture = levels.to_eight_bits(stored)
            if colours in ("YBR_FULL", "YBR_FULL_422"):
                picture = pixels.convert_color_space(picture, "YBR_FULL", "RGB")
            yield 255 - picture if colours == "MONOCHROME1" else picture

    def _stored(self, frame: int) -> dicom_codecs.Decoded:
        require(frame < self._count, f"it ends before frame {frame}")
        if self._starts:
            encoded = self._joined(*self._starts[frame : frame + 2])
            return dicom_codecs.decode(encoded, self._syntax, self._options)
        self._data.stream.seek(self._data.start)
        options = self._options | {"number_of_frames": self._count}
        return dicom_codecs.uncompressed(self._data.stream, frame, self._syntax, options)

    def _levels(self, kind: np.dtype[Any]) -> Levels:
        bits, signed = min(self._options["bits_stored"], 8 * kind.itemsize), kind.kind == "i"
        if bits <= 8:
            return Levels.of(bits, signed)
        return levels_in_use((self._stored(n)[0] for n in range(self._count)), bits, signed)

    def _through_palette(self, indices: NDArray[Any]) -> NDArray[Any]:
        every_index = np.arange(2 ** min(self._header.BitsStored, 16), dtype=np.uint16)
        # Some scanners declare 16 bits and fill eight.
        is_deep = pixels.apply_color_lut(every_index, self._header).max() > 255
        colours = pixels.apply_color_lut(indices, self._header)[..., :3]
        return Levels.of(16 if is_deep else 8).to_eight_bits(colours)

    def _uncompressed_count(self, declared: int) -> int:
        header, length = self._header, self._data.length
        require(
            self._data.stream.seek(0, io.SEEK_END) >= self._data.start + length, "it is cut short"
        )
        colours, samples = header.PhotometricInterpretation, header.SamplesPerPixel
        is_halved = colours == "YBR_FULL_422"
        frame = (
            header.Rows * header.Columns * (2 if is_halved else samples) * header.BitsAllocated / 8
        )
        due = math.ceil(declared * frame)
        excess = length - due
        if excess in (0, due % 2) or (0 < excess < frame / 2 and self._is_padding(due, declared)):
            return declared
        frames, rest = divmod(length, frame)
        is_loop = dicom.is_loop(header) or frames > _MOST_MISTAKEN_FRAMES
        require(
            declared == 1 and frames > 1 and rest <= 1 and is_loop and not is_halved,
            f"the length of its pixel data is {length:,} bytes, but {due:,} are needed for "
            f"{declared} × {header.Columns} × {header.Rows} pixels of {colours}; export it again",
        )
        return int(frames)

    def _is_padding(self, due: int, frames: int) -> bool:
        """Spare bytes are padding, unless the picture is smoother with longer rows."""
        rows = frames * self._header.Rows
        if self._data.length % rows:
            return True
        self._data.stream.seek(self._data.start)
        values = np.frombuffer(self._data.stream.read(min(due, 2**22)), np.uint8).astype(np.int16)
        declared, longer = (
            np.abs(values[row:] - values[:-row]).mean()
            for row in (due // rows, self._data.length // rows)
        )
        return bool(declared <= longer)

    def _fragments(self) -> list[int]:
        stream = self._data.stream
        stream.seek(self._data.start)
        require(
            stream.read(4) == _ITEM_TAG,
            f"its pixel data is not stored as its transfer syntax, {self._syntax.name}, says",
        )
        stream.seek(self._data.start)
        refusal = f"its pixel data has more fragments than the limit, {limits.MAX_FRAGMENTS:,}"
        # Each item takes two reads, and the delimiter after them one.
        limited = limits.LimitedStream(stream, 2 * (1 + limits.MAX_FRAGMENTS) + 1, refusal)
        # The first item is the table of offsets, which is often empty and sometimes wrong.
        fragments = encaps.parse_fragments(cast(BinaryIO, limited))[1][1:]
        require(fragments, "it ends before its pixels")
        return fragments

    def _frame_starts(self, declared: int) -> list[int]:
        def starts_a_frame(fragment: int) -> bool:
            self._data.stream.seek(fragment + _ITEM_HEADER)
            return self._data.stream.read(8).startswith(_FRAME_STARTS)

        starts = self._fragments()
        if len(starts) != declared and self._syntax != uid.RLELossless:
            starts = [starts[0], *filter(starts_a_frame, starts[1:])]
        require(len(starts) >= declared, f"it is cut short: {len(starts)} of {declared} frames")
        return starts

    def _joined(self, start: int, end: int | None = None) -> bytes:
        self._data.stream.seek(start)
        items = self._data.stream.read(-1 if end is None else end - start)
        return b"".join(encaps.generate_fragments(items))


def _pixel_options(header: pydicom.Dataset, data: dicom.PixelData) -> dict[str, Any]:
    for name in ("PhotometricInterpretation", "SamplesPerPixel", "BitsAllocated"):
        require(header.get(name), f"its header has no {name}")
    allocated = header.BitsAllocated
    # Bits that are stored at the top of their word must not be masked away.
    stored = max(header.get("BitsStored") or allocated, (header.get("HighBit") or 0) + 1)
    options = {
        "rows": header.Rows,
        "columns": header.Columns,
        "samples_per_pixel": header.SamplesPerPixel,
        "photometric_interpretation": header.PhotometricInterpretation.upper(),
        "bits_allocated": allocated,
        "bits_stored": min(stored, allocated),
        "pixel_representation": header.get("PixelRepresentation") or 0,
        "pixel_keyword": "PixelData",
        "pixel_vr": data.vr,
    }
    if header.get("PlanarConfiguration") is not None:
        options["planar_configuration"] = header.PlanarConfiguration
    return options
