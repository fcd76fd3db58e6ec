"""DICOM files that bend or break their standard: the right picture, or the cause."""

import io
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate, get_frame

from anomexpert import ImageReading, InputError
from anomexpert.data.images import limits
from anomexpert.data.images.readers import inspect, read_pictures

ADOBE_YBR = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01"


def jpeg(pixels, segment=None, **options):
    """`segment` takes the place of the JFIF segment."""
    stream = io.BytesIO()
    PIL.Image.fromarray(pixels).save(stream, "JPEG", quality=95, **{"subsampling": 1} | options)
    data = stream.getvalue()
    return data if segment is None else data[:2] + segment + data[20:]


def ybr(pixels):
    return np.asarray(PIL.Image.fromarray(pixels).convert("YCbCr"))


@pytest.fixture
def write(cards, tmp_path):
    def write(data, syntax=uid.JPEGBaseline8Bit, like=cards.colour, **tags):
        """A list is encapsulated. A tag that is None is left out."""
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = uid.UltrasoundImageStorage
        dataset.set_pixel_data(like, "RGB" if like.ndim > 2 else "MONOCHROME2", 8 * like.itemsize)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.PixelData = encapsulate(data) if isinstance(data, list) else data
        for name, value in tags.items():
            setattr(dataset, name, value)
            if value is None:
                delattr(dataset, name)
        dataset.save_as(tmp_path / "IM1", enforce_file_format=True)
        return tmp_path / "IM1"

    return write


@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL_422", "MONOCHROME2"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"segment": b""},
        {"segment": ADOBE_YBR, "subsampling": 0},
        {"keep_rgb": True, "subsampling": 0},
    ],
)
def test_a_jpeg_says_its_own_colour_space(cards, write, tag, options):
    samples = 1 if tag == "MONOCHROME2" else 3
    data = [jpeg(cards.colour, **options)]
    file = write(data, PhotometricInterpretation=tag, SamplesPerPixel=samples)
    cards.check(file, cards.colour, within=4)


def test_the_header_decides_for_a_jpeg_that_does_not_say(cards, write):
    data = [jpeg(cards.colour, b"", subsampling=0)]
    cards.check(write(data, PhotometricInterpretation="YBR_FULL"), cards.colour, within=4)
    cards.check(write(data, PhotometricInterpretation="RGB"), ybr(cards.colour), within=4)


@pytest.mark.parametrize("planar", [1, None])
def test_planar_configuration_means_nothing_for_jpeg(cards, write, planar):
    cards.check(write([jpeg(cards.colour)], PlanarConfiguration=planar), cards.colour, within=4)


