"""Scoring a trained model on cases, and saying how it went."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from anomexpert import CaseBagDataModule, CaseClassifier, Prediction, Predictor
from anomexpert.audit.shortcuts import shortcuts_in
from anomexpert.data.cases import Case
from anomexpert.data.names import for_passing_on
from anomexpert.evaluation.accuracy import detection_metrics
from anomexpert.files.storage import write_table
from anomexpert.inference.outcomes import Outcomes
from anomexpert.inference.prediction_files import evidence_table, predictions_table
from anomexpert.inference.scoring import score
from anomexpert.tasks import Task
from anomexpert_experiments.records.names import PREDICTION_FILES
from anomexpert_experiments.records.results import Results
from anomexpert_experiments.reports.scored import rescored
from anomexpert_experiments.runs.examples import write_examples
from anomexpert_experiments.runs.never_seen import never_seen_counts
from anomexpert_experiments.runs.recording import record_excluded, record_skipped


class OutOfFold(NamedTuple):
    """A split whose cases were each predicted by the member of an ensemble that did not see it."""

    split: str
    predictions: list[Prediction]
    fold_of: Mapping[str, str]

    def with_folds(self, table: pd.DataFrame) -> pd.DataFrame:
        """A source's own column `fold` gives way, as it would to any column of ours."""
        folds = table["case"].map(self.fold_of)
        if "fold" in table and not table["fold"].equals(folds):
            table = table.rename(columns={"fold": "sheet_fold"})
        return table.assign(fold=folds)

    def of_first_fold(self) -> list[Prediction]:
        first = min(self.fold_of.values())
        return [found for found in self.predictions if self.fold_of[found.case.id] == first]


def score_splits(
    model: CaseClassifier,
    data: CaseBagDataModule,
    cases: dict[str, list[Case]],
    folder: Path,
    out_of_fold: OutOfFold | None = None,
    never_seen: Sequence[Case] = (),
) -> Results:
    """Write the tables of each split's cases, and return what every `metrics.json` holds.

    Training cases are only counted. Test cases of classes that the model has `never_seen` are in
    the tables, and in no score.
    """
    task, scores, outcomes = model.diagnostic_task, {}, {}
    unseen_counts: dict[str, dict[str, Any]] = {}
    for split in filter(cases.__contains__, PREDICTION_FILES):
        folds = out_of_fold if out_of_fold and out_of_fold.split == split else None
        if folds:
            predictions = folds.predictions
        else:
            asked = [*cases[split], *never_seen]
            predictions = Predictor(model, data.cache).predict(asked, keep_features=False)
        prefix = PREDICTION_FILES[split].removesuffix("predictions.csv")
        tables = {
            "predictions": predictions_table(predictions),
            "evidence": evidence_table(model, predictions),
        }
        for name, table in tables.items():
            write_table(folder / f"{prefix}{name}.csv", folds.with_folds(table) if folds else table)
        if split == "test":
            unseen_counts = never_seen_counts(task, predictions)
        if not (predictions := predictions[: len(cases[split])]):
            continue
        if split == "test" or "test" not in cases:
            of_one_model = folds.of_first_fold() if folds else predictions
            write_examples(model, predictions, of_one_model, data.cache, folder)
        if not task.has_one_class_a_case:
            table = _diagnoses_table(model, predictions)
            if folds:  # Each fold had its own.
                table = table.drop(columns=["temperature", "threshold"])
            write_table(folder / f"{prefix}diagnoses.csv", table)
        scores[split] = score(model, predictions)
        if task.has_classes:
            outcomes[split] = Outcomes.of(task, predictions)
    analysed = [case for of_split in cases.values() for case in of_split]
    return replace(
        about(model),
        val=scores.get("val"),
        test=scores.get("test"),
        outcomes=outcomes if task.has_classes else None,
        never_seen=unseen_counts or None,
        shortcuts=shortcuts_in(analysed, data.cache) if analysed else None,
        support={split: support(cases[split], task) for split in cases},
        cases={split: len(cases[split]) for split in cases},
        distinct_images={
            split: len(set().union(*data.cache.case_keys(cases[split]))) for split in cases
        },
        excluded=record_excluded(data.cohort.excluded, folder),
        skipped_files=record_skipped(for_passing_on(data.cohort).skipped, folder),
    )


def as_reported(results: Results, folder: Path) -> Results:
    """With the scores that the report computes from the stored tables, such as those within sites.

    The folder must hold its predictions and its cohort.
    """
    scores = rescored(folder, results.entries())
    within = scores["auc_within"] or None
    return replace(results, val=scores.get("val"), test=scores.get("test"), auc_within=within)


def _diagnoses_table(model: CaseClassifier, predictions: Sequence[Prediction]) -> pd.DataFrame:
    """Of a multi-label model: one row per diagnosis, with its cases, threshold and metrics."""
    task = model.diagnostic_task
    truth = task.targets([p.case.label for p in predictions]).numpy() > 0
    called = task.targets([p.predicted for p in predictions]).numpy() > 0
    probabilities = np.array([list(p.probabilities.values()) for p in predictions])
    table = pd.DataFrame(map(detection_metrics, truth.T, called.T, probabilities.T))
    table.insert(0, "class", model.class_names)
    table.insert(1, "cases", truth.sum(axis=0))
    if model.calibration:
        table["temperature"] = model.calibration.temperature
        table["intercept"] = model.calibration.intercepts or 0.0
        table["threshold"] = model.calibration.thresholds
    return table


def about(model: CaseClassifier) -> Results:
    """The results that are known before any case is scored."""
    weights = [term.weight for term in model.clinical_terms()]
    intercepts = [term.intercept for term in model.clinical_terms()]
    weights += intercepts if model.ignores_images else model.parameters()
    has_classes = model.diagnostic_task.has_classes
    return Results(
        method=model.method_name,
        parameters=sum(weight.numel() for weight in weights),
        image_weight=fmean([term.image_weight for term in model.clinical_terms()] or [1]),
        variables=[variable.name for variable in model.clinical_variables],
        missing_codes={v.name: v.sentinels for v in model.clinical_variables},
        prototypes_collapsed=bool(model.calibration and model.calibration.prototypes_collapsed),
        classes=model.class_names,
        target=model.diagnostic_task.target,
        thresholds=model.calibration.thresholds if model.calibration else None,
        operating_point=model.decision_rule.operating_point,
        referral=model.decision_rule.referral,
        novelty_limit=model.decision_rule.novelty_limit,
        referral_accuracy=model.decision_rule.referral_accuracy,
        prediction_interval=None if has_classes else model.decision_rule.prediction_interval,
    )


def support(cases: Sequence[Case], task: Task) -> dict[str, int]:
    counts = Counter(name for case in cases for name in case.classes)
    return {name: counts[name] for name in task.class_names if task.has_classes}
