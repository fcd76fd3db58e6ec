"""A tree of DICOM files, grouped by study and joined to the rows of a label sheet."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from anomexpert.data.cases import NO_IMAGE, OTHER_MODALITY, Cohort, Skipped
from anomexpert.data.identity import canonical
from anomexpert.data.images import dicom
from anomexpert.data.images.readers import is_dicom
from anomexpert.data.sources.cells import Row
from anomexpert.data.sources.folders import images_in
from anomexpert.data.sources.keyed_rows import KeyedRows
from anomexpert.data.sources.sheet_format import SheetFormat
from anomexpert.data.sources.visits import Visit, rows_by_visit
from anomexpert.errors import first_line, require, some
from anomexpert.progress import progress_bar

NO_ROW = "its study has no row in the sheet"
NOT_DICOM = "it is not DICOM, and so belongs to no study"


def joined_rows(
    rows: Sequence[Row],
    tree: Path,
    layout: SheetFormat,
    source: str,
    cohort: Cohort,
    scans_only: bool,
) -> list[Row]:
    """Each row once for every file of its studies, with `case` and `image` filled in.

    A row that matches no study becomes a problem of `cohort`. A study with no row is skipped.
    """
    require(tree.is_dir(), f"sheet.dicom_folder {tree} is not a folder.")
    key = layout.join_on
    visits = _visits_in(tree, key, cohort, scans_only)
    has_others = any(skipped.reason == OTHER_MODALITY for skipped in cohort.skipped)
    kind = "ultrasound study" if has_others else "study"
    keyed = KeyedRows(rows, lambda row: row.get(key, ""), key, source)
    matched = {value: found for value in visits if (found := keyed.rows_of(value))}
    cohort.problems += [
        f"{source}, row {number}: no {kind} in {tree} has the {key} {row.get(key, '')!r}. "
        "Check leading zeros, or remove the row."
        for number, row in rows
        if canonical(row.get(key, "")) not in matched
    ]
    if key == "patient":
        patients = [(matched[value], visits[value]) for value in matched]
        pairs = rows_by_visit(patients, cohort, layout.label_other_visits)
    else:
        pairs = [(visit, matched[value]) for value in matched for visit in visits[value]]
        for value, accession_rows in matched.items():
            ids = {canonical(p) for visit in visits[value] for p in visit.files.values()}
            if len(visits[value]) > 1 and len(ids - {""}) > 1:
                cohort.incomplete.update(visit.uid for visit in visits[value])
                cohort.doubts.append(
                    f"{source}, row {accession_rows[0][0]}: the patients {some(sorted(ids))} all "
                    "have a study with this accession. Join on the patient, or move the other "
                    "patients' files."
                )
    used = {file for visit, _ in pairs for file in visit.files}
    cohort.skipped += [
        Skipped(visit.uid, file, NO_ROW)
        for visit in chain.from_iterable(visits.values())
        for file in visit.files
        if file not in used
    ]
    cohort.accessions |= {visit.uid: visit.accession for visit, _ in pairs}
    # A PatientID may be a record number. It names the patient only where the user's own ids do, and
    # otherwise `dicom_patients` groups the cases by it.
    uses_ids = bool(layout.same_patient) or any("patient" in row for _, row in rows)
    cohort.is_regrouped = not uses_ids
    joined = []
    for visit, visit_rows in pairs:
        for file, patient in visit.files.items():
            for number, row in visit_rows:
                cells = {"patient": patient if uses_ids else ""} | row
                cells |= {"case": visit.uid, "image": str(file)}
                joined.append((number, {name: text for name, text in cells.items() if text}))
    return joined


def _visits_in(tree: Path, key: str, cohort: Cohort, scans_only: bool) -> dict[str, list[Visit]]:
    """The studies of each patient or accession. Files without a study are noted in `cohort`."""
    visits: dict[str, dict[str, Visit]] = defaultdict(dict)
    file_counts: Counter[dicom.Study] = Counter()
    for image in progress_bar("Reading DICOM headers", images_in(tree)):
        try:
            if not is_dicom(image.file):
                cohort.skipped.append(Skipped("", image.file, NOT_DICOM))
                continue
            header = dicom.read_header(image.file)
            study = dicom.study_of(header)
            if not dicom.frame_count(header):
                cohort.skipped.append(Skipped(study.uid, image.file, NO_IMAGE))
                continue
            if scans_only and dicom.is_other_modality(header):
                cohort.skipped.append(Skipped("", image.file, OTHER_MODALITY))
                continue
            require(study.uid, "it has no StudyInstanceUID")
        # Parsers raise errors of every kind on a damaged file.
        except Exception as error:
            cohort.unplaced.append(Skipped("", image.file, first_line(error)))
            continue
        file_counts[study] += 1
        visit = Visit(study.uid, study.accession, study.date)
        visit = visits[canonical(getattr(study, key))].setdefault(study.uid, visit)
        visit.files[image.file] = study.patient
    if scattered := dicom.scattered_exams(file_counts):
        cohort.doubts.append(
            f"{tree} seems to have a StudyInstanceUID for each file, as some anonymisers write "
            f"them: patient {scattered[0][0].patient!r} has {len(scattered[0])} studies of one "
            "file, with the same date and accession. Each would be a case. Export them with one "
            "UID for each exam, or list them in a sheet with case and image columns."
        )
    return {value: list(by_uid.values()) for value, by_uid in visits.items()}