def test_jpeg_needs_no_gdcm_and_does_not_meet_it(cards, write, tmp_path):
    sound = jpeg(cards.colour)
    padded, version_0 = sound[:20] + b"\0\0" + sound[20:], sound[:11] + b"\0" + sound[12:]
    file = write([padded, version_0, jpeg(cards.colour, ADOBE_YBR)], NumberOfFrames=3)
    script = (
        "import sys; sys.modules['gdcm'] = None\n"
        "import pathlib, numpy; from anomexpert.data.images.readers import *\n"
        "pictures = read_pictures(pathlib.Path('IM1'), [0, 1, 2], ImageReading())\n"
        "numpy.save('plain', [numpy.asarray(picture) for picture in pictures])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    found = cards.read(file)
    assert np.array_equal(found, np.load(tmp_path / "plain.npy"))
    assert np.abs(found[:, 36, 16] - np.array(cards.COLOURS[2])).max() <= 4


def test_a_crash_of_gdcm_is_a_refusal_and_the_next_file_is_read(cards, tmp_path):
    sound = pydicom.dcmread(get_testdata_file("SC_rgb_jpeg_gdcm.dcm", download=False))
    sound.save_as(tmp_path / "sound")
    frame = get_frame(sound.PixelData, 0)
    marker = frame.index(b"\xff\xc3")
    sound.PixelData = encapsulate([frame[:marker] + b"\0\0" + frame[marker:]])
    sound.save_as(tmp_path / "padded")
    if pytest.importorskip("gdcm").GDCM_VERSION.startswith("3.0."):  # It survives this file.
        assert np.array_equal(cards.read(tmp_path / "padded"), cards.read(tmp_path / "sound"))
    else:
        with pytest.raises(ValueError, match="the decoder crashed"):
            cards.read(tmp_path / "padded")
    assert cards.read(tmp_path / "sound")[0, 0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize("declared", [None, 1, 12])
@pytest.mark.parametrize(("fragments", "has_table"), [(1, True), (1, False), (3, False)])
def test_a_compressed_loop_counts_its_own_frames(cards, write, declared, fragments, has_table):
    data = encapsulate([jpeg(frame) for frame in cards.loop], fragments, has_table)
    cards.check(write(data, NumberOfFrames=declared), cards.loop, within=4)


def test_an_uncompressed_loop_needs_no_count(cards, write):
    cards.check(write(cards.loop.tobytes(), uid.ExplicitVRLittleEndian), cards.loop)


def test_an_uncompressed_loop_with_halved_chroma(cards, write):
    pairs = np.stack([ybr(frame) for frame in cards.loop]).reshape(-1, 6)
    tags = {"PhotometricInterpretation": "YBR_FULL_422", "NumberOfFrames": 12}
    file = write(pairs[:, [0, 3, 1, 2]].tobytes(), uid.ExplicitVRLittleEndian, **tags)
    cards.check(file, cards.loop, within=3)


def test_video_inside_dicom(cards, write, write_clip, tmp_path):
    clip = write_clip(tmp_path / "clip", cards.loop, "mp4", "libx264", qp="1").read_bytes()
    tags = {"PhotometricInterpretation": "YBR_PARTIAL_420", "NumberOfFrames": 12}
    cards.check(write([clip], uid.MPEG4HP41, **tags), cards.loop, within=4)


@pytest.mark.parametrize("bits", [8, 12])
@pytest.mark.parametrize("layout", ["MONOCHROME2", "MONOCHROME1", "RGB", "signed", "negative"])
def test_a_file_has_one_depth(cards, write_dicom, tmp_path, layout, bits):
    loop = cards.loop.copy() if layout == "RGB" else cards.loop[..., 0].copy()
    loop[0] //= 20  # By itself, this frame would pass for 8 bits.
    stored = np.rint(loop / 255 * (2**bits - 1)).astype(np.uint16)
    if layout in ("signed", "negative"):
        stored = stored.astype(np.int16) - (2 ** (bits - 1) if layout == "negative" else 0)
    file = write_dicom(tmp_path / "a", stored, layout if layout.isupper() else "MONOCHROME2", 16)
    expected = 255 - loop if layout == "MONOCHROME1" else loop
    cards.check(file, expected, within=0)
    assert np.array_equal(next(read_pictures(file, [0], ImageReading())), expected[0])


def test_a_word_of_32_bits_need_not_be_full(cards, write):
    stored = np.rint(cards.grey / 255 * (2**20 - 1)).astype("<u4").tobytes()
    bits = {"BitsAllocated": 32, "BitsStored": 32, "HighBit": 31}
    cards.check(write(stored, uid.ExplicitVRLittleEndian, cards.grey, **bits), cards.grey)


def test_bits_at_the_top_of_their_word(cards, write):
    stored = cards.grey.astype(np.uint16) << 8
    file = write(stored.tobytes(), uid.ExplicitVRLittleEndian, stored, BitsStored=12, HighBit=15)
    cards.check(file, cards.grey)


@pytest.mark.filterwarnings("ignore:Expected")
@pytest.mark.parametrize("implicit", [True, False])
@pytest.mark.parametrize("flaw", ["no meta", "no preamble", "no syntax", "other syntax"])
def test_a_flawed_start_is_forgiven(cards, write, flaw, implicit):
    syntaxes = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
    file = write(cards.colour.tobytes(), syntaxes[implicit])
    dataset = pydicom.dcmread(file)
    if flaw == "other syntax":
        dataset.file_meta.TransferSyntaxUID = syntaxes[not implicit]
    elif flaw == "no syntax":
        del dataset.file_meta.TransferSyntaxUID
    else:
        dataset.preamble = None
    if flaw == "no meta":
        del dataset.file_meta
    pydicom.dcmwrite(file, dataset, implicit_vr=implicit, little_endian=True, force_encoding=True)
    cards.check(file, cards.colour, within=0)


def test_padding_after_the_pixels_is_forgiven(cards, write):
    cards.check(write(cards.colour.tobytes() + bytes(96), uid.ExplicitVRLittleEndian), cards.colour)


@pytest.mark.parametrize(
    ("compressed", "tags", "cause"),
    [
        (True, {"PhotometricInterpretation": "YBR_PARTIAL_422"}, "YBR_PARTIAL_422"),
        (True, {"Rows": 64, "Columns": 48}, "48 × 64 × 3 samples.* 64 × 48 × 3"),
        (True, {"NumberOfFrames": 2}, "1 of 2 frames"),
        (False, {"PhotometricInterpretation": "YBR_FULL_422"}, "9,216 bytes, but 6,144"),
        (False, {"PhotometricInterpretation": "MONOCHROME2"}, "MONOCHROME2, does not match"),
        (
            False,
            {"PhotometricInterpretation": "MONOCHROME2", "SamplesPerPixel": 1},
            "3,072 are needed",
        ),
        (False, {"Columns": 63}, "9,072 are needed"),
        (False, {"NumberOfFrames": 2}, "18,432 are needed"),
    ],
)
def test_what_has_no_sure_picture_is_refused(cards, write, compressed, tags, cause):
    if compressed:
        file = write([jpeg(cards.colour)], **tags)
    else:
        file = write(cards.colour.tobytes(), uid.ExplicitVRLittleEndian, **tags)
    with pytest.raises(InputError, match=cause):
        cards.read(file)


def test_a_deflated_file_is_measured_before_it_is_inflated(write, monkeypatch):
    black = np.zeros((5000, 6000), np.uint8)
    file = write(black.tobytes(), uid.DeflatedExplicitVRLittleEndian, black)
    monkeypatch.setattr(limits, "MAX_INFLATED_BYTES", 25_000_000)
    tracemalloc.start()
    with pytest.raises(InputError, match="limit, 25 MB"):
        inspect(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_an_endless_header_is_given_up(cards, write):
    file = write(cards.colour.tobytes(), uid.DeflatedExplicitVRLittleEndian)
    meta_ends = 144 + pydicom.dcmread(file).file_meta.FileMetaInformationGroupLength
    file.write_bytes(file.read_bytes()[:meta_ends] + zlib.compress(bytes(10**7), wbits=-15))
    with pytest.raises(InputError, match="more elements than the limit"):
        inspect(file)


def test_fragments_have_a_limit(cards, write, monkeypatch):
    file = write(encapsulate([jpeg(cards.colour)], 5))
    monkeypatch.setattr(limits, "MAX_FRAGMENTS", 5)
    cards.check(file, cards.colour, within=4)
    monkeypatch.setattr(limits, "MAX_FRAGMENTS", 4)
    with pytest.raises(InputError, match="more fragments than the limit, 4"):
        inspect(file)


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_count_that_is_no_number_is_named(cards, write):
    file = write([jpeg(cards.colour)], NumberOfFrames=987654)
    file.write_bytes(file.read_bytes().replace(b"987654", b"twelve"))
    with pytest.raises(InputError, match="NumberOfFrames is not a number"):
        inspect(file)
