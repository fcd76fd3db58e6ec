import os
import zipfile

import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom import uid

from anomexpert import CaseBagDataModule, InputError, SheetFormat
from anomexpert.data.images.frames import unreadable_problems, with_frames
from anomexpert.data.images.readers import ImageReading, read_pictures
from anomexpert.data.sources.unlabelled import read_exams
from anomexpert.upgrade.first_images import images_as_first_read

EIGHT_OF_TWELVE = [0, 2, 3, 5, 6, 8, 9, 11]


@pytest.fixture
def exam(cards, tmp_path):
    folder = tmp_path / "data/A/exam"
    folder.mkdir(parents=True)
    PIL.Image.fromarray(cards.colour).save(folder / "still.png")
    return folder


@pytest.fixture
def data(tmp_path):
    # The test cards have so few colours that they would be taken for masks.
    source, cache = str(tmp_path / "data"), str(tmp_path / "cache")
    return CaseBagDataModule(source, cache_dir=cache, scans_only=False)


def frames_by_name(images):
    found = {}
    for image in images:
        found.setdefault(image.file.name, []).append(image.frame)
    return found


def test_every_file_is_read_or_named(cards, exam, data):
    first, *others = map(PIL.Image.fromarray, cards.loop)
    first.save(exam / "IMG0001", "JPEG")
    first.save(exam / "M\udcfcller.webp")
    first.save(exam / "loop.png", save_all=True, append_images=others)
    with zipfile.ZipFile(exam / "export.zip", "w") as archive:
        archive.write(exam / "IMG0001", "IMG0001")
    for name in ("notes.txt", "volume.vol", "Thumbs.db", "desktop.ini", ".DS_Store"):
        (exam / name).write_text("KRETZFILE 1.0")
    (exam / "empty").touch()
    (exam / "gone").symlink_to("nowhere")
    os.mkfifo(exam / "pipe.png")
    (exam.parent / "other-exam.zip").touch()

    (case,) = data.source_cases
    assert frames_by_name(case.images) == {
        "IMG0001": [0],
        "M\udcfcller.webp": [0],
        "loop.png": EIGHT_OF_TWELVE,
        "still.png": [0],
    }
    store = data.cache.pixels(case.images, 8)
    assert all(key in store for key in data.cache.keys(case.images))
    reasons = {skipped.file.name: skipped.reason for skipped in data.cohort.skipped}
    expected = {
        "empty": "not a picture",
        "export.zip": "archive",
        "gone": "link",
        "notes.txt": "not a picture",
        "other-exam.zip": "outside any case",
        "pipe.png": "not a regular file",
        "volume.vol": "volume",
    }
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[name] for name, words in expected.items())


def test_a_damaged_picture_is_a_problem_whatever_its_name(exam, data):
    whole = (exam / "still.png").read_bytes()
    (exam / "IMG0001").write_bytes(whole[:-60])
    (exam / "zeroed.jpg").write_bytes(bytes(500))
    (case,) = data.source_cases
    data.cache.pixels(case.images, 8)
    cut, zeroed = unreadable_problems([case], data.cache)
    assert "IMG0001" in cut and "zeroed.jpg" in zeroed and not data.cohort.skipped


def test_a_case_of_other_files_alone_is_a_problem(exam, data):
    (exam / "still.png").unlink()
    (exam / "export.zip").touch()
    with pytest.raises(InputError, match=r"'exam' has no images .*export.zip: it is an archive"):
        _ = data.source_cases


def test_a_secondary_capture_stays_and_is_remarked(cards, write_dicom, exam, data):
    write_dicom(exam / "scan", cards.grey)
    write_dicom(exam / "screen", cards.grey.T, SOPClassUID=uid.SecondaryCaptureImageStorage)
    assert len(data.source_cases[0].images) == 3
    (warning,) = data.cohort.warnings
    assert f"secondary captures among the images: 1 ('{exam / 'screen'}')" in warning


