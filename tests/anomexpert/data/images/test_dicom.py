import shutil
import tracemalloc
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file

from anomexpert import CaseBagDataModule, ImageReading, InputError, SheetFormat
from anomexpert.data.images.readers import inspect, read_pictures

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(2, 0).repeat(3, 1)
COLOUR = np.dstack([RAMP, 255 - RAMP, RAMP // 2])


def sample(name):
    return get_testdata_file(name, download=False)


def pixels_of(file, frame=0, **reading):
    return np.asarray(next(read_pictures(Path(file), [frame], ImageReading(**reading))))


@pytest.mark.parametrize(
    ("stored", "colours", "bits"),
    [
        (RAMP, "MONOCHROME2", 8),
        (255 - RAMP, "MONOCHROME1", 8),
        (np.rint(RAMP / 255 * 4095).astype(np.uint16), "MONOCHROME2", 16),
        (np.rint(RAMP / 255 * 1023).astype(np.uint16), "MONOCHROME2", 10),
        (4095 - np.rint(RAMP / 255 * 4095).astype(np.uint16), "MONOCHROME1", 12),
        ((RAMP.astype(int) * 257 - 32768).astype(np.int16), "MONOCHROME2", 16),
    ],
)
def test_monochrome(write_dicom, tmp_path, stored, colours, bits):
    assert np.array_equal(pixels_of(write_dicom(tmp_path / "IM1", stored, colours, bits)), RAMP)


def test_ybr_is_converted_once(write_dicom, tmp_path):
    ybr = np.asarray(PIL.Image.fromarray(COLOUR).convert("YCbCr"))
    found = pixels_of(write_dicom(tmp_path / "1.2.840.7", ybr, "YBR_FULL"))
    assert found == pytest.approx(COLOUR.astype(int), abs=3)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.DeflatedExplicitVRLittleEndian])
def test_compressed(write_dicom, tmp_path, syntax):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", COLOUR, "RGB"))
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(tmp_path / "a.dcm")
    assert np.array_equal(pixels_of(tmp_path / "a.dcm"), COLOUR)


def test_lossless_jpeg_equals_its_uncompressed_twin():
    assert np.array_equal(
        pixels_of(sample("SC_rgb_jpeg_gdcm.dcm")), pixels_of(sample("SC_rgb_rle.dcm"))
    )


def test_a_missing_decoder_is_named(monkeypatch):
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEGLosslessSV1), "_available", {})
    with pytest.raises(InputError, match=r"JPEG Lossless.*\[lossless-jpeg\]"):
        pixels_of(sample("SC_rgb_jpeg_gdcm.dcm"))


def test_cropping_and_blanking(write_dicom, tmp_path):
    def region(spatial_format, *corners):
        item = pydicom.Dataset()
        item.RegionSpatialFormat = spatial_format
        for name, value in zip(("MinX0", "MinY0", "MaxX1", "MaxY1"), corners, strict=True):
            setattr(item, f"RegionLocation{name}", value)
        return item

    regions = [region(1, 10, 4, 39, 19), region(4, 0, 20, 47, 31)]  # the second is a waveform
    valid = write_dicom(tmp_path / "a", RAMP, SequenceOfUltrasoundRegions=regions)
    too_large = write_dicom(
        tmp_path / "b", RAMP, SequenceOfUltrasoundRegions=[region(1, 9, 9, 99, 99)]
    )
    assert np.array_equal(pixels_of(valid, crop_to_scan=True), RAMP[4:20, 10:40])
    assert np.array_equal(pixels_of(too_large, crop_to_scan=True), RAMP)
    assert [inspect(file).has_scan_region for file in (valid, too_large)] == [True, False]
    blank = write_dicom(
        tmp_path / "c", RAMP, SequenceOfUltrasoundRegions=[region(1, 9, None, 20, 20)]
    )
    assert np.array_equal(pixels_of(blank, crop_to_scan=True), RAMP)
    expected = RAMP.copy()
    expected[:8] = expected[:, -6:] = 0
    assert np.array_equal(pixels_of(valid, blank_margins=(0.25, 0.125, 0, 0)), expected)


def write_video(file, frames, side=32):
    with av.open(file, "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=side, height=side)
        for number in range(frames):
            grey = np.full((side, side, 3), 5 * number % 256, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grey, format="rgb24")))
        container.mux(stream.encode())
    return file


@pytest.mark.parametrize("name", ["loop.mp4", "loop.avi", "loop.mkv", "LOOP"])
def test_a_clip_gives_evenly_spaced_frames(write_dicom, tmp_path, name):
    file = tmp_path / "data/A/exam" / name
    file.parent.mkdir(parents=True)
    if file.suffix:
        write_video(file, 40)
    else:
        write_dicom(
            file, np.arange(0, 200, 5, dtype=np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2)
        )
    data = CaseBagDataModule(str(tmp_path / "data"), reading=ImageReading(frames_per_clip=4))
    (case,) = data.source_cases
    assert [(image.file, image.frame) for image in case.images] == [
        (file, n) for n in (5, 15, 25, 35)
    ]
    store = data.cache.pixels(case.images, 8)
    levels = [store[key].mean() for key in data.cache.keys(case.images)]
    assert levels == pytest.approx([25, 75, 125, 175], abs=2.4)


