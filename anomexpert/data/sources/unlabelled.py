"""The exams that `predict` is given: case folders and sheets, with or without labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from anomexpert.data.cases import NO_IMAGE, Case, Cohort, Image, Skipped, in_reading_order
from anomexpert.data.images import dicom
from anomexpert.data.images.bag_files import is_bag
from anomexpert.data.images.frames import why_no_picture
from anomexpert.data.images.readers import is_image_file
from anomexpert.data.images.shown import short_names
from anomexpert.data.names import with_roots
from anomexpert.data.sources.folders import images_in
from anomexpert.data.sources.sheet_rows import folder_of
from anomexpert.data.sources.sheets import SheetFormat, read_sheet
from anomexpert.errors import InputError, require, some
from anomexpert.tasks import TargetFormat

NO_STUDY = "its folder holds several DICOM studies, and it names none of them"


def read_exams(
    sources: Sequence[Path | pd.DataFrame],
    layout: SheetFormat,
    target: TargetFormat = TargetFormat(),
    scans_only: bool = True,
) -> Cohort:
    """A folder is one case, unless it holds several DICOM studies: then each is `FOLDER/UID`."""
    require(len(sources), "Give a folder for each case, or one sheet.")
    first, paths = sources[0], [each for each in sources if isinstance(each, Path)]
    if len(sources) == 1 and (isinstance(first, pd.DataFrame) or _is_sheet(first, layout)):
        sheet = first.absolute() if isinstance(first, Path) else first
        cohort = read_sheet(sheet, layout, labelled=False, target=target, scans_only=scans_only)
        return with_roots(cohort, [folder_of(sheet)])
    require(len(paths) == len(sources), "Give one DataFrame with all cases, and nothing beside it.")
    require(
        not layout.finds_cases or len(paths) == 1,
        "With sheet.case_pattern or sheet.labels, give the one folder that holds all exams.",
    )
    names = Counter(path.resolve().name for path in paths)
    longer = short_names(path.resolve() for path in paths if names[path.resolve().name] > 1)
    cohort = Cohort()
    for folder in paths:
        name = longer.get(folder.resolve(), folder.resolve().name)
        try:
            _add_cases(cohort, folder, name)
        except InputError as error:
            cohort.problems.append(str(error))
    return with_roots(cohort, [path.absolute().parent for path in paths])


def _is_sheet(path: Path, layout: SheetFormat) -> bool:
    """A folder counts as one if the layout says how to find the cases in it."""
    if path.is_dir():
        return layout.finds_cases
    return path.is_file() and not (is_bag(path) or is_image_file(path))


def _add_cases(cohort: Cohort, folder: Path, name: str) -> None:
    if is_bag(folder) and folder.is_file():
        cohort.cases.append(Case(name, (Image(folder.absolute()),), name))
        return
    require(folder.is_dir(), f"{folder} is not a folder. Give a folder per case, or a sheet.")
    images = in_reading_order(images_in(folder.absolute()))
    require(images, f"Case folder {folder} has no images.")

    patients, damaged, others, accessions = set(), [], {}, {}
    studies: dict[str, list[Image]] = defaultdict(list)
    file_counts: Counter[dicom.Study] = Counter()
    for image in images:
        try:
            if not (image.file.is_file() and dicom.looks_like_dicom(image.file)):
                others[image.file] = why_no_picture(image.file) or NO_STUDY
                continue
            header = dicom.read_header(image.file)
            study = dicom.study_of(header)
            patients.add(study.patient)
            if not dicom.frame_count(header):
                others[image.file] = NO_IMAGE
            elif study.uid:
                studies[study.uid].append(image)
                accessions[study.uid] = study.accession
                file_counts[study] += not dicom.is_other_modality(header)
            else:
                others[image.file] = NO_STUDY
        except Exception:  # A damaged file is reported when it is decoded.
            damaged.append(image)
    patients.discard("")
    require(
        len(patients) < 2,
        f"{folder} holds files of the patients {some(sorted(patients))}. Give one folder for each "
        "case, or a sheet with --data.sheet.dicom_folder.",
    )
    require(
        not dicom.scattered_exams(file_counts),
        f"{folder} seems to have a StudyInstanceUID for each file, as some anonymisers write them. "
        "To say which files are one exam, give a sheet with case and image columns.",
    )
    if len(studies) < 2:
        cohort.cases.append(Case(name, images, name, accession="".join(accessions.values())))
        return
    # A damaged file may belong to any of the studies, so each of them gets it.
    cohort.cases += [
        Case(f"{name}/{uid}", in_reading_order(readable + damaged), name, accession=accessions[uid])
        for uid, readable in studies.items()
    ]
    cohort.skipped += [Skipped(name, file, reason) for file, reason in others.items()]
    cohort.warnings.append(f"{folder} holds {len(studies)} DICOM studies. Each is a case.")
