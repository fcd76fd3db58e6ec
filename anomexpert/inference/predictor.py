"""From files to decided cases. Every command that applies a model goes through here."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache as memoised
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.data.cases import Case, Cohort, Image, Skipped, raise_problems
from anomexpert.data.clinical import ClinicalFormat
from anomexpert.data.images.bag_files import is_bag
from anomexpert.data.images.cache import ImageCache, MemoryCache, images_of
from anomexpert.data.images.encoding import cached_features
from anomexpert.data.images.frames import unreadable_problems, with_frames
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.names import with_printable_names
from anomexpert.data.selection import CohortRules
from anomexpert.data.sources.labels import with_target
from anomexpert.data.sources.second_sheet import chosen_with_variables
from anomexpert.data.sources.sheets import SheetFormat
from anomexpert.data.sources.unlabelled import read_exams
from anomexpert.data.variables import column_named, values_of
from anomexpert.encoders.joint import backbones_of
from anomexpert.errors import require, some
from anomexpert.files.storage import printable
from anomexpert.inference.belonging import (
    FOREIGN,
    foreign_files,
    referred_for,
    referred_if_impossible,
)
from anomexpert.inference.decision import Prediction
from anomexpert.inference.diagnosing import diagnose, evaluating
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.progress import progress_bar

CASES_IN_A_BATCH = 8
IMAGES_IN_A_PART = 1000
Source = str | Path | pd.DataFrame
FeatureReader = Callable[[Case], Tensor]
"""From a case to its (images, width) backbone features."""

logger = logging.getLogger(__name__)


class Predictor:
    """Applies a trained model to exams. It encodes each image once, however often it is asked.

    Args:
        model: A trained model or an ensemble.
        cache: That of a data module. Without one, nothing is written to disk.
    """

    def __init__(self, model: TrainedModel, cache: ImageCache | None = None) -> None:
        self.model = model
        self.cache = cache or MemoryCache(model.provenance.reading or ImageReading())
        model.input_needs().require_reading(self.cache.reading)
        self._lost_findings: dict[frozenset[Image], str] = {}
        """By the images that a case has kept: its answer with the files that were left out."""

    def read(
        self,
        paths: Source | Sequence[Source],
        sheet: SheetFormat = SheetFormat(),
        select: CohortRules = CohortRules(),
        clinical: ClinicalFormat = ClinicalFormat(),
        skip_unreadable: bool = False,
        scans_only: bool = True,
    ) -> Cohort:
        """The exams in these case folders, or in one sheet, which may be a DataFrame.

        A case that cannot be diagnosed is left out of `cases`, and named in `problems`. A file that
        is left out of its case is named in `skipped`.
        """
        listed = self.listed(paths, sheet, select, clinical, scans_only)
        return self.encoded(listed, skip_unreadable, scans_only)

    def listed(
        self,
        paths: Source | Sequence[Source],
        sheet: SheetFormat = SheetFormat(),
        select: CohortRules = CohortRules(),
        clinical: ClinicalFormat = ClinicalFormat(),
        scans_only: bool = True,
    ) -> Cohort:
        """The first half of `read`: each case's files and clinical variables."""
        given = [paths] if isinstance(paths, str | Path | pd.DataFrame) else paths
        sources = [each if isinstance(each, pd.DataFrame) else Path(each) for each in given]
        task = self.model.diagnostic_task
        listed = with_printable_names(read_exams(sources, sheet, task.target, scans_only))
        if not task.has_one_class_a_case or task.learns_from_normal_alone:
            listed = with_target(listed, task.target)
        return self.with_variables(listed, clinical, select, sheet, sources[0])

    def with_variables(
        self,
        listed: Cohort,
        clinical: ClinicalFormat,
        select: CohortRules = CohortRules(),
        sheet: SheetFormat = SheetFormat(),
        source: Path | pd.DataFrame = Path(),
    ) -> Cohort:
        """The cases that `select` keeps, with the model's clinical variables."""
        clinical = clinical.for_model(self.model.clinical_variables)
        return chosen_with_variables(listed, clinical, select, sheet, source, False)

    def encoded(self, listed: Cohort, skip_unreadable: bool, scans_only: bool = True) -> Cohort:
        """The second half of `read`: each case's images, whose features are then in the cache."""
        return self._usable(with_frames(listed, self.cache, skip_unreadable, scans_only))

    def predict(self, cases: Sequence[Case], keep_features: bool = True) -> list[Prediction]:
        """Each case's result, by the model's decision rule.

        Args:
            cases: Those that `read` gives, or those of a data module.
            keep_features: Whether each diagnosis holds its images' features. Those of a large
                cohort take gigabytes.
        """
        self.model.input_needs().warn_of_odd_values(cases)
        task, rule = self.model.diagnostic_task, self.model.decision_rule
        pairs = zip(cases, self.each_diagnosis(cases), strict=True)
        decided = (rule.decide(task, case, diagnosis) for case, diagnosis in pairs)
        kept = decided if keep_features else map(Prediction.without_features, decided)
        lost, variables = self._lost_findings, self.model.clinical_variables
        checked = (referred_for(p, lost.get(frozenset(p.case.images), "")) for p in kept)
        return [referred_if_impossible(each, variables) for each in checked]

    def predict_in_parts(
        self, listed: Cohort, skip_unreadable: bool = False, scans_only: bool = True
    ) -> tuple[list[Prediction], Cohort]:
        """`encoded` and `predict`, for a cohort whose features would not fit in memory.

        Only one part's features are held at a time, and the predictions have none.
        """
        framed = with_frames(listed, self.cache, skip_unreadable, scans_only)
        predictions: list[Prediction] = []
        cohort = framed.without_cases()
        for cases in _in_parts(framed.cases):
            part = self._usable(replace(cohort, cases=cases))
            predictions += self.predict(part.cases, keep_features=False)
            cohort = part.without_cases()
            self.cache.release_features()
        return predictions, replace(cohort, cases=[each.case for each in predictions])

    def diagnose(self, cases: Sequence[Case]) -> list[Diagnosis]:
        """Each case's logits and evidence."""
        return list(self.each_diagnosis(cases))

    def each_diagnosis(self, cases: Sequence[Case]) -> Iterator[Diagnosis]:
        """`diagnose`, with only one batch's features in memory."""

        @memoised
        def views() -> Sequence[Tensor]:
            sizes = [len(case.images) for case in cases]
            return list(torch.tensor(self.cache.views(images_of(cases))).split(sizes))

        read = self.feature_reader(cases)
        raise_problems(unreadable_problems(cases, self.cache))
        for start in progress_bar("Reading cases", range(0, len(cases), CASES_IN_A_BATCH), delay=1):
            part = cases[start : start + CASES_IN_A_BATCH]
            batch = batch_of(self.model, part, list(map(read, part)))
            for at, found in enumerate(diagnose(self.model, [batch]), start):
                has_maps = found.heat_maps is not None or found.novelty_maps is not None
                yield replace(found, views=views()[at]) if has_maps else found

    def feature_reader(self, cases: Sequence[Case]) -> FeatureReader:
        """Encode these cases. Their features stay in the cache until they are asked for."""
        with evaluating(self.model):
            encoders = backbones_of(self.model.encoder)
            stores = [cached_features(self.cache, images_of(cases), each) for each in encoders]

        def read(case: Case) -> Tensor:
            keys = self.cache.keys(case.images)
            parts = [store.stacked(keys) for store in stores]
            return torch.from_numpy(np.hstack(parts))

        return read

    def predict_folder(self, folder: Path, variables: Mapping[str, object]) -> Prediction:
        """The one exam in this folder, with its clinical variables by name."""
        require(folder.is_dir() or is_bag(folder), f"{folder} is not the folder of a case.")
        names = [variable.name for variable in self.model.clinical_variables]
        absent = [name for name in names if not column_named(name, variables)]
        require(
            not absent, f"predict lacks the variables {some(absent, 20)}. Give None if unknown."
        )
        require(names or not variables, "This model was trained without clinical variables.")
        row = pd.DataFrame([{**variables, "case": printable(folder.resolve().name)}])
        cohort = self.read([folder], clinical=ClinicalFormat(sheet=row))
        raise_problems(cohort.problems)
        require(cohort.cases, f"{folder} holds no image that can be read.")
        require(
            len(cohort.cases) == 1,
            f"{folder} holds {len(cohort.cases)} DICOM studies, and each is a case of its own. "
            "Give a folder with one, or use `anomexpert predict`.",
        )
        for warning in cohort.warnings:
            logger.warning(warning)
        for skipped in cohort.skipped:
            logger.warning(f"{skipped.file} is left out, since {skipped.reason}.")
        return self.predict(cohort.cases)[0]

    def _usable(self, cohort: Cohort) -> Cohort:
        """Without the cases that cannot be read, and without the files of another organ."""
        read, known = self.feature_reader(cohort.cases), self.model.calibration
        has_organs = not (self.cache.reading.feature_bags or self.model.ignores_images)
        # To a model of normal cases alone, a far image is the very thing to find.
        has_organs &= not self.model.diagnostic_task.learns_from_normal_alone
        usable = cohort.without_cases()
        for case in cohort.cases:
            problems = unreadable_problems([case], self.cache)
            usable.problems += problems
            if problems or case.id in cohort.incomplete:
                continue
            foreign = []
            if known and has_organs:
                foreign = foreign_files(known, case, read(case))
            usable.skipped += [Skipped(case.id, file, FOREIGN) for file in foreign]
            images = tuple(image for image in case.images if image.file not in foreign)
            usable.cases.append(replace(case, images=images))
            if foreign:
                self._lost_findings[frozenset(images)] = self._lost_finding(case, usable.cases[-1])
        return usable

    def _lost_finding(self, whole: Case, rest: Case) -> str:
        task, rule = self.model.diagnostic_task, self.model.decision_rule
        logits = torch.stack([diagnosis.logits for diagnosis in self.diagnose([whole, rest])])
        before, after = task.labels(rule.apply(task, logits).predicted)
        if (half_width := rule.prediction_interval.half_width) is not None:
            return before if abs(float(before) - float(after)) > half_width else ""
        return "" if before == after or task.is_normal(before) else before


def batch_of(model: TrainedModel, cases: Sequence[Case], bags: Sequence[Tensor]) -> CaseBatch:
    """With no labels. `bags` has each case's (images, width) backbone features."""
    return CaseBatch(
        torch.cat([*bags]),
        tuple(map(len, bags)),
        model.diagnostic_task.targets([""] * len(cases)),
        case_ids=tuple(case.id for case in cases),
        variables=values_of(model.clinical_variables, cases),
    )


def _in_parts(cases: Sequence[Case]) -> Iterator[list[Case]]:
    part: list[Case] = []
    images = 0
    for case in cases:
        part.append(case)
        images += len(case.images)
        if images >= IMAGES_IN_A_PART:
            yield part
            part, images = [], 0
    if part:
        yield part