def test_a_long_loop_is_not_held_in_memory(write_dicom, tmp_path):
    file = write_dicom(tmp_path / "loop", np.zeros((400, 250, 400), np.uint8))  # 40 MB
    tracemalloc.start()
    pictures = list(read_pictures(file, [0, 200, 399], ImageReading()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(pictures) == 3 and peak < 5e6


@pytest.mark.parametrize(("tag", "value"), [("NumberOfFrames", 100_001), ("Rows", 65_000)])
def test_limits_are_checked_on_the_header(write_dicom, tmp_path, tag, value):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", np.zeros((2, 1000), np.uint8)))
    setattr(dataset, tag, value)
    dataset.save_as(tmp_path / "a")
    with pytest.raises(InputError, match="limit"):
        inspect(tmp_path / "a")


def test_reports_are_skipped_and_damaged_files_are_not(write_dicom, tmp_path):
    exam = tmp_path / "data/A/exam"
    whole = write_dicom(exam / "IM1", RAMP).read_bytes()
    shutil.copy(sample("test-SR.dcm"), exam / "SR1")
    shutil.copy(sample("DICOMDIR"), exam / "DICOMDIR")
    shutil.copy(sample("DICOMDIR"), tmp_path / "data/DICOMDIR")
    (exam / "IM2").write_bytes(whole[132:])
    (exam / "IM3").write_bytes(whole[:-100])
    (exam / "IM4").write_bytes(whole[:-100])
    (exam / "list.avi").write_text("ffconcat version 1.0\nfile IM1\n")
    cohort = CaseBagDataModule(str(tmp_path / "data"), skip_unreadable=True).cohort
    assert [image.file.name for image in cohort.cases[0].images] == ["IM1", "IM2"]
    reasons = {skipped.file.name: skipped.reason for skipped in cohort.skipped}
    assert sorted(reasons) == ["DICOMDIR", "IM3", "IM4", "SR1", "list.avi"]
    assert "no image" in reasons["SR1"] and "cut short" in reasons["IM3"]


@pytest.mark.parametrize(
    ("sheet", "key", "expected"),
    [
        ("Key;label\n007;A", "patient", [("1.1", "007", 2), ("1.2", "007", 1)]),
        # The PatientIDs may be record numbers, and this sheet does not use them.
        ("Key;label\nacc2;A\nacc3;A", "accession", [("1.2", "1.2", 1), ("1.3", "1.3", 1)]),
    ],
)
def test_a_dicom_tree_is_joined_to_its_sheet(write_dicom, tmp_path, sheet, key, expected):
    for name, study, patient in [
        ("a/1", 1, "007"),
        ("b/2", 1, "007"),
        ("a/3", 2, "007"),
        ("4", 3, "7"),
    ]:
        tags = {"StudyInstanceUID": f"1.{study}", "PatientID": patient}
        write_dicom(tmp_path / "pacs" / name, RAMP, AccessionNumber=f"acc{study}", **tags)
    layout = SheetFormat(columns={key: "Key"}, dicom_folder="pacs", join_on=key)
    (tmp_path / "labels.csv").write_text(sheet)
    data = CaseBagDataModule(str(tmp_path / "labels.csv"), sheet=layout)
    assert [(case.id, case.patient, len(case.images)) for case in data.source_cases] == expected
    assert len(data.cohort.skipped) == 4 - sum(images for *_, images in expected)
    (tmp_path / "labels.csv").write_text(f"{sheet}\n0007;B")
    with pytest.raises(InputError, match=f"has the {key} '0007'"):
        _ = CaseBagDataModule(str(tmp_path / "labels.csv"), sheet=layout).source_cases


@pytest.mark.parametrize(
    ("name", "mean", "where", "colour"),
    [
        ("examples_ybr_color.dcm", (9.2, 9.5, 9.7), (7, 5), (94, 109, 152)),  # a blue icon
        ("examples_palette.dcm", (15.9, 20.1, 25.4), (96, 789), (90, 204, 254)),  # a cyan tick
        ("examples_rgb_color.dcm", (40.1, 34.2, 28.5), (78, 10), (255, 255, 0)),  # Doppler's yellow
        ("examples_jpeg2k.dcm", (40.4, 34.5, 28.7), (153, 18), (255, 255, 0)),
        ("ExplVR_BigEnd.dcm", (251.0, 248.1, 15.7), (0, 8), (255, 255, 0)),
    ],
)
def test_pydicoms_ultrasound_samples_keep_their_colours(name, mean, where, colour):
    pixels = pixels_of(sample(name))
    assert pixels.mean(axis=(0, 1)) == pytest.approx(mean, abs=0.5)
    assert pixels[where].tolist() == pytest.approx(colour, abs=3)
