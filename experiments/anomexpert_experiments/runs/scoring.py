"""Scoring a trained model on cases, and saying how it went."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anomexpert import CaseBagDataModule, CaseClassifier, Diagnosis
from anomexpert.data.cases import Case
from anomexpert.evaluation.calibration import calibration_metrics
from anomexpert.evaluation.metrics import (
    METRICS,
    classification_metrics,
    name_prototypes,
    plane_metrics,
)
from anomexpert.explain.scores import nearest_prototypes, with_planes, without_repeats
from anomexpert.files.storage import write_table
from anomexpert.inference.predictions import (
    conclude,
    diagnose,
    embed,
    evidence_table,
    predictions_table,
)
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR

PREDICTION_FILES = {"val": "val-predictions.csv", "test": "predictions.csv"}
_DATA_NOTES = {
    "synthetic": "SYNTHETIC data: these figures say nothing about real exams.",
    "images_in_two_splits": "LEAK: {} images are in two splits, so these figures are too good.",
    "cases_seen_in_training": "LEAK: {} of these cases trained or chose the model.",
    "patient_ids_seen_in_training": "Cases whose patient id also trained or chose the model: {}. "
    "If those are the same people, these figures are too good.",
    "skipped_files": "Files left out: {}, which skipped.csv lists.",
}


def score(
    model: CaseClassifier,
    cases: Sequence[Case],
    diagnoses: Sequence[Diagnosis],
    prototype_planes: dict[int, str],
    predictions_file: Path,
) -> dict[str, float]:
    """The five metrics are those of the uncalibrated probabilities, as in the paper."""
    predictions = [conclude([model], c, [d]) for c, d in zip(cases, diagnoses, strict=True)]
    write_table(predictions_file, predictions_table(predictions))
    write_table(
        predictions_file.with_name(predictions_file.name.replace("predictions", "evidence")),
        evidence_table(model, predictions),
    )
    labels = np.array([model.class_names.index(case.label) for case in cases])
    scores = classification_metrics(
        np.array([[*p.probabilities.values()] for p in predictions]), labels
    )
    if model.calibration:
        scores |= calibration_metrics(
            np.array([[*p.calibrated.values()] for p in predictions]), labels
        )
        for reason in (UNCERTAIN, UNFAMILIAR):
            scores[reason] = sum(p.refer == reason for p in predictions) / len(predictions)
    if prototype_planes and (images := with_planes(cases, nearest_prototypes(diagnoses))):
        scores |= plane_metrics(prototype_planes, images)
    return scores


def survey_training(
    model: CaseClassifier, data: CaseBagDataModule
) -> tuple[Tensor, dict[int, str]]:
    """The training images' backbone features, and each prototype's commonest known plane."""
    cases = without_repeats(data.cases_in("train"))
    batches = embed(model, data.loader(cases, model))
    planes: dict[int, str] = {}
    if next(diagnose(model, batches)).assignments is not None:
        nearest = nearest_prototypes(list(diagnose(model, batches)))
        planes = dict(sorted(name_prototypes(with_planes(cases, nearest)).items()))
    return torch.cat([batch.inputs for batch in batches]), planes


def support(cases: Sequence[Case], class_names: Sequence[str]) -> dict[str, int]:
    counts = Counter(case.label for case in cases)
    return {name: counts[name] for name in class_names}


def summary(results: dict[str, Any]) -> str:
    """The contents of `metrics.json`, for a person."""
    lines = [f"{'':5}{'cases':>6}" + "".join(f"{name:>11}" for name in METRICS)]
    notes = data_notes(results)
    for split in filter(results.__contains__, PREDICTION_FILES):
        scores, counts = results[split], results["support"][split]
        cells = ("undefined" if scores[name] is None else f"{scores[name]:.3f}" for name in METRICS)
        lines.append(f"{split:5}{sum(counts.values()):6}" + "".join(f"{c:>11}" for c in cells))
        if "plane_accuracy" in scores:
            notes.append(
                f"Planes in {split}: accuracy {scores['plane_accuracy']:.3f}, "
                f"NMI {scores['plane_nmi']:.3f}, {scores['prototypes_used']} prototypes in use."
            )
        if "ece" in scores and split == "test":
            notes.append(
                f"Referred in test: {scores[UNCERTAIN]:.0%} as uncertain, {scores[UNFAMILIAR]:.0%} "
                f"as unfamiliar. Calibration error {scores['ece']:.3f}."
            )
        if absent := [name for name, count in counts.items() if not count]:
            notes.append(f"No {split} case is {', '.join(absent)}: AUC averages the other classes.")
    return "\n".join(lines + notes)


def data_notes(results: dict[str, Any]) -> list[str]:
    """What must be said beside these results, wherever they are shown."""
    return [text.format(results[key]) for key, text in _DATA_NOTES.items() if results.get(key)]
