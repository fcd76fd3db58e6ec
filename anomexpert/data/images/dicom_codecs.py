"""Decodes one DICOM frame. Each transfer syntax has one decoder, whichever others are installed."""

import io
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile
from pydicom import encaps, pixels, uid

# pydicom has no public way to see the size that a lossless JPEG gives itself.
from pydicom.pixels.utils import _get_jpg_parameters

from anomexpert.data.images import isolation
from anomexpert.errors import InputError, require

Decoded = tuple[NDArray[Any], str]
"""The stored values, and their actual photometric interpretation."""
Options = dict[str, Any]

UNCOMPRESSED = uid.UncompressedTransferSyntaxes
_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000)
_ONE_SAMPLE = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
# A JPEG 2000 decoder undoes ICT and RCT itself.
_THREE_SAMPLES = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_END_OF_IMAGE = b"\xff\xd9"
_EXTRA = "install anomexpert with its [lossless-jpeg] extra"


def uncompressed(stream: BinaryIO, frame: int, syntax: uid.UID, options: Options) -> Decoded:
    colours = _colours(options, options["samples_per_pixel"])
    if colours == "YBR_FULL_422":
        options = options | {"planar_configuration": 0}
    return pixels.get_decoder(syntax).as_array(stream, index=frame, raw=True, **options)[0], colours


def decode(encoded: bytes, syntax: uid.UID, options: Options) -> Decoded:
    # If the data is compressed and the header says otherwise, it is most likely JPEG.
    if syntax in _LOSSY_JPEG or syntax in UNCOMPRESSED:
        return _jpeg(encoded, syntax, options)
    _require_decoder(syntax)
    colours = _colours(options, options["samples_per_pixel"])
    # A codec has its own order of samples, whatever the header says.
    options = options | {"number_of_frames": 1, "planar_configuration": 0, "index": 0, "raw": True}
    data = encaps.encapsulate([encoded])
    if syntax == uid.RLELossless:
        most = 2 * options["rows"] * options["columns"] * options["samples_per_pixel"]
        require(
            len(encoded) <= most * max(options["bits_allocated"] // 8, 1) + 1024,
            "its RLE data is too long for the size in its header",
        )
        decoder = pixels.get_decoder(syntax)
        return decoder.as_array(data, decoding_plugin="pydicom", **options)[0], colours
    require(_END_OF_IMAGE in encoded, "it is cut short")
    if syntax in _JPEG_2000:
        return _jpeg_2000(encoded, data, syntax, options), colours
    if found := _get_jpg_parameters(encoded):
        _require_shape(options, (found["width"], found["height"]), found["components"])
        allocated = 8 if found["precision"] <= 8 else 16
        options["bits_allocated"] = allocated
        options["bits_stored"] = min(options["bits_stored"], allocated)
        if bytes(found["component_ids"]).upper() == b"RGB":
            colours = "RGB"
        elif any(segment.startswith(b"JFIF") for segment in found.get("app", {}).values()):
            require(colours != "RGB", "its header says RGB, and its JPEG's JFIF segment says YCbCr")
    return isolation.decode(str(syntax), data, options), colours


def _jpeg(encoded: bytes, syntax: uid.UID, options: Options) -> Decoded:
    """The JPEG's description of its samples and colour space overrules the DICOM header's."""
    try:
        jpeg = JpegImageFile(io.BytesIO(encoded))
    except (SyntaxError, OSError) as error:
        raise InputError(
            f"its pixel data is not an 8-bit JPEG, under the transfer syntax {syntax.name} "
            f"({error}); export it uncompressed"
        ) from error
    _require_shape(options, jpeg.size, options["samples_per_pixel"])
    tagged = _colours(options, None)
    if jpeg.mode == "L":
        return np.asarray(jpeg), tagged if tagged in _ONE_SAMPLE else "MONOCHROME2"
    require(jpeg.mode == "RGB", f"its JPEG has the colour space {jpeg.mode}")

    named_rgb = bytes(component[0] for component in jpeg.layer).upper() == b"RGB"
    subsampled = len({component[1:3] for component in jpeg.layer}) > 1
    transform, has_jfif = jpeg.info.get("adobe_transform"), "jfif" in jpeg.info
    marked_ybr = has_jfif if transform is None else transform != 0
    is_ybr = not named_rgb and (subsampled or marked_ybr or tagged != "RGB")
    # Read the samples as they are stored, with libjpeg's colour conversion switched off.
    samples = PIL.Image.frombytes("RGB", jpeg.size, encoded, "jpeg", "RGB", "RGB")
    return np.asarray(samples), "YBR_FULL" if is_ybr else "RGB"


def _jpeg_2000(encoded: bytes, data: bytes, syntax: uid.UID, options: Options) -> NDArray[Any]:
    try:
        with PIL.Image.open(io.BytesIO(encoded), formats=["JPEG2000"]) as picture:
            _require_shape(options, picture.size, len(picture.getbands()))
    except (PIL.UnidentifiedImageError, PIL.Image.DecompressionBombError) as error:
        raise InputError(f"its pixel data is not what its syntax, {syntax.name}, says") from error
    decoder = pixels.get_decoder(syntax)
    # Pillow refuses deep colour and a few other valid files.
    with suppress(RuntimeError):
        return decoder.as_array(data, decoding_plugin="pillow", **options)[0]
    require(
        len(decoder.available_plugins) > 1,
        f"its JPEG 2000 is damaged, or of a kind that Pillow does not decode; {_EXTRA}",
    )
    return isolation.decode(str(syntax), data, options)


def _colours(options: Options, samples: int | None) -> str:
    colours: str = options["photometric_interpretation"]
    require(
        colours in _ONE_SAMPLE + _THREE_SAMPLES,
        f"its colour space, {colours}, is not read; export it as RGB",
    )
    require(
        samples in (None, 1 if colours in _ONE_SAMPLE else 3),
        f"its colour space, {colours}, does not match its {samples} samples per pixel",
    )
    return colours


def _require_shape(options: Options, size: tuple[int, int], samples: int) -> None:
    declared = (options["columns"], options["rows"], options["samples_per_pixel"])
    require(
        (*size, samples) == declared,
        "its header says {} × {} × {} samples, and its compressed picture has {} × {} × {}".format(
            *declared, *size, samples
        ),
    )


def _require_decoder(syntax: uid.UID) -> None:
    try:
        available = pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        available = False
    remedy = _EXTRA if syntax in _LOSSLESS_JPEG else "export it uncompressed"
    require(available, f"nothing here decodes its transfer syntax, {syntax.name}; {remedy}")
