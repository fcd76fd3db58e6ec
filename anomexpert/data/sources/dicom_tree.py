"""A plain tree of DICOM files, grouped by study and joined to the rows of a label sheet."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from anomexpert.data.cases import NO_IMAGE, Cohort, Skipped
from anomexpert.data.identity import canonical
from anomexpert.data.images import dicom
from anomexpert.data.images.readers import is_dicom
from anomexpert.data.sources.cells import Row
from anomexpert.data.sources.folders import images_in
from anomexpert.data.sources.visits import Visit, rows_by_visit
from anomexpert.errors import first_line, require, some

NO_ROW = "its study has no row in the sheet"
NOT_DICOM = "it is not DICOM, and so belongs to no study"


def joined_rows(
    rows: Sequence[Row], tree: Path, key: str, source: str, cohort: Cohort
) -> list[Row]:
    """Each row once for every file of its studies, with `case`, `patient` and `image` filled in.

    What matches nothing goes into `cohort`: a row as a problem, and a file as skipped.
    """
    require(tree.is_dir(), f"sheet.dicom_folder {tree} is not a folder.")
    visits = _visits_in(tree, key, cohort)
    matched: dict[str, list[Row]] = defaultdict(list)
    for number, row in rows:
        value = row.get(key, "")
        if value and canonical(value) in visits:
            matched[canonical(value)].append((number, row))
        else:
            cohort.problems.append(
                f"{source}, row {number}: no study in {tree} has the {key} {value!r}. "
                "Check leading zeros, or remove the row."
            )
    cohort.skipped += [
        Skipped(visit.uid, file, NO_ROW)
        for value, own in visits.items()
        if value not in matched
        for visit in own
        for file in visit.files
    ]

    if key == "patient":
        pairs, warnings = rows_by_visit([(matched[value], visits[value]) for value in matched])
        cohort.warnings += warnings
    else:
        pairs = [(visit, matched[value]) for value in matched for visit in visits[value]]
        for value, own in matched.items():
            patients = {canonical(p) for visit in visits[value] for p in visit.files.values()}
            if len(visits[value]) > 1 and len(patients - {""}) > 1:
                cohort.incomplete.update(visit.uid for visit in visits[value])
                cohort.doubts.append(
                    f"{source}, row {own[0][0]}: the patients {some(sorted(patients))} all have a "
                    "study with this accession. Join on the patient, or move the others' files."
                )
    cohort.accessions |= {visit.uid: visit.accession for visit, _ in pairs}
    joined = []
    for visit, own in pairs:
        for file, patient in visit.files.items():
            for number, row in own:
                cells = {"patient": patient} | row | {"case": visit.uid, "image": str(file)}
                joined.append((number, {name: text for name, text in cells.items() if text}))
    return joined


def _visits_in(tree: Path, key: str, cohort: Cohort) -> dict[str, list[Visit]]:
    """The studies of each patient or accession. A file of no study is named in `cohort`."""
    visits: dict[str, dict[str, Visit]] = defaultdict(dict)
    for image in tqdm(images_in(tree), "Reading DICOM headers", disable=None, leave=False):
        try:
            if not is_dicom(image.file):
                cohort.skipped.append(Skipped("", image.file, NOT_DICOM))
                continue
            header = dicom.read_header(image.file)
            study = dicom.study_of(header)
            if not dicom.frame_count(header):
                cohort.skipped.append(Skipped(study.uid, image.file, NO_IMAGE))
                continue
            require(study.uid, "it has no StudyInstanceUID")
            visit = Visit(study.uid, study.accession, str(header.get("StudyDate") or ""))
        # Parsers raise errors of every kind on a damaged file.
        except Exception as error:
            cohort.unplaced.append(Skipped("", image.file, first_line(error)))
            continue
        visit = visits[canonical(getattr(study, key))].setdefault(study.uid, visit)
        visit.files[image.file] = study.patient
    return {value: list(own.values()) for value, own in visits.items()}
