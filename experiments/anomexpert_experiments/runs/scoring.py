"""Scoring a trained model on cases, and saying how it went."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anomexpert import CaseBagDataModule, CaseClassifier, Diagnosis
from anomexpert.data.cases import Case, Image
from anomexpert.evaluation.metrics import (
    METRICS,
    classification_metrics,
    name_prototypes,
    plane_metrics,
)
from anomexpert.inference import PROBABILITY_PREFIX, diagnose, evidence_table, predictions_table
from anomexpert.storage import write_table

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
    data: CaseBagDataModule,
    cases: Sequence[Case],
    prototype_planes: dict[int, str],
    predictions_file: Path,
) -> dict[str, float]:
    diagnoses = list(diagnose(model, data.loader(cases, model)))
    table = predictions_table(cases, diagnoses, model.class_names)
    write_table(predictions_file, table)
    write_table(
        predictions_file.with_name(predictions_file.name.replace("predictions", "evidence")),
        evidence_table(cases, diagnoses, model.class_names),
    )
    scores = classification_metrics(
        table[[PROBABILITY_PREFIX + name for name in model.class_names]].to_numpy(),
        np.array([model.class_names.index(case.label) for case in cases]),
    )
    images = _prototypes_and_planes(cases, diagnoses)
    return scores | (plane_metrics(prototype_planes, images) if prototype_planes and images else {})


def planes_of_prototypes(model: CaseClassifier, data: CaseBagDataModule) -> dict[int, str]:
    """Each prototype's commonest plane in training; empty without prototypes or without planes."""
    seen: set[Image] = set()
    cases = []
    for case in data.cases_in("train"):
        if unseen := tuple(image for image in case.images if image.plane and image not in seen):
            seen.update(unseen)
            cases.append(replace(case, images=unseen))
    if not cases or next(diagnose(model, data.loader(cases[:1], model))).assignments is None:
        return {}
    diagnoses = list(diagnose(model, data.loader(cases, model)))
    return dict(sorted(name_prototypes(_prototypes_and_planes(cases, diagnoses)).items()))


def _prototypes_and_planes(
    cases: Sequence[Case], diagnoses: Sequence[Diagnosis]
) -> list[tuple[int, str]]:
    """The nearest prototype and the true plane of each distinct image whose plane is known."""
    distinct = {
        image: (nearest, image.plane)
        for case, diagnosis in zip(cases, diagnoses, strict=True)
        if diagnosis.assignments is not None
        for image, nearest in zip(
            case.images, diagnosis.assignments.argmax(1).tolist(), strict=True
        )
        if image.plane
    }
    return list(distinct.values())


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
        if absent := [name for name, count in counts.items() if not count]:
            notes.append(f"No {split} case is {', '.join(absent)}: AUC averages the other classes.")
    return "\n".join(lines + notes)


def data_notes(results: dict[str, Any]) -> list[str]:
    """What must be said beside these results, wherever they are shown."""
    return [text.format(results[key]) for key, text in _DATA_NOTES.items() if results.get(key)]
