"""From files to decided cases. Every command that applies a model goes through here."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.data.cases import Case, Cohort, raise_problems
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
from anomexpert.inference.decision import Prediction
from anomexpert.inference.diagnosing import diagnose, evaluating
from anomexpert.inference.trained_model import TrainedModel

CASES_IN_A_BATCH = 8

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

    def read(
        self,
        paths: Sequence[str | Path],
        sheet: SheetFormat = SheetFormat(),
        select: CohortRules = CohortRules(),
        clinical: ClinicalFormat = ClinicalFormat(),
        skip_unreadable: bool = False,
        scans_only: bool = True,
    ) -> Cohort:
        """The exams in these case folders, or in one sheet.

        A case that cannot be diagnosed is left out of `cases`, and named in `problems`.
        """
        task, files = self.model.diagnostic_task, list(map(Path, paths))
        listed = with_printable_names(read_exams(files, sheet, task.target, scans_only))
        if not task.has_one_class_a_case or task.learns_from_normal_alone:
            listed = with_target(listed, task.target)
        listed = self.with_variables(listed, clinical, select, sheet, files[0])
        return self.encoded(listed, skip_unreadable, scans_only)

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
        """From cases of files to cases of images, whose features are then in the cache."""
        cohort = with_frames(listed, self.cache, skip_unreadable, scans_only)
        self._encode(cohort.cases)
        unreadable = {case.id: unreadable_problems([case], self.cache) for case in cohort.cases}
        return replace(
            cohort,
            cases=[c for c in cohort.cases if not (unreadable[c.id] or c.id in cohort.incomplete)],
            problems=cohort.problems + [text for texts in unreadable.values() for text in texts],
        )

    def predict(self, cases: Sequence[Case]) -> list[Prediction]:
        """Each case's result, by the model's decision rule."""
        self.model.input_needs().warn_of_odd_values(cases)
        task, rule = self.model.diagnostic_task, self.model.decision_rule
        pairs = zip(cases, self.diagnose(cases), strict=True)
        return [rule.decide(task, case, diagnosis) for case, diagnosis in pairs]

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

    def _encode(self, cases: Sequence[Case]) -> list[ArrayStore]:
        with evaluating(self.model):
            encoders = backbones_of(self.model.encoder)
            return [cached_features(self.cache, images_of(cases), encoder) for encoder in encoders]

    def _batches(self, cases: Sequence[Case], stores: Sequence[ArrayStore]) -> Iterator[CaseBatch]:
        for start in range(0, len(cases), CASES_IN_A_BATCH):
            part = cases[start : start + CASES_IN_A_BATCH]
            keys = self.cache.keys(images_of(part))
            features = np.hstack([np.array([store[key] for key in keys]) for store in stores])
            yield CaseBatch(
                torch.from_numpy(features),
                tuple(len(case.images) for case in part),
                self.model.diagnostic_task.targets([""] * len(part)),
                case_ids=tuple(case.id for case in part),
                variables=values_of(self.model.clinical_variables, part),
            )
