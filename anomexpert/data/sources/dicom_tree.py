"""A plain tree of DICOM files, grouped by study and joined to the rows of a label sheet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from anomexpert.data.cases import NO_IMAGE, Cohort, Skipped
from anomexpert.data.images import dicom
from anomexpert.data.images.readers import is_dicom
from anomexpert.data.sources.folders import images_in
from anomexpert.errors import first_line, require

Row = tuple[int, dict[str, str]]
NO_ROW = "its study has no row in the sheet"


def joined_rows(
    rows: Iterable[Row], tree: Path, key: str, sheet: Path, cohort: Cohort
) -> Iterator[Row]:
    """Each row once for every file of its studies, with `case`, `patient` and `image` filled in.

    What matches nothing goes into `cohort`: a row as a problem, and a file as skipped.
    """
    require(tree.is_dir(), f"sheet.dicom_folder {tree} is not a folder.")
    files_by_key: dict[str, list[tuple[dicom.Study, Path]]] = defaultdict(list)
    for image in tqdm(images_in(tree), "Reading DICOM headers", disable=None, leave=False):
        try:
            require(is_dicom(image.file), "it is not DICOM, and so belongs to no study")
            header = dicom.read_header(image.file)
            study = dicom.study_of(header)
            if not dicom.frame_count(header):
                cohort.skipped.append(Skipped(study.uid, image.file, NO_IMAGE))
                continue
            require(study.uid, "it has no StudyInstanceUID")
        # Parsers raise errors of every kind on a damaged file.
        except Exception as error:
            cohort.unplaced.append(Skipped("", image.file, first_line(error)))
            continue
        files_by_key[getattr(study, key)].append((study, image.file))

    unmatched = dict(files_by_key)
    for number, row in rows:
        value = row.get(key, "")
        if not (value and value in files_by_key):
            cohort.problems.append(
                f"{sheet}, row {number}: no study in {tree} has the {key} {value!r}. "
                "Check leading zeros, or remove the row."
            )
            continue
        unmatched.pop(value, None)
        for study, file in files_by_key[value]:
            yield number, {"patient": study.patient} | row | {"case": study.uid, "image": str(file)}
    cohort.skipped += [
        Skipped(s.uid, file, NO_ROW) for found in unmatched.values() for s, file in found
    ]