def test_each_study_of_a_folder_is_a_case_to_predict(cards, write_dicom, exam, data):
    def cohort():
        return with_frames(read_exams([exam], SheetFormat()), data.cache, False, scans_only=True)

    def cases():
        return {case.id: list(frames_by_name(case.images)) for case in cohort().cases}

    for name in ("a", "b"):
        write_dicom(exam / name, cards.grey, StudyInstanceUID="1.1", PatientID="7")
    report = pydicom.dcmread(pydicom.data.get_testdata_file("test-SR.dcm", download=False))
    report.PatientID = "7"
    report.save_as(exam / "report")
    assert cases() == {"exam": ["a", "b", "still.png"]}

    write_dicom(exam / "later/c", cards.grey, StudyInstanceUID="1.2", PatientID="7")
    assert cases() == {"exam/1.1": ["a", "b"], "exam/1.2": ["c"]}
    assert [skipped.file.name for skipped in cohort().skipped] == ["report", "still.png"]

    (exam / "cut").write_bytes((exam / "a").read_bytes()[:400])
    assert all("cut" in files for files in cases().values())


def test_the_images_of_format_one(cards, write_dicom, write_clip, exam, data, tmp_path):
    first, *others = map(PIL.Image.fromarray, cards.loop)
    first.save(exam / "IMG0001", "JPEG")
    first.save(exam / "webp.jpg", "WEBP")
    for name in ("animated.png", "animated.gif", "stack.tif"):
        first.save(exam / name, save_all=True, append_images=others)
    loop = pydicom.dcmread(write_dicom(exam / "counted", cards.loop, "RGB"))
    del loop.NumberOfFrames
    loop.save_as(exam / "uncounted")
    # 25 packets, of which the first lacks its key frame.
    keys = {"g": "12", "bf": "0", "sc_threshold": "1000000000"}
    write_clip(exam / "cut.avi", [*cards.loop] * 3, "avi", "mpeg4", drop=11, **keys)
    write_clip(exam / "whole.avi", cards.loop, "avi", "mpeg4")

    assert frames_by_name(images_as_first_read(data.source_cases[0], data.cache)) == {
        "animated.png": [0],
        "counted": EIGHT_OF_TWELVE,
        "cut.avi": [1, 4, 7, 10, 14, 17, 20, 23],
        "still.png": [0],
        "uncounted": [0],
        "whole.avi": EIGHT_OF_TWELVE,
    }
    (tmp_path / "sheet.csv").write_text("case,image,label\n1,data/A/exam/IMG0001,A\n")
    (named,) = CaseBagDataModule(str(tmp_path / "sheet.csv")).source_cases
    assert images_as_first_read(named, data.cache) == named.images


def test_a_picture_that_its_depth_leaves_flat_is_remarked(cards, write_dicom, exam, data):
    write_dicom(exam / "dark-but-8-bits", cards.grey // 20)
    write_dicom(exam / "deep", cards.grey.astype("uint16") * 16, bits=12)
    write_dicom(exam / "flat", cards.grey.astype("uint16") + 2000, bits=12)
    understated = write_dicom(exam / "8-bits-in-12", cards.grey.astype("uint16"), bits=12)
    assert np.array_equal(next(read_pictures(understated, [0], ImageReading())), cards.grey)
    (warning,) = data.cohort.warnings
    assert f"nearly flat: 1 ('{exam / 'flat'}')" in warning


def test_a_screenshot_beside_scans_is_left_out(cards, write_dicom, tmp_path):
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
    write_dicom(tmp_path / "A/exam/scan", cards.grey)
    write_dicom(tmp_path / "A/exam/report", cards.grey.T, **capture)
    write_dicom(tmp_path / "A/converted/scan", cards.grey[::-1], **capture)
    cohort = CaseBagDataModule(tmp_path).cohort
    assert [[image.file.name for image in case.images] for case in cohort.cases] == [["scan"]] * 2
    assert [skipped.file.name for skipped in cohort.skipped] == ["report"]
