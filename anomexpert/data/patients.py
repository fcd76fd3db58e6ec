"""Finds who each case's patient is by its DICOM headers."""

import re
from collections import defaultdict
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from anomexpert.data.cases import Case, Cohort
from anomexpert.data.identity import canonical
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.readers import is_one_frame
from anomexpert.errors import some

_PLACEHOLDER = re.compile(
    r"\W*(anon[a-z]*|unknown|none|null|nan|n/?a|no ?id|removed|patient|x+|0+)?\W*", re.IGNORECASE
)


def is_placeholder(patient_id: str) -> bool:
    """Whether the id is blank, or is what an anonymiser writes for everybody."""
    return bool(_PLACEHOLDER.fullmatch(patient_id))


def with_dicom_patients(cohort: Cohort, cache: ImageCache) -> Cohort:
    """Note each case's PatientIDs. Unless the source names the patients, these ids then do."""
    if cache.reading.feature_bags:
        return cohort
    ids = _dicom_ids(cohort.cases, cache)
    if not any(ids.values()):
        return cohort
    mixed = [
        f"Case {case.cited} holds files of the patients {some(sorted(ids[case.id]))}, by their "
        "DICOM PatientID. Move the other patient's files."
        for case in cohort.cases
        if len(ids[case.id]) > 1
    ]
    cases = [replace(case, patient_ids=case.patient_ids | ids[case.id]) for case in cohort.cases]
    if cohort.names_patients:
        rest = [f"There are {len(mixed) - 3} more such cases."] if mixed[3:] else []
        return replace(cohort, cases=cases, warnings=cohort.warnings + mixed[:3] + rest)
    advice = "If all are one person's, give a sheet with a patient column."
    doubts = cohort.doubts + [f"{problem} {advice}" for problem in mixed]
    return _regrouped(replace(cohort, cases=cases, doubts=doubts), ids)


def _dicom_ids(cases: list[Case], cache: ImageCache) -> dict[str, set[str]]:
    """The PatientIDs in each case's files, without those that an anonymiser gave to many."""
    files = dict.fromkeys(image.file for image in images_of(cases))
    of_file = cache.patient_ids([file for file in files if not is_one_frame(file)])
    of_file = {file: canonical(text) for file, text in of_file.items() if not is_placeholder(text)}
    ids = {case.id: {of_file[i.file] for i in case.images if i.file in of_file} for case in cases}
    holders = defaultdict(set)
    for case in cases:
        for patient_id in ids[case.id]:
            holders[patient_id].add(case.patient)
    most = max(1, len(set().union(*holders.values())) / 2)
    return {
        case: {text for text in found if len(holders[text]) <= most} for case, found in ids.items()
    }


def _regrouped(cohort: Cohort, ids: dict[str, set[str]]) -> Cohort:
    """Cases that share a PatientID become one patient, who is named after the first of them.

    The PatientID itself is not used as the name, since it may be a hospital's record number.
    """
    people = DisjointSet(case.patient for case in cohort.cases)
    holder: dict[str, str] = {}
    for case in cohort.cases:
        for patient_id in ids[case.id]:
            people.merge(holder.setdefault(patient_id, case.patient), case.patient)
    if people.n_subsets == len(people):
        return cohort
    cases = [replace(case, patient=min(people.subset(case.patient))) for case in cohort.cases]
    remark = (
        f"Cases with the same DICOM PatientID count as one patient, which leaves "
        f"{people.n_subsets} patients. To say otherwise, give a sheet with a patient column."
    )
    return replace(cohort, cases=cases, warnings=[*cohort.warnings, remark], is_regrouped=True)
