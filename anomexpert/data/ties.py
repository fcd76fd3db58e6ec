"""What ties cases together besides their patient, and the leaks that a split between them makes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from anomexpert.data.cases import SPLITS, Case, Image
from anomexpert.data.identity import canonical, folded, likeness
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.copies import picture_numbers
from anomexpert.data.images.shown import short_names
from anomexpert.errors import some

_ALLOW = "To train all the same, set --data.allow_leaks true. Every result will then say so."


def with_ties(cases: Sequence[Case], cache: ImageCache) -> list[Case]:
    """The cases with their `copies` and `aliases` filled in."""
    copies = shared_pictures(cases, cache)
    # Case folders of one name have ids such as benign/12 and malignant/12.
    names = [
        {likeness(name) for name in (case.patient.rpartition("/")[2], *case.patient_ids)}
        for case in cases
    ]
    holders = defaultdict(set)
    for case, case_names in zip(cases, names, strict=True):
        for name in case_names:
            holders[name].add(case.patient)
    cases = [
        replace(case, copies=found, aliases=frozenset(n for n in known if len(holders[n]) > 1))
        for case, found, known in zip(cases, copies, names, strict=True)
    ]
    group_of = tied_patients(cases)
    return [
        replace(case, counts_as=person, stays_with=group_of[case.patient])
        for case, person in zip(cases, independent_patients(cases), strict=True)
    ]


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


def tied_patients(cases: Sequence[Case], by_aliases: bool = True) -> dict[str, str]:
    """For each patient, the first of all patients who are tied to them, directly or not.

    An alias may be a coincidence. That is reason enough to deal two patients together, but not to
    count them as one, which takes an id of the sheet. The aliases include those ids.
    """
    groups = DisjointSet(case.patient for case in cases)
    holder: dict[object, str] = {}
    for case in cases:
        for tie in (*case.copies, *(case.aliases if by_aliases else case.sheet_ids)):
            groups.merge(holder.setdefault(tie, case.patient), case.patient)
    first_of: dict[str, str] = {}
    for group in groups.subsets():
        first_of |= dict.fromkeys(group, min(group))
    return first_of


def independent_patients(cases: Sequence[Case]) -> list[str]:
    """Who counts for each case in a promise: tied patients are one, unless they are most of all.

    What most cases share, such as a title card, says nothing about who they are.
    """
    first_of = tied_patients(cases, by_aliases=False)
    sizes = Counter(first_of[case.patient] for case in cases)
    tied_to = {name: first for name, first in first_of.items() if sizes[first] <= len(cases) / 2}
    return [tied_to.get(case.patient, case.patient) for case in cases]


def leak_problems(cases: Sequence[Case], is_allowed: bool = False) -> list[str]:
    """A problem for each patient and each image that is in two splits."""
    problems = [
        f"Patient {_patient_name(found[0])} is in {' and '.join(map(_split_with_case, found))}. "
        "Keep them in one."
        for found in patients_in_two_splits(cases)
    ]
    problems += [_namesake_problem(*found) for found in _namesakes_in_two_splits(cases)]
    holders: dict[int, dict[str, Case]] = defaultdict(dict)
    for case in cases:
        for number in case.copies if case.split else ():
            holders[number].setdefault(case.split, case)
    copies = [
        f"Leak: one image is in two splits: {described([(c, c.copies[n]) for c in found.values()])}"
        ". Keep those cases in one split, or remove the copy."
        for n, found in holders.items()
        if len(found) > 1
    ]
    if copies:
        group_of = tied_patients(cases)
        largest = max(Counter(group_of[case.patient] for case in cases).values())
        if largest > len(cases) / 5:
            copies[0] += (
                f" Shared images tie {largest} of the {len(cases)} cases together, which can be "
                "too many for any one split or fold."
            )
    problems += copies
    if problems and not is_allowed:
        problems[0] += f" {_ALLOW}"
    return problems


def patients_in_two_splits(cases: Sequence[Case]) -> list[list[Case]]:
    """For each such patient, one case from each of their splits."""
    splits_of: dict[str, dict[str, Case]] = defaultdict(dict)
    order = {split: number for number, split in enumerate(SPLITS)}
    for case in sorted(cases, key=lambda case: order.get(case.split, len(order))):
        if case.split:
            splits_of[case.patient].setdefault(case.split, case)
    return [list(found.values()) for found in splits_of.values() if len(found) > 1]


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
    people = {found[0].patient for found in patients_in_two_splits(cases)}
    people |= {case.patient for case, _, _ in _namesakes_in_two_splits(cases)}
    return {
        "images_of_two_patients": sum(len(patients[number]) > 1 for number in scored),
        "images_in_two_splits": sum(len(found) > 1 for found in splits.values()),
        "patients_in_two_splits": len(people),
    }


def has_leaks(counts: Mapping[str, Any]) -> bool:
    return bool(counts.get("images_in_two_splits") or counts.get("patients_in_two_splits"))


def _namesakes_in_two_splits(cases: Sequence[Case]) -> list[tuple[Case, Case, str]]:
    """Cases of two patients who have one id in a column of the sheet, and that column.

    A spreadsheet drops leading zeros, so the patients 007 and 7 are often one person too.
    """
    first: dict[tuple[str, str], Case] = {}
    found = {}
    for case in cases:
        for sheet_id in sorted(case.sheet_ids) if case.split else ():
            other = first.setdefault(sheet_id, case)
            # A difference of letter case alone is refused whatever the splits are.
            if other.split != case.split and folded(other.patient) != folded(case.patient):
                found[other.patient] = (other, case, sheet_id[0])
    return list(found.values())


def _namesake_problem(one: Case, other: Case, column: str) -> str:
    reason = "" if column == "patient" else f", since they have the same {column!r}"
    return (
        f"The patients {one.patient!r} in {_split_with_case(one)} and {other.patient!r} in "
        f"{_split_with_case(other)} may be one person{reason}. If they are, keep them in one "
        "split. If not, give them clearly different ids."
    )


def _patient_name(case: Case) -> str:
    """A patient who was found by DICOM headers is named after a case, which says too little."""
    if case.patient_ids and canonical(case.patient) not in case.patient_ids:
        return f"{case.patient!r} (id {some(sorted(case.patient_ids))})"
    return repr(case.patient)


def _split_with_case(case: Case) -> str:
    row = f", row {case.row}" if case.row else ""
    return f"{case.split} (case {case.name!r}{row})"


def described(copies: Sequence[tuple[Case, Image]]) -> str:
    """Where the first three of these copies are."""
    names = short_names(image.file for _, image in copies[:3])
    return " and ".join(_place(case, image, names[image.file]) for case, image in copies[:3])


def _place(case: Case, image: Image, file: str) -> str:
    frame = f" frame {image.frame + 1}" if image.frame else ""
    split = f", {case.split}" if case.split else ""
    where = case.at(image.file).whereabouts
    return f"{where and f'{where}: '}{file}{frame} (case {case.name!r}{split})"
