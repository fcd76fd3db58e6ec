"""Scoring a trained model on cases, and saying how it went."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anomexpert import CaseBagDataModule, CaseClassifier
from anomexpert.data.cases import Case
from anomexpert.evaluation.metrics import METRICS
from anomexpert.files.storage import write_table
from anomexpert.inference.predictions import predict_cases
from anomexpert.inference.scoring import score
from anomexpert.inference.tables import evidence_table, predictions_table
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR

PREDICTION_FILES = {"val": "val-predictions.csv", "test": "predictions.csv"}
_DATA_NOTES = {
    "synthetic": "SYNTHETIC data: these figures say nothing about real exams.",
    "images_in_two_splits": "LEAK: {} images are in two splits, so these figures are too good.",
    "cases_seen_in_training": "LEAK: {} of these cases have images that trained or chose the "
    "model, so these figures are too good.",
    "training_images_unknown": "This model does not list its training images, and their source is "
    "not at hand, so single images were not checked for a leak.",
    "source_changes": "CHANGED: the source is not as it was in training; {}.",
    "patient_ids_seen_in_training": "Cases whose patient id also trained or chose the model: {}. "
    "If those are the same people, these figures are too good.",
    "skipped_files": "Files left out: {}, which skipped.csv lists.",
}


def score_and_write(
    model: CaseClassifier, data: CaseBagDataModule, cases: Sequence[Case], predictions_file: Path
) -> dict[str, float]:
    """The evidence goes into a file beside the predictions."""
    predictions = predict_cases(model, cases, data.loader(cases, model))
    write_table(predictions_file, predictions_table(predictions))
    write_table(
        predictions_file.with_name(predictions_file.name.replace("predictions", "evidence")),
        evidence_table(model, predictions),
    )
    return score(model, predictions)


def about(model: CaseClassifier) -> dict[str, Any]:
    return {
        "method": model.method_name,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "classes": model.class_names,
    }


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
