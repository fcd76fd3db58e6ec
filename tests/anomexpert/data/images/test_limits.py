"""Files past the real limits, in a process that has 5 s of the CPU and 1 GB."""

import io
import subprocess
import sys
import zlib

import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom import uid

INSPECT = """
import pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
from anomexpert.data.images.readers import inspect
inspect(pathlib.Path(sys.argv[1]))
"""


def saved(kind):
    stream = io.BytesIO()
    PIL.Image.new("L", (8, 8)).save(stream, kind)
    return stream.getvalue()


def dicom(syntax, pixel_data):
    dataset, stream = pydicom.Dataset(), io.BytesIO()
    dataset.SOPClassUID = uid.UltrasoundImageStorage
    dataset.set_pixel_data(np.zeros((8, 8), np.uint8), "MONOCHROME2", 8)
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = syntax, pixel_data
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


def deflated_2_gb():
    small = dicom(uid.DeflatedExplicitVRLittleEndian, bytes(64))
    meta_ends = 144 + pydicom.dcmread(io.BytesIO(small)).file_meta.FileMetaInformationGroupLength
    deflater = zlib.compressobj(wbits=-15)
    megabyte = deflater.compress(bytes(10**6)) + deflater.flush(zlib.Z_FULL_FLUSH)
    return small[:meta_ends] + megabyte * 2000 + deflater.flush()


def empty_fragments():
    return dicom(uid.JPEGBaseline8Bit, b"\xfe\xff\x00\xe0\0\0\0\0" * 4_000_000)


def endless_gif():
    gif = saved("GIF")
    frame = gif.index(b",\0\0\0\0")
    return gif[:frame] + gif[frame:-1] * 1_000_000 + b";"


def huge_jpeg():
    return saved("JPEG").replace(b"\x08\x00\x08\x00\x08", b"\x08\xf0\x00\xf0\x00")


def jpeg_of_a_failed_copy():
    return saved("JPEG")[:20] + bytes(50_000_000)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (deflated_2_gb, "inflates to more than the limit, 500 MB"),
        (empty_fragments, "more fragments than the limit, 200,000"),
        (endless_gif, "frames is not within the limit, 10,000"),
        (huge_jpeg, "more pixels than the limit, 64,000,000"),
        (jpeg_of_a_failed_copy, "header is damaged"),
    ],
)
@pytest.mark.slow
def test_a_file_past_a_limit_is_refused_quickly(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content())
    command = [sys.executable, "-c", INSPECT, tmp_path / "file"]
    error = subprocess.run(command, capture_output=True, text=True).stderr
    (tmp_path / "file").unlink()
    assert cause in error.rpartition("InputError: ")[2]
