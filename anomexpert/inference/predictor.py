"""From files to decided cases. Every command that applies a model goes through here."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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
from anomexpert.data.images.store import ArrayStore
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

CASES_IN_A_BATCH = 8
IMAGES_IN_A_PART = 1000
Source = str | Path | pd.DataFrame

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
        sheet: SheetFormat,
        select: CohortRules,
        clinical: ClinicalFormat,
        scans_only: bool,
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

    def predict(self, cases: Sequence[Case]) -> list[Prediction]:
        """Each case's result, by the model's decision rule."""
        self.model.input_needs().warn_of_odd_values(cases)
        task, rule = self.model.diagnostic_task, self.model.decision_rule
        pairs = zip(cases, self.diagnose(cases), strict=True)
        decided = (rule.decide(task, case, diagnosis) for case, diagnosis in pairs)
        lost, variables = self._lost_findings, self.model.clinical_variables
        checked = (referred_for(p, lost.get(frozenset(p.case.images), "")) for p in decided)
        return [referred_if_impossible(each, variables) for each in checked]

    def predict_in_parts(
        self, listed: Cohort, skip_unreadable: bool, scans_only: bool
    ) -> tuple[list[Prediction], Cohort]:
        """`encoded` and `predict`, for a cohort whose features would not fit in memory.

        Only one part's features are held at a time, and the predictions have none.
        """
        framed = with_frames(listed, self.cache, skip_unreadable, scans_only)
        predictions: list[Prediction] = []
        cohort = framed.without_cases()
        for cases in _in_parts(framed.cases):
            part = self._usable(replace(cohort, cases=cases))
            predictions += map(_without_features, self.predict(part.cases))
            cohort = part.without_cases()
            self.cache.release_features()
        return predictions, replace(cohort, cases=[each.case for each in predictions])

    def diagnose(self, cases: Sequence[Case]) -> list[Diagnosis]:
        """Each case's logits and evidence."""
        stores = self._encode(cases)
        raise_problems(unreadable_problems(cases, self.cache))
        diagnoses = diagnose(self.model, self._batches(cases, stores))
        if all(d.heat_maps is None and d.novelty_maps is None for d in diagnoses):
            return diagnoses
        sizes = [len(case.images) for case in cases]
        views = torch.tensor(self.cache.views(images_of(cases))).split(sizes)
        return [replace(d, views=of_case) for d, of_case in zip(diagnoses, views, strict=True)]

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
        stores, known = self._encode(cohort.cases), self.model.calibration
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
                foreign = foreign_files(known, case, self._features([case], stores))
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

    def _features(self, cases: Sequence[Case], stores: Sequence[ArrayStore]) -> Tensor:
        keys = self.cache.keys(images_of(cases))
        return torch.from_numpy(np.hstack([np.array([each[k] for k in keys]) for each in stores]))

    def _encode(self, cases: Sequence[Case]) -> list[ArrayStore]:
        with evaluating(self.model):
            encoders = backbones_of(self.model.encoder)
            return [cached_features(self.cache, images_of(cases), encoder) for encoder in encoders]

    def _batches(self, cases: Sequence[Case], stores: Sequence[ArrayStore]) -> Iterator[CaseBatch]:
        for start in range(0, len(cases), CASES_IN_A_BATCH):
            part = cases[start : start + CASES_IN_A_BATCH]
            yield CaseBatch(
                self._features(part, stores),
                tuple(len(case.images) for case in part),
                self.model.diagnostic_task.targets([""] * len(part)),
                case_ids=tuple(case.id for case in part),
                variables=values_of(self.model.clinical_variables, part),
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


def _without_features(prediction: Prediction) -> Prediction:
    """The maps are copied, since they are views of the features and would keep them alive."""
    found = prediction.diagnosis
    heat, novelty = (m if m is None else m.clone() for m in (found.heat_maps, found.novelty_maps))
    small = replace(found, features=None, heat_maps=heat, novelty_maps=novelty)
    return replace(prediction, diagnosis=small)
