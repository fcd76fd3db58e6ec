"""Cases from folders: `SPLIT/CLASS/CASE/files` or `CLASS/CASE/files`."""

import math
import re
from collections import Counter, defaultdict, deque
from itertools import combinations
from pathlib import Path

from anomexpert.data.cases import Case, Cohort, Image, Skipped, in_reading_order, split_named
from anomexpert.data.identity import grouped
from anomexpert.data.images.readers import IMAGE_SUFFIXES, is_dicom, is_image_file
from anomexpert.errors import some

LAYOUTS = "SPLIT/CLASS/CASE/files or CLASS/CASE/files"
_SYSTEM_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_SYSTEM_NAMES = _SYSTEM_FOLDERS | {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
LONGEST_COUNT, COUNTED_SHARE = 1.25, 0.9
"""Folders are numbered from the start if this share has numbers up to so many times their count."""


def images_in(folder: Path) -> list[Image]:
    """All files at any depth, except hidden and system files. `with_frames` keeps the pictures.

    Links are followed, but no folder is listed twice.
    """
    files, listed, waiting = [], set(), deque([folder])
    while waiting:
        current = waiting.popleft()
        if (real := current.resolve()) in listed:
            continue
        listed.add(real)
        for entry in visible_entries(current):
            if not entry.is_dir():
                files.append(entry)
            elif not entry.is_symlink():
                waiting.appendleft(entry)  # Before any link to it, so its files keep their paths.
            elif not _leads_back(entry):
                waiting.append(entry)
    return [Image(file, found_in_folder=True) for file in sorted(files)]


def visible_entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if is_visible(entry.name))


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_NAMES


def _leads_back(folder: Path) -> bool:
    """Whether it is a link to a folder above itself, which would add other cases' files."""
    return folder.is_symlink() and any(
        above.resolve().is_relative_to(folder.resolve()) for above in folder.parents
    )


def read_folder(root: Path) -> Cohort:
    cohort = Cohort()

    def subfolders(folder: Path) -> list[Path]:
        entries = visible_entries(folder)
        files = [entry for entry in entries if entry.is_file() and entry.name != "DICOMDIR"]
        if loose := [f.name for f in files if f.suffix.lower() in IMAGE_SUFFIXES or is_dicom(f)]:
            cohort.problems.append(
                f"{folder} has images outside any case ({some(loose, 2)}). The layout is {LAYOUTS}."
                " If the files' names hold the case, set --data.sheet.case_pattern, such as"
                " '^(.+)_'. If a sheet has the labels, set --data.sheet.labels."
            )
        else:
            # The top folder may hold a README or a sheet. A file further down may be an exam.
            strays = [file for file in files if folder != root or is_image_file(file)]
            cohort.skipped += [Skipped("", file, "it lies outside any case") for file in strays]
        return [entry for entry in entries if entry.is_dir() and not _leads_back(entry)]

    top = subfolders(root)
    parents = [folder for folder in top if split_named(folder.name)]
    if parents and (others := [folder.name for folder in top if folder not in parents]):
        cohort.problems.append(
            f"{root} has folders beside train, val and test: {some(others)}. Move or rename them."
        )
    labelled = [folder for parent in parents for folder in subfolders(parent)] if parents else top
    folders = [folder for class_folder in labelled for folder in subfolders(class_folder)]

    uses = Counter(folder.name for folder in folders)
    people = _names_of_one_patient(folders)
    for folder in folders:
        parts = folder.relative_to(root).parts
        # Many exports number the cases of each class or split from 1.
        case_id = folder.name if uses[folder.name] == 1 else "/".join(parts)
        split = split_named(parts[0]) or ""
        if images := in_reading_order(images_in(folder)):
            patient = folder.name if folder.name in people else case_id
            cohort.cases.append(Case(case_id, images, patient, folder.parent.name, split))
        else:
            cohort.problems.append(f"Case folder {folder} has no images. Fill or remove it.")
    cohort.is_regrouped = bool(people)
    if people:
        cohort.warnings.append(
            f"Case folders named {some(sorted(people), 3)} occur more than once, and each name "
            "counts as one patient. To say otherwise, give a sheet with a patient column."
        )
    if repeated := [name for name, count in uses.items() if count > 1 and name not in people]:
        cohort.warnings.append(
            f"Case folders named {some(repeated, 3)} occur more than once, and count as different "
            "patients, since their classes or splits seem to be numbered separately. If they are "
            "not, use a sheet with a patient column."
        )
    if not folders:
        cohort.problems.append(f"{root} has no cases. The layout is {LAYOUTS}.")
    cohort.doubts += [
        f"{root} has case folders whose names are one name in several spellings: "
        f"{', '.join(map(ascii, names))}. Merge them, or rename one."
        for names in grouped(case.id for case in cohort.cases)
        if len(names) > 1
    ]
    return cohort


def _names_of_one_patient(folders: list[Path]) -> set[str]:
    """The names that recur in two classes or splits, although these are not numbered separately.

    Where two are, each counts from 0 or 1 with few gaps.
    """
    names_in = defaultdict(set)
    for folder in folders:
        names_in[folder.parent].add(folder.name)
    counted = {parent: _counted_from_the_start(names) for parent, names in names_in.items()}
    people = set()
    for one, other in combinations(names_in, 2):
        people |= (names_in[one] & names_in[other]) - (counted[one] & counted[other])
    return people


def _counted_from_the_start(names: set[str]) -> set[str]:
    """Those with a low number, if nearly all have one."""
    low = {name for name in names if _number_of(name) <= LONGEST_COUNT * len(names) + 1}
    return low if len(low) >= COUNTED_SHARE * len(names) else set()


def _number_of(name: str) -> float:
    """Its last number. A name of one letter counts as the first."""
    numbers = re.findall(r"[0-9]+", name)
    return float(numbers[-1]) if numbers else 1 if len(name) == 1 else math.inf
