"""Finds who each case's patient is by its DICOM headers."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from anomexpert.data.cases import Case, Cohort
from anomexpert.data.id_forms import is_counter, is_placeholder
from anomexpert.data.identity import canonical
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.readers import is_one_frame
from anomexpert.data.ties import joined, merged, names_of, pairs_sharing
from anomexpert.errors import some


def with_dicom_patients(cohort: Cohort, cache: ImageCache) -> Cohort:
    """Note each case's PatientIDs. Unless the source names the patients, these ids then do."""
    if cache.reading.feature_bags:
        return cohort
    ids = _dicom_ids(cohort.cases, cache)
    if not any(ids):
        return cohort
    mixed = [
        f"Case {case.cited} holds files of the patients {some(sorted(found))}, by their "
        "DICOM PatientID. Move the other patient's files."
        for case, found in zip(cohort.cases, ids, strict=True)
        if len(found) > 1
    ]
    is_counted = is_counter(set().union(*ids))
    cases = [
        replace(
            case,
            patient_ids=case.patient_ids | (set() if is_counted else found),
            links=case.links | {("the same DICOM PatientID", text) for text in found},
        )
        for case, found in zip(cohort.cases, ids, strict=True)
    ]
    cases = joined(cases)
    if cohort.names_patients:
        rest = [f"There are {len(mixed) - 3} more such cases."] if mixed[3:] else []
        return replace(cohort, cases=cases, warnings=cohort.warnings + mixed[:3] + rest)
    advice = "If all are one person's, give a sheet with a patient column."
    doubts = cohort.doubts + [f"{problem} {advice}" for problem in mixed]
    return _regrouped(replace(cohort, cases=cases, doubts=doubts), ids)


def _dicom_ids(cases: list[Case], cache: ImageCache) -> list[set[str]]:
    """The PatientIDs in each case's files, without those that an anonymiser gave to many."""
    files = dict.fromkeys(image.file for image in images_of(cases))
    of_file = cache.patient_ids([file for file in files if not is_one_frame(file)])
    of_file = {file: canonical(text) for file, text in of_file.items() if not is_placeholder(text)}
    ids = [{of_file[i.file] for i in case.images if i.file in of_file} for case in cases]
    holders = defaultdict(set)
    for case, found in zip(cases, ids, strict=True):
        for patient_id in found:
            holders[patient_id].add(case.patient)
    most = max(1, len(set().union(*holders.values())) / 2)
    return [{text for text in found if len(holders[text]) <= most} for found in ids]


def _regrouped(cohort: Cohort, ids: list[set[str]]) -> Cohort:
    """Cases that share a PatientID become one patient, who is named after the first of them.

    The PatientID itself is not used as the name, since it may be a hospital's record number.
    """
    before = np.unique([case.patient for case in cohort.cases], return_inverse=True)[1]
    people = merged(before, pairs_sharing(ids))
    if people.max() == before.max():
        return cohort
    names = names_of(people, cohort.cases)
    cases = [replace(case, patient=name) for case, name in zip(cohort.cases, names, strict=True)]
    remark = (
        f"Cases with the same DICOM PatientID count as one patient, which leaves "
        f"{people.max() + 1} patients. To say otherwise, give a sheet with a patient column."
    )
    return replace(cohort, cases=cases, warnings=[*cohort.warnings, remark], is_regrouped=True)
