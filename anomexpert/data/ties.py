"""Joins cases into persons and groups, and finds the leaks that a split between them makes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from anomexpert.data.cases import SPLITS, Case, Image, with_short_uids
from anomexpert.data.identity import folded
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.copies import picture_numbers
from anomexpert.data.images.shown import short_names
from anomexpert.errors import some
from anomexpert.pages.words import counted

_ALLOW = "To train all the same, set --data.allow_leaks true. Every result will then say so."


def pairs_sharing(keys: Iterable[Iterable[Hashable]]) -> list[tuple[int, int]]:
    """Given the keys of each case, pair it with the first case that has each of them."""
    first: dict[Hashable, int] = {}
    return [(first.setdefault(key, at), at) for at, own in enumerate(keys) for key in own]


def merged(groups: NDArray[np.intp], pairs: Sequence[tuple[int, int]]) -> NDArray[np.intp]:
    """Each case's group, numbered from 0, after the groups of each pair of cases have merged."""
    ends = groups[np.array(pairs, np.intp).reshape(-1, 2)].T
    graph = coo_array((np.ones(len(pairs)), tuple(ends)), shape=(groups.max() + 1,) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)[groups]


def names_of(groups: NDArray[np.intp], cases: Sequence[Case]) -> list[str]:
    """For each case, the first patient of its group."""
    ordered = sorted(zip((case.patient for case in cases), groups.tolist(), strict=True))
    first = {group: patient for patient, group in reversed(ordered)}
    return [first[group] for group in groups.tolist()]


def with_ties(cases: Sequence[Case], cache: ImageCache) -> list[Case]:
    """Note the images that cases share, and merge their persons and their groups."""
    copies = zip(cases, shared_pictures(cases, cache), strict=True)
    return joined([replace(case, copies=found) for case, found in copies])


def joined(cases: Sequence[Case]) -> list[Case]:
    """Merge the persons and the groups that share a patient, a link or an image."""
    known = pairs_sharing([case.patient, case.person, *case.links] for case in cases)
    named = merged(np.arange(len(cases)), known)
    persons = merged(named, pairs_sharing(case.copies for case in cases))
    groups = merged(persons, pairs_sharing([case.group] for case in cases))
    # An image that most cases have, such as a title card, says nothing about who they are.
    if np.bincount(persons).max() > len(cases) / 2:
        persons = named
    names = zip(cases, names_of(persons, cases), names_of(groups, cases), strict=True)
    return [replace(case, counts_as=person, stays_with=group) for case, person, group in names]


def shared_pictures(cases: Sequence[Case], cache: ImageCache) -> list[dict[int, Image]]:
    """For each case, its images that another case has too, by the number of their picture."""
    numbers = picture_numbers(cases, cache)
    pictures = [
        {
            numbers[key]: image
            for key, image in zip(keys, case.images, strict=True)
            if key in numbers
        }
        for case, keys in zip(cases, cache.case_keys(cases), strict=True)
    ]
    uses = Counter(number for found in pictures for number in found)
    return [{n: image for n, image in found.items() if uses[n] > 1} for found in pictures]


def leak_problems(cases: Sequence[Case], is_allowed: bool = False) -> list[str]:
    """A problem for each patient who is in two splits, and one for all the images that are."""
    problems = [_patient_problem(*found) for found in _patients_in_two_splits(cases)]
    holders: dict[int, dict[str, Case]] = defaultdict(dict)
    for case in cases:
        for number in case.copies if case.split else ():
            holders[number].setdefault(case.split, case)
    if leaks := {n: list(found.values()) for n, found in holders.items() if len(found) > 1}:
        number, first = next(iter(leaks.items()))
        largest = max(Counter(case.group for case in cases).values())
        problems.append(
            f"Leak: two splits share {counted(len(leaks), 'image')}, "
            f"{counted_by_patient(leaks.values())}. "
            f"The first is {described([(case, case.copies[number]) for case in first])}. Keep "
            "those cases in one split, or remove the copies."
            + f" Shared images tie {largest} of the {len(cases)} cases together."
            * (largest > 2)
        )
    if problems and not is_allowed:
        problems[0] += f" {_ALLOW}"
    return problems


