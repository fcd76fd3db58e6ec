"""Runs every check on a source, and collects all findings."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import pandas as pd

from anomexpert.audit.copies import Picture, copy_cautions, pictures_in
from anomexpert.audit.shortcuts import BAG_SIZE, UNREAD, Shortcut, shortcuts_in
from anomexpert.data.cases import NO_IMAGE, Case, some_cases
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.dicom_patients import with_dicom_patients
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.copies import has_content
from anomexpert.data.images.frames import with_frames
from anomexpert.data.images.instances import unreadable_message
from anomexpert.data.images.readers import is_image_file
from anomexpert.data.images.shown import short_names
from anomexpert.data.selection import count_reasons, in_words
from anomexpert.data.sources.folders import images_in
from anomexpert.data.splits import (
    absent_classes,
    assign_splits,
    class_problems,
    hold_out_problems,
    split_problems,
    target_problems,
)
from anomexpert.data.ties import described, leak_problems, with_ties
from anomexpert.errors import some
from anomexpert.pages.cautions import Caution, Level
from anomexpert.pages.words import counted


@dataclass
class Audit:
    cases: list[Case] = field(default_factory=list)
    """The readable cases, split as `fit` would split them."""
    cautions: list[Caution] = field(default_factory=list)
    """The serious ones would stop `fit` or invalidate its result. The audit calls them errors."""
    copies: list[Picture] = field(default_factory=list)
    """The pictures that more than one case has."""
    shortcuts: list[Shortcut] = field(default_factory=list)
    roots: set[Path] = field(default_factory=set)
    """The folders from which the page gives paths."""

    def add(self, level: Level, *texts: str) -> None:
        self.cautions += [Caution(level, text) for text in texts]

    def texts(self, level: Level) -> list[str]:
        return [caution.text for caution in self.cautions if caution.level == level]

    @property
    def errors(self) -> list[str]:
        return self.texts(Level.SERIOUS)

    @property
    def warnings(self) -> list[str]:
        return self.texts(Level.WARNING)


def audit(data: CaseBagDataModule) -> Audit:
    listed = data.list_files()
    cohort = with_frames(listed, data.cache, skip_unreadable=True, scans_only=data.scans_only)
    cohort = with_dicom_patients(cohort, data.cache)
    found = Audit(roots=cohort.roots)
    found.add(Level.SERIOUS, *cohort.problems, *cohort.doubts)
    found.add(Level.WARNING, *cohort.warnings)
    reasons = Counter(skipped.reason for skipped in cohort.skipped)
    by_id = {case.id: case for case in listed.cases}
    for skipped in cohort.skipped:
        if skipped.file in data.cache.unreadable or skipped in listed.unplaced:
            del reasons[skipped.reason]
            text = unreadable_message(by_id.get(skipped.case), skipped.file, skipped.reason)
            found.add(Level.WARNING if data.skip_unreadable else Level.SERIOUS, text)
    for reason, count in reasons.items():
        names = some(short_names(s.file for s in cohort.skipped if s.reason == reason).values(), 20)
        level = Level.NOTE if reason == NO_IMAGE else Level.WARNING
        found.add(level, f"Files skipped: {count}, since {reason} ({names}).")
    is_sheet = isinstance(data.source, pd.DataFrame) or Path(data.source).expanduser().is_file()
    if cohort.excluded:
        found.add(Level.NOTE, f"Cases excluded: {in_words(count_reasons(cohort.excluded))}.")
    # The images of excluded cases have rows, and would be reported as having none.
    elif is_sheet and not data.sheet.dicom_folder:
        found.add(Level.WARNING, *_files_without_rows(listed.cases))
    if not cohort.cases:
        return found

    to_split = cohort.cases if data.allow_leaks else with_ties(cohort.cases, data.cache)
    found.cases = cases = assign_splits(to_split, data.split_plan)
    found.add(Level.SERIOUS, *split_problems(cases, data.allow_leaks))
    unclear = hold_out_problems(cases, data.split_plan)
    found.add(Level.WARNING if data.allow_leaks else Level.SERIOUS, *unclear)
    if data.allow_leaks:
        found.add(Level.WARNING, *leak_problems(with_ties(cases, data.cache), is_allowed=True))
    found.add(Level.SERIOUS, *target_problems(cases, data.target), *class_problems(cases))
    for split, classes in absent_classes(cases).items():
        found.add(Level.WARNING, f"The {split} split has no case of {some(classes)}.")
    _check_blanks(found, data.cache)
    pictures = pictures_in(cases, data.cache)
    found.copies = [picture for picture in pictures if picture.boundary]
    found.cautions += copy_cautions(pictures)
    found.shortcuts = shortcuts_in(cases, data.cache)
    _warn_of_shortcuts(found, data.clinical.columns)
    return found


def _files_without_rows(cases: Sequence[Case]) -> list[str]:
    """Warn of images that no row names, in or beside the folders that the sheet does name."""
    named = {image.file for image in images_of(cases)}
    if not named:
        return []
    root = Path(os.path.commonpath([file.parent for file in named]))
    # If the paths have no close common folder, the search must not cover the whole disk.
    near = all(len(file.parts) - len(root.parts) <= 4 for file in named) and len(root.parts) > 2
    folders = [root] if near else {file.parent for file in named}
    unnamed = {image.file for folder in folders for image in images_in(folder)} - named
    others = sorted(filter(is_image_file, unnamed))
    return [f"Images without a usable row: {len(others)} ({some(others, 3)})."] if others else []


def _check_blanks(found: Audit, cache: ImageCache) -> None:
    images = [(case, image) for case in found.cases for image in case.images]
    if not (blank := list(compress(images, ~has_content(images_of(found.cases), cache)))):
        return
    counts = Counter(case.id for case, _ in blank)
    text = (
        f"Blank images: {len(blank):,} of {len(images):,}, in {counted(len(counts), 'case')}. "
        f"The first is {described(blank[:1])}."
    )
    if empty := [case for case in found.cases if counts[case.id] == len(case.images)]:
        text += f" These cases have no other image: {some_cases(empty)}."
    found.add(Level.WARNING, f"{text} Export them again, or remove them.")


def _warn_of_shortcuts(found: Audit, variables: Sequence[str]) -> None:
    for shortcut in (shortcut for shortcut in found.shortcuts if shortcut.clear):
        finding = (
            f"{shortcut.in_sentence} alone can predict the label "
            f"(AUC {shortcut.auc:.2f}; {shortcut.best_auc:.2f} for {shortcut.best_class!r})."
        )
        if shortcut.name == BAG_SIZE:
            finding += " Bag size is the number of images in a case."
        if shortcut.is_unread(variables):
            found.add(Level.NOTE, f"The {finding} {UNREAD}")
        elif not shortcut.is_among(variables):
            found.add(Level.WARNING, f"Shortcut: {finding}")
        elif not shortcut.is_harmful(variables):
            found.add(Level.NOTE, f"Clinical variable: {finding}")
        else:
            found.add(
                Level.WARNING,
                f"A clinical variable gives the label away: {finding} If it follows from the "
                "diagnosis, or was recorded only after it, take it out of data.clinical.columns.",
            )
