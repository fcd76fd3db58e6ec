"""From a source to its cases and their splits."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from anomexpert.data.cases import Case, Cohort, is_synthetic, raise_problems, some_cases
from anomexpert.data.clinical import ClinicalFormat
from anomexpert.data.dicom_patients import with_dicom_patients
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.frames import with_frames
from anomexpert.data.names import with_printable_names
from anomexpert.data.privacy import FILES_WITH_IDS
from anomexpert.data.selection import CohortRules, count_reasons, in_words
from anomexpert.data.sources import PHANTOM, phantom_sheet, read_source
from anomexpert.data.sources.labels import with_doubts_about_labels, with_target
from anomexpert.data.sources.second_sheet import chosen_with_variables
from anomexpert.data.sources.sheets import SheetFormat
from anomexpert.data.splits import (
    SplitPlan,
    assign_splits,
    class_problems,
    hold_out_problems,
    novelty_problems,
    split_problems,
    target_problems,
)
from anomexpert.data.ties import count_leaks, has_leaks, with_ties
from anomexpert.tasks.target import NOVELTY, TargetFormat

logger = logging.getLogger(__name__)


class SplitCases:
    """The half of `CaseBagDataModule` that needs no model. Its settings are described there."""

    source: "str | Path | pd.DataFrame"
    sheet: SheetFormat
    split_plan: SplitPlan
    target: TargetFormat
    select: CohortRules
    clinical: ClinicalFormat
    cache: ImageCache
    phantom_cases: int
    phantom_seed: int
    phantom_anomalies: int
    predict_on: str
    skip_unreadable: bool
    scans_only: bool
    allow_leaks: bool
    _adopted = False

    def list_files(self) -> Cohort:
        """The source's cases that the rules keep, before any image is opened."""
        source, layout, labelled = self.source, self.sheet, self.predict_on != "all"
        if isinstance(source, str) and source == PHANTOM:
            folder = self.cache.private_folder()
            source = phantom_sheet(
                folder, self.phantom_cases, self.phantom_seed, self.phantom_anomalies
            )
            layout = SheetFormat()
        may_lack_labels = self.select.may_drop_unlabelled
        cohort = read_source(
            source, layout, labelled, self.target, may_lack_labels, self.scans_only
        )
        cohort = with_target(with_printable_names(cohort), self.target)
        cohort = chosen_with_variables(cohort, self.clinical, self.select, layout, source, labelled)
        return with_doubts_about_labels(cohort, self.target, layout) if labelled else cohort

    @cached_property
    def cohort(self) -> Cohort:
        listed = self.list_files()
        raise_problems(listed.problems)
        cohort = with_frames(listed, self.cache, self.skip_unreadable, self.scans_only)
        cohort = with_dicom_patients(cohort, self.cache)
        for reason, count in Counter(skipped.reason for skipped in cohort.skipped).most_common(5):
            logger.warning(f"Files skipped: {count}, since {reason}.")
        if emptied := len(listed.cases) - len(cohort.cases):
            logger.warning(f"Cases left with no image: {emptied}.")
        if cohort.excluded:
            logger.info(f"Cases excluded: {in_words(count_reasons(cohort.excluded))}.")
        for warning in cohort.warnings:
            logger.warning(warning)
        if not is_synthetic(cohort.cases):
            logger.info(FILES_WITH_IDS)
        return cohort

    @cached_property
    def source_cases(self) -> list[Case]:
        """The source's cases, with no splits but its own."""
        cases = self.cohort.sound_cases()
        if self.allow_leaks:
            return [replace(case, stays_with=case.patient) for case in cases]
        return with_ties(cases, self.cache)

    @cached_property
    def cases(self) -> list[Case]:
        """All cases, each with its split."""
        cases = assign_splits(self.source_cases, self.split_plan)
        raise_problems(self._split_problems(cases, self.split_plan))
        return cases

    def split(self, plan: SplitPlan) -> list[Case]:
        """All cases under another plan, checked for training."""
        cases = assign_splits(self.source_cases, plan)
        problems = self._split_problems(cases, plan)
        raise_problems(problems + _training_problems(cases, self.target))
        return cases

    def _split_problems(self, cases: Sequence[Case], plan: SplitPlan) -> list[str]:
        unclear = hold_out_problems(cases, plan)
        if not self.allow_leaks:
            return unclear + split_problems(cases)
        for problem in unclear:
            logger.warning(problem)
        return split_problems(cases, allow_leaks=True)

    def adopt(self, cases: Sequence[Case]) -> None:
        """Use these cases and splits as they are: those with which a stored run was started."""
        self.cases, self._adopted = list(cases), True

    def training_problems(self) -> list[str]:
        """Why no model can be trained on this source. One can still be tested on it."""
        return [] if self._adopted else _training_problems(self.cases, self.target)

    @property
    def class_names(self) -> list[str]:
        raise_problems(self.training_problems())
        return self.target.classes_among(name for case in self.cases for name in case.classes)

    def cases_in(self, split: str) -> list[Case]:
        return [case for case in self.cases if case.split == split]

    def development_cases(self) -> list[Case]:
        """Those that train or choose a model."""
        cases = self.cases_in("train") + self.cases_in("val")
        return [c for c in cases if self.target.kind != NOVELTY or self.target.is_normal(c.label)]

    def development_keys(self) -> list[str]:
        return self.cache.keys(images_of(self.development_cases()))

    def has_leaks(self) -> bool:
        return self.allow_leaks and has_leaks(count_leaks(self.cases, self.cache))


def _training_problems(cases: Sequence[Case], target: TargetFormat) -> list[str]:
    if unlabelled := [case for case in cases if not case.label]:
        return [f"Cases {some_cases(unlabelled)} have no label. Fill it in, or remove them."]
    if target.kind == NOVELTY:
        return novelty_problems(cases, target)
    return target_problems(cases, target) + class_problems(cases)
