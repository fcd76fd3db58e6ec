"""The exams that `predict` is given: case folders and sheets, with or without labels."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from anomexpert.data.cases import Case, Cohort, Image, in_reading_order
from anomexpert.data.images import dicom
from anomexpert.data.images.readers import is_dicom, is_image_file
from anomexpert.data.sources.folders import images_in
from anomexpert.data.sources.sheets import SheetFormat, read_sheet
from anomexpert.errors import InputError, require, some


def read_exams(paths: Sequence[Path], layout: SheetFormat) -> Cohort:
    if len(paths) == 1 and paths[0].is_file() and not is_image_file(paths[0]):
        return read_sheet(paths[0].absolute(), layout, labelled=False)
    names = Counter(path.resolve().name for path in paths)
    cohort = Cohort()
    for folder in paths:
        name = folder.resolve().name if names[folder.resolve().name] == 1 else str(folder)
        try:
            cohort.cases.append(Case(name, _images_of_case(folder), name))
        except InputError as error:
            cohort.problems.append(str(error))
    return cohort


def _images_of_case(folder: Path) -> tuple[Image, ...]:
    require(folder.is_dir(), f"{folder} is not a folder. Give one for each case, or one sheet.")
    images = in_reading_order(images_in(folder.absolute()))
    require(images, f"Case folder {folder} has no images.")
    patients = _dicom_patients([image.file for image in images])
    require(
        len(patients) < 2,
        f"{folder} holds files of the patients {some(patients)}. Give one folder for each case, "
        "or a sheet with --data.sheet.dicom_folder.",
    )
    return images


def _dicom_patients(files: list[Path]) -> list[str]:
    patients = set()
    for file in filter(is_dicom, files):
        with suppress(Exception):  # A damaged file is reported when it is decoded.
            patients.add(dicom.study_of(dicom.read_header(file)).patient)
    return sorted(patients - {""})
