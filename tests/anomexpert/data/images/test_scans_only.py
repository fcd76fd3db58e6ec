"""Masks and other modalities are left out and named, and scans are not."""

import numpy as np
import PIL.Image
import pytest

from anomexpert import CaseBagDataModule, InputError, SheetFormat

SPECKLE = np.random.default_rng(0).rayleigh(40, (96, 96)).clip(0, 255).astype(np.uint8)
DISC = np.hypot(*(np.indices((96, 96)) - 48)) < 20


def save(file, pixels):
    file.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels.astype(np.uint8)).save(file)


def names(data):
    kept = {image.file.name for case in data.source_cases for image in case.images}
    return kept, {skipped.file.name for skipped in data.cohort.skipped}


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("scan_mask.png", 255 * DISC),
        ("scan_mask.jpg", 255 * DISC),
        ("scan_GT.bmp", DISC),
        ("Segmentations/1.tif", np.dstack([128 * DISC, 0 * DISC, 64 * ~DISC])),
        ("2.png", 255 * DISC),
        ("empty_mask.png", 0 * DISC),
    ],
)
def test_a_mask_is_left_out(tmp_path, name, pixels):
    case = tmp_path / "lesion/c1"
    save(case / "scan.png", SPECKLE)
    save(case / "masked_scan.png", SPECKLE * DISC)
    save(case / "thumbnail.png", SPECKLE[:16, :16])
    save(case / name, pixels)
    scans, mask = {"scan.png", "masked_scan.png", "thumbnail.png"}, {(case / name).name}
    assert names(CaseBagDataModule(tmp_path)) == (scans, mask)
    assert names(CaseBagDataModule(tmp_path, scans_only=False)) == (scans | mask, set())


@pytest.mark.parametrize("layout", ["tree", "folders"])
@pytest.mark.parametrize("modality", ["MR", "CT", "SEG"])
def test_another_modality_is_no_exam(tmp_path, write_dicom, layout, modality):
    for number, kind in enumerate(["US", modality]):
        tags = {"PatientID": "P1", "StudyInstanceUID": f"1.{number}", "Modality": kind}
        write_dicom(tmp_path / f"export/lesion/{number}/{kind}.dcm", SPECKLE, **tags)
    (tmp_path / "labels.csv").write_text("patient,label,weeks\nP1,lesion,20")
    source = {"source": tmp_path / "export"}
    if layout == "tree":
        source = {"source": tmp_path / "labels.csv", "sheet": SheetFormat(dicom_folder="export")}
    data = CaseBagDataModule(**source)
    assert names(data) == ({"US.dcm"}, {f"{modality}.dcm"})
    (case,) = data.source_cases
    assert case.metadata == ({"weeks": "20"} if layout == "tree" else {})
    assert len(CaseBagDataModule(**source, scans_only=False).source_cases) == 2


def test_a_source_with_no_scan_names_the_setting(tmp_path, write_dicom):
    write_dicom(tmp_path / "lesion/c1/1.dcm", SPECKLE, Modality="MR")
    with pytest.raises(InputError, match="scans_only false"):
        CaseBagDataModule(tmp_path).cohort.sound_cases()
