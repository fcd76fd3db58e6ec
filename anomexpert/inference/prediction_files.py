"""Predictions as the tables that the commands write."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from anomexpert.data.names import path_in
from anomexpert.inference.decision import Prediction
from anomexpert.inference.pointing import mapped_images, peak_of
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.tasks import Task

PROBABILITY_PREFIX, CALIBRATED_PREFIX = "p_", "calibrated_"
SCORE, DECISION, NOVELTY = "operating_score", "operating_decision", "novelty"
LOW, HIGH = "low", "high"


def is_our_column(name: str) -> bool:
    """Whether a column of the predictions table is ours, as opposed to metadata."""
    named = name in ("case", "patient", "label", "predicted", "refer", SCORE, DECISION, NOVELTY)
    named |= name in (LOW, HIGH)
    return named or name.startswith((PROBABILITY_PREFIX, CALIBRATED_PREFIX))


def metadata_column(name: str) -> str:
    """What a source's column is called in the predictions table."""
    return f"sheet_{name}" if is_our_column(name) else name


def predictions_table(predictions: Sequence[Prediction]) -> pd.DataFrame:
    """One row per case: who, the label if known, the prediction, probabilities and metadata."""
    labelled = any(prediction.case.label for prediction in predictions)

    def row(prediction: Prediction) -> dict[str, Any]:
        case = prediction.case
        cells: dict[str, Any] = {"case": case.id, "patient": case.patient}
        if labelled:
            cells["label"] = case.label
        cells["predicted"] = prediction.predicted
        if estimate := prediction.estimate:
            cells |= {LOW: estimate.low, HIGH: estimate.high}
        cells |= {PROBABILITY_PREFIX + name: p for name, p in prediction.probabilities.items()}
        cells |= {CALIBRATED_PREFIX + name: p for name, p in prediction.calibrated.items()}
        cells["refer"] = prediction.refer
        if prediction.novelty is not None:
            cells[NOVELTY] = prediction.novelty
        if decision := prediction.decision:
            cells |= {SCORE: decision.score, DECISION: decision.result}
        for name, text in case.metadata.items():
            if name not in case.private:
                cells[metadata_column(name)] = text
        return cells

    return pd.DataFrame(map(row, predictions))


def output_columns(task: Task) -> list[str]:
    """Those with the uncalibrated probabilities or, for a number, with its estimate."""
    return [PROBABILITY_PREFIX + name for name in task.probability_names] or ["predicted"]


def probabilities_in(table: pd.DataFrame, task: Task) -> torch.Tensor:
    """The (cases, classes) values of a predictions table's `output_columns`."""
    return torch.tensor(table[output_columns(task)].to_numpy(float))


def evidence_table(model: TrainedModel, predictions: Sequence[Prediction]) -> pd.DataFrame:
    """One row per image: its file and frame, its evidence for each class, peak and prototype."""
    table = pd.DataFrame(
        [
            (prediction.case.id, path_in(prediction.case, image.file), image.frame)
            for prediction in predictions
            for image in prediction.case.images
        ],
        columns=["case", "file", "frame"],
    )
    diagnoses = [prediction.diagnosis for prediction in predictions]
    evidence = torch.cat([_unit(model, p) * p.diagnosis.evidence for p in predictions])
    table[[f"evidence_{name}" for name in model.class_names]] = evidence.numpy()
    if any(diagnosis.heat_maps is not None for diagnosis in diagnoses):
        peaks = [peak for prediction in predictions for peak in _peaks(prediction)]
        table[["peak_x", "peak_y"]] = pd.DataFrame(peaks, dtype="Int64")
    if assignments := [d.assignments for d in diagnoses if d.assignments is not None]:
        table["prototype"] = torch.cat(assignments).argmax(dim=1).numpy()
        if model.provenance.prototype_names:
            table["prototype_name"] = table["prototype"].map(model.provenance.prototype_names)
    return table


def _unit(model: TrainedModel, prediction: Prediction) -> float:
    """Evidence that adds up to the estimate of a number is given in the label's unit."""
    estimate = prediction.estimate
    return estimate.logit_unit if estimate and model.evidence_is_signed else 1.0


def _peaks(prediction: Prediction) -> Sequence[tuple[int | None, int | None]]:
    """Of a run's folds, some may have heat maps and others none."""
    found = [peak_of(heat_map, view) for _, heat_map, view in mapped_images([prediction])]
    return found or [(None, None)] * len(prediction.case.images)
