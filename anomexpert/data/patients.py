"""Finds the cases of one patient by the values of a source, where it does not name them.

A suspicion is enough to keep cases in one split, which is harmless while the groups are small. It
takes clear evidence to count them as one person, and to refuse a split that parts them.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from anomexpert.data.bands import classes_or_bands
from anomexpert.data.candidates import Candidate
from anomexpert.data.cases import Cohort, metadata_columns
from anomexpert.data.id_forms import is_counter, is_run
from anomexpert.data.identity import canonical
from anomexpert.data.suspects import (
    column_candidates,
    full_names,
    id_candidates,
    path_candidates,
    start_candidates,
)
from anomexpert.data.ties import merged, names_of

LARGEST_GROUP = 1 / 20
"""The share of the cases that a mere suspicion may keep together."""


def with_found_patients(cohort: Cohort) -> Cohort:
    """Give each case its person, its group, and the ids by which another source may know it."""
    if not cohort.cases:
        return cohort
    # A patient's numbers are seldom equal, but they mostly lie in the same half.
    cases, halves = cohort.cases, classes_or_bands(cohort.cases, 2)
    labels = [c.label if c.number is None else h[0] for c, h in zip(cases, halves, strict=True)]
    cells = {n: [case.metadata.get(n, "") for case in cases] for n in metadata_columns(cases)}
    unkept = {n: [of.get(case.id, "") for case in cases] for n, of in cohort.unkept.items()}
    kept = column_candidates(cells, labels)
    columns = kept + column_candidates(unkept, labels)
    patients = Candidate("nearly the same id", [case.patient for case in cases], labels)
    persons = np.unique(patients.values, return_inverse=True)[1]
    certain, doubts = [], []
    if cohort.names_patients:
        persons, certain = merged(persons, patients.pairs), [patients]
        doubts = _restarting_ids(patients, kept)
    id_columns = [column for column in columns if column.among(_firsts(persons)).holds_ids]
    if not cohort.names_patients:
        suspects = [*columns, *full_names(columns), *id_candidates(cases, labels)]
        suspects += path_candidates(cases, labels)
        suspects += [start for column in id_columns for start in start_candidates(column)]
    else:
        # A named patient is trusted. Only a second id, such as a mother's, can join two of them.
        suspects = [] if all(case.patient == case.id for case in cases) else id_columns
    suspects = [suspect for suspect in suspects if suspect.may_be_patient]
    persons, found = _persons(persons, suspects)
    groups, suspected = _groups(persons, suspects)

    links, ids = defaultdict(set), defaultdict(set)
    for candidate in certain + found:
        for key, holders in candidate.holders.items():
            for at in holders if len({cases[at].patient for at in holders}) > 1 else ():
                links[at].add((candidate.name, key))
    # Two sources that both count from 1 share their numbers, and no patients.
    others = [column for column in id_columns if not is_run(column.values)]
    for candidate in [*certain, *others, *(c for c in found if c in columns)]:
        for holders in () if is_counter(candidate.values) else candidate.holders.values():
            for at in holders:
                ids[at].add(canonical(candidate.values[at]))
    person_names, group_names = names_of(persons, cases), names_of(groups, cases)
    cases = [
        replace(
            case,
            counts_as=person_names[at],
            stays_with=group_names[at],
            links=frozenset(links.get(at, ())),
            patient_ids=frozenset(ids.get(at, ())),
        )
        for at, case in enumerate(cases)
    ]
    remarks = _remarks(found, suspected, len(set(person_names))) if any(labels) else []
    return replace(
        cohort, cases=cases, warnings=cohort.warnings + remarks, doubts=cohort.doubts + doubts
    )


def _persons(
    persons: NDArray[np.intp], suspects: Sequence[Candidate]
) -> tuple[NDArray[np.intp], list[Candidate]]:
    """Join by the finest candidate first. A coarser one needs evidence between those persons."""
    found: list[Candidate] = []
    for candidate in sorted(suspects, key=lambda c: -len(c.holders)):
        joined = merged(persons, candidate.pairs)
        between = candidate.among(_firsts(persons))
        is_clear = not found or between.holds_ids or between.evidence > 10
        if is_clear and between.looks_like_patient and _fit(joined, candidate):
            persons, found = joined, [*found, candidate]
    return persons, found


def _groups(
    groups: NDArray[np.intp], suspects: Sequence[Candidate]
) -> tuple[NDArray[np.intp], list[Candidate]]:
    """Join by the likeliest candidate first, and skip any that would make a group too large."""
    used: list[Candidate] = []
    firsts = _firsts(groups)
    judged = [(candidate, candidate.among(firsts)) for candidate in suspects]
    judged = [(candidate, between) for candidate, between in judged if between.may_be_patient]
    judged.sort(key=lambda pair: (pair[1].is_likely, pair[1].form, pair[1].evidence), reverse=True)
    for candidate, between in judged:
        joined = merged(groups, candidate.pairs)
        # In a small cohort, even one patient has more than a twentieth of the cases.
        if joined.max() < groups.max() and _fit(joined, candidate if between.is_likely else None):
            groups, used = joined, [*used, candidate]
    return groups, used


def _fit(groups: NDArray[np.intp], patients: Candidate | None) -> bool:
    """Whether all groups are small, or no larger than is usual if these are the patients."""
    usual = min(max(3 * patients.mean_cases, 10), 0.4 * len(groups)) if patients else 2
    return bool(np.bincount(groups).max() <= max(LARGEST_GROUP * len(groups), usual))


def _firsts(groups: NDArray[np.intp]) -> list[int]:
    """The position of the first case of each group."""
    return sorted(np.unique(groups, return_index=True)[1].tolist())


def _remarks(found: Sequence[Candidate], suspected: Sequence[Candidate], persons: int) -> list[str]:
    parts = []
    if names := " or ".join(dict.fromkeys(candidate.name for candidate in found)):
        parts.append(f"Cases with {names} count as one patient, which leaves {persons} patients.")
    if names := " or ".join(dict.fromkeys(candidate.name for candidate in suspected)):
        parts.append(f"Cases with {names} may be one patient's, so they are dealt to one split.")
    advice = (
        "To say who the patient is, set --data.sheet.columns.patient. If each case is a different "
        "patient, set it to the case column."
    )
    return [" ".join([*parts, advice])] if parts else []


def _restarting_ids(patients: Candidate, columns: Sequence[Candidate]) -> list[str]:
    """A question if the ids start again in each site, and nothing shows them to be visits."""
    if not patients.pairs or patients.is_in_runs or not is_counter(patients.values):
        return []
    first, second = np.array(patients.pairs).T
    parting = []
    for column in columns:
        values = np.array(column.values, object)
        same = (values[first] == values[second]).mean()
        if same > 0.8 and len(column.holders) >= 8:  # Such as the age: these are the same people.
            return []
        parts = [{patients.values[at] for at in part} for part in column.holders.values()]
        shared = sum(map(len, parts)) - len(patients.holders)
        # Visits are usually numbered, and sites named. Lists that were pasted together are runs.
        is_pasted = column.is_in_runs and not any(map(str.isdigit, "".join(column.holders)))
        is_doubtful = is_pasted or not patients.may_agree
        if is_doubtful and shared >= len(patients.holders) / 4 and all(map(is_counter, parts)):
            parting.append(column.name)
    return [
        f"Among the cases with {name}, the patients are numbered from the start each time. If "
        "they are different people, put that value into each id, as in north-1. If they are the "
        "same people, leave the column out of --data.sheet.keep_columns."
        for name in parting[:1]
    ]
