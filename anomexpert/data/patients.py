"""Finds the cases of one patient by their DICOM headers, where a source names no patients."""

import re
from collections import defaultdict
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from anomexpert.data.cases import Cohort
from anomexpert.data.identity import canonical
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.readers import is_one_frame

_PLACEHOLDER = re.compile(
    r"\W*(anon[a-z]*|unknown|none|null|n/?a|no ?id|removed|patient|x+|0+)?\W*", re.IGNORECASE
)


def with_dicom_patients(cohort: Cohort, cache: ImageCache) -> Cohort:
    """Cases that share a PatientID become one patient, who is named after the first of them.

    The PatientID itself is not used as the name, since it may be a hospital's record number.
    """
    if cohort.names_patients or cache.reading.feature_bags:
        return cohort
    files = dict.fromkeys(image.file for image in images_of(cohort.cases))
    ids = cache.patient_ids([file for file in files if not is_one_frame(file)])
    holders: dict[str, set[str]] = defaultdict(set)
    for case in cohort.cases:
        for image in case.images:
            if not _PLACEHOLDER.fullmatch(patient_id := ids.get(image.file, "")):
                holders[canonical(patient_id)].add(case.patient)
    # An anonymiser may give all files one id, which then says nothing.
    with_an_id = set().union(*holders.values())
    groups = [group for group in holders.values() if 1 < len(group) <= len(with_an_id) / 2]
    if not groups:
        return cohort

    people = DisjointSet(case.patient for case in cohort.cases)
    for first, *others in groups:
        for other in others:
            people.merge(first, other)
    cases = [replace(case, patient=min(people.subset(case.patient))) for case in cohort.cases]
    remark = (
        f"Cases with the same DICOM PatientID count as one patient, which leaves "
        f"{people.n_subsets} patients. To say otherwise, give a sheet with a patient column."
    )
    return replace(cohort, cases=cases, warnings=[*cohort.warnings, remark], is_regrouped=True)
