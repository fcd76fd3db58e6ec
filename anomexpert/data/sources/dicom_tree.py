"""A tree of DICOM files, grouped by study and joined to the rows of a label sheet."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from anomexpert.data.cases import NO_IMAGE, OTHER_MODALITY, Cohort, Skipped
from anomexpert.data.identity import canonical
from anomexpert.data.images import dicom
from anomexpert.data.images.readers import is_dicom
from anomexpert.data.metadata import header_words
from anomexpert.data.sources.cells import Row
from anomexpert.data.sources.folders import images_in
from anomexpert.data.sources.sheet_format import ROLES, SheetFormat
from anomexpert.errors import first_line, require, some

NO_ROW = "its study has no row in the sheet"
NOT_DICOM = "it is not DICOM, and so belongs to no study"
# These columns describe a patient. Any other column may describe one visit only.
_OF_THE_PATIENT = re.compile(
    r"\b(site|cent(er|re)|hospital|clinic|institution|country|region|cohort|source|synthetic"
    r"|sex|gender|ethnicity|race|birth|birthdate|dob|mrn|outcome|karyotype)\b"
)
# These describe a visit, such as "clinic date" or "age at visit", but not "date of birth".
_OF_A_VISIT = re.compile(r"^(?!.*\bbirth\b).*\b(date|time|age|ga|weeks|days|accession|visit)\b")


@dataclass(frozen=True)
class Visit:
    """One DICOM study."""

    uid: str
    accession: str
    date: str
    """YYYYMMDD, or empty."""
    files: dict[Path, str] = field(default_factory=dict, compare=False)
    """Each file, with its PatientID."""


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
    matched: dict[str, list[Row]] = defaultdict(list)
    for number, row in rows:
        value = row.get(key, "")
        if value and canonical(value) in visits:
            matched[canonical(value)].append((number, row))
        else:
            cohort.problems.append(
                f"{source}, row {number}: no {kind} in {tree} has the {key} {value!r}. "
                "Check leading zeros, or remove the row."
            )
    for value, studies in visits.items():
        if value not in matched:
            cohort.skipped += [Skipped(v.uid, file, NO_ROW) for v in studies for file in v.files]

    if key == "patient":
        pairs = _rows_by_visit([(matched[value], visits[value]) for value in matched], cohort)
    else:
        pairs = [(visit, matched[value]) for value in matched for visit in visits[value]]
        for value, accession_rows in matched.items():
            patients = {canonical(p) for visit in visits[value] for p in visit.files.values()}
            if len(visits[value]) > 1 and len(patients - {""}) > 1:
                cohort.incomplete.update(visit.uid for visit in visits[value])
                cohort.doubts.append(
                    f"{source}, row {accession_rows[0][0]}: the patients {some(sorted(patients))} "
                    "all have a study with this accession. Join on the patient, or move the other "
                    "patients' files."
                )
    cohort.accessions |= {visit.uid: visit.accession for visit, _ in pairs}
    # A PatientID may be a record number. It names the patient only where the user's own ids do, and
    # otherwise `data.patients` groups the cases by it.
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


def _rows_by_visit(
    patients: Sequence[tuple[list[Row], list[Visit]]], cohort: Cohort
) -> list[tuple[Visit, list[Row]]]:
    """Each visit with the rows that name it, and with the patient's columns of the other rows.

    `cohort` gets a warning for visits without a row, and one for rows without a visit.
    """
    # De-identification often replaces all accession numbers. A mismatch then means nothing.
    accessions_hold = any(
        canonical(visit.accession) in _accessions(row)
        for rows, visits in patients
        for _, row in rows
        for visit in visits
    )
    pairs, rowless, unused = [], [], []
    withheld: dict[str, None] = {}
    for rows, visits in patients:
        named = [_visit_named(row, visits) for _, row in rows]
        if len(visits) == 1 and _agree(rows):
            is_another = visits[0].accession and any(_accessions(row) for _, row in rows)
            if any(named) or not (accessions_hold and is_another):
                named = [visits[0] for _ in rows]
        if any(named):
            unused += [row[0] for row, visit in zip(rows, named, strict=True) if visit is None]
        for visit in visits:
            visit_rows = [row for row, found in zip(rows, named, strict=True) if found == visit]
            given = {name for _, row in visit_rows for name in row}
            shared = [
                (number, {n: text for n, text in row.items() if n not in given and _is_shared(n)})
                for number, row in rows
            ]
            if not visit_rows:
                shared.append((rows[0][0], {"accession": visit.accession}))
                if lost := [name for _, row in rows for name in row if not _is_shared(name)]:
                    withheld |= dict.fromkeys(lost)
                    rowless.append(rows[0][0])
            pairs.append((visit, visit_rows + shared))
    if rowless:
        cohort.warnings.append(
            f"Studies that no row of their patient names by accession or date: {len(rowless)}, "
            f"such as one beside row {rowless[0]}. They get the patient's label, but not the "
            f"sheet's {some(withheld, 10)}, which may be another visit's. Give each study a row "
            "with its accession."
        )
    if unused:
        cohort.warnings.append(
            f"Rows that name none of their patient's studies: {len(unused)}, such as row "
            f"{unused[0]}. They only fill in what the patient's other rows leave empty."
        )
    return pairs


def _is_shared(column: str) -> bool:
    if column in ROLES:
        return column not in ("accession", "mask")
    words = header_words(column)
    return bool(_OF_THE_PATIENT.search(words)) and not _OF_A_VISIT.search(words)


def _agree(rows: Sequence[Row]) -> bool:
    cells = {(name, canonical(text)) for _, row in rows for name, text in row.items()}
    return len(cells) == len({name for name, _ in cells})


def _accessions(row: dict[str, str]) -> set[str]:
    return {canonical(text) for name, text in row.items() if "accession" in name.casefold()}


def _visit_named(row: dict[str, str], visits: Sequence[Visit]) -> Visit | None:
    """The one visit that the row names by UID, else by accession, else by date."""
    found = [v for v in visits if v.uid in row.values()] or [
        v for v in visits if canonical(v.accession) in _accessions(row)
    ]
    if not found:
        dates = [
            text
            for name, text in row.items()
            if re.search(r"\b(\w*date|\w*datum|fecha)\b", header_words(name))
            and not _is_shared(name)
        ]
        found = [v for v in visits if any(_is_day(text, v.date) for text in dates)]
    return found[0] if len(found) == 1 else None


def _is_day(text: str, date: str) -> bool:
    """Whether the text gives that day, in any of the usual orders."""
    if not re.fullmatch("[0-9]{8}", date):
        return False
    year, month, day = int(date[:4]), int(date[4:6]), int(date[6:])
    numbers = tuple(map(int, re.findall("[0-9]{1,8}", text)[:3]))
    orders = [(year, month, day), (day, month, year), (month, day, year)]
    return canonical(text) == date or numbers in orders