def _patients_in_two_splits(cases: Sequence[Case]) -> list[tuple[list[Case], str]]:
    """For each such patient, one case from each of their splits, and what these have in common."""
    splits_of: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
    order = {split: number for number, split in enumerate(SPLITS)}
    for case in sorted(cases, key=lambda case: order.get(case.split, len(order))):
        for link in [*sorted(case.links), ("", case.patient)] if case.split else ():
            splits_of[link].setdefault(case.split, case)
    found: dict[str, tuple[list[Case], str]] = {}
    for (reason, _), of_split in splits_of.items():
        parted = list(of_split.values())
        # Patients who differ in letter case alone are refused whatever the splits are.
        names = {case.patient for case in parted}
        if len(parted) > 1 and (len(names) == 1 or len(set(map(folded, names))) > 1):
            found.setdefault(parted[0].patient, (parted, reason))
    return list(found.values())


def count_leaks(cases: Sequence[Case], cache: ImageCache, scored_split: str = "") -> dict[str, int]:
    """The images and patients that are in two splits, and the images that two patients have.

    The last count only where `scored_split` has them, if it is given: a copy between two training
    patients narrows no interval.
    """
    patients, splits = defaultdict(set), defaultdict(set)
    for case, numbers in zip(cases, shared_pictures(cases, cache), strict=True):
        for number in numbers:
            patients[number].add(case.patient)
            splits[number].add(case.split)
    scored = [n for n in patients if not scored_split or scored_split in splits[n]]
    return {
        "images_of_two_patients": sum(len(patients[number]) > 1 for number in scored),
        "images_in_two_splits": sum(len(found) > 1 for found in splits.values()),
        "patients_in_two_splits": len(_patients_in_two_splits(cases)),
    }


def has_leaks(counts: Mapping[str, Any]) -> bool:
    return bool(counts.get("images_in_two_splits") or counts.get("patients_in_two_splits"))


def _patient_problem(parted: Sequence[Case], reason: str) -> str:
    one, other = parted[:2]
    if one.patient == other.patient:
        places = " and ".join(map(_split_with_case, parted))
        why = f", which have {reason}" if reason else ""
        return f"Patient {one.patient!r} is in {places}{why}. Keep them in one."
    return (
        f"The patients {one.patient!r} in {_split_with_case(one)} and {other.patient!r} in "
        f"{_split_with_case(other)} may be one person, since they have {reason}. If they are, "
        "keep them in one split. If not, give them clearly different ids."
    )


def _split_with_case(case: Case) -> str:
    row = f", row {case.row}" if case.row else ""
    return f"{case.split} (case {case.name!r}{row})"


def counted_by_patient(holders: Iterable[Sequence[Case]]) -> str:
    """From the cases that have each image: "of the patients 'a' and 'b' (30); 'c' and 'd' (1)"."""
    counts = Counter(tuple(sorted({case.patient for case in cases})) for cases in holders)
    parts = [
        f"{' and '.join(map(repr, patients)) if len(patients) < 3 else some(patients, 3)} ({n:,})"
        for patients, n in counts.most_common(3)
    ]
    parts += [f"and {len(counts) - 3:,} more such groups"] * (len(counts) > 3)
    return with_short_uids(f"of the patients {'; '.join(parts)}")


def described(copies: Sequence[tuple[Case, Image]]) -> str:
    """Where the first three of these copies are."""
    names = short_names((image.file for _, image in copies[:3]), (case for case, _ in copies[:3]))
    return " and ".join(_place(case, image, names[image.file]) for case, image in copies[:3])


def _place(case: Case, image: Image, file: str) -> str:
    frame = f" frame {image.frame + 1}" if image.frame else ""
    split = f", {case.split}" if case.split else ""
    where = case.at(image.file).whereabouts
    return f"{where and f'{where}: '}{file}{frame} (case {case.name!r}{split})"
