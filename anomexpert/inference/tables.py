"""Predictions as the tables that the commands write."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from anomexpert.evaluation.metrics import detection_metrics
from anomexpert.files.storage import printable
from anomexpert.inference.diagnoser import Diagnoser
from anomexpert.inference.predictions import Prediction

PROBABILITY_PREFIX, CALIBRATED_PREFIX = "p_", "calibrated_"
SCORE, DECISION = "operating_score", "operating_decision"


def is_own_column(name: str) -> bool:
    """Whether a column of the predictions table is ours, as opposed to metadata."""
    named = name in ("case", "patient", "label", "predicted", "refer", SCORE, DECISION)
    return named or name.startswith((PROBABILITY_PREFIX, CALIBRATED_PREFIX))


def metadata_column(name: str) -> str:
    """What a source's column is called in the predictions table."""
    return f"sheet_{name}" if is_own_column(name) else name


def predictions_table(predictions: Sequence[Prediction]) -> pd.DataFrame:
    """One row per case: who, the label if known, the prediction, probabilities and metadata."""
    labelled = any(prediction.case.label for prediction in predictions)

    def row(prediction: Prediction) -> dict[str, Any]:
        case = prediction.case
        cells: dict[str, Any] = {"case": case.id, "patient": case.patient}
        if labelled:
            cells["label"] = case.label
        cells["predicted"] = prediction.predicted
        cells |= {PROBABILITY_PREFIX + name: p for name, p in prediction.probabilities.items()}
        cells |= {CALIBRATED_PREFIX + name: p for name, p in prediction.calibrated.items()}
        cells["refer"] = prediction.refer
        if decision := prediction.decision:
            cells |= {SCORE: decision.score, DECISION: decision.result}
        for name, text in case.metadata.items():
            cells[metadata_column(name)] = text
        return cells

    return pd.DataFrame(map(row, predictions))


def diagnoses_table(model: Diagnoser, predictions: Sequence[Prediction]) -> pd.DataFrame:
    """Of a multi-label model: one row per diagnosis, with its cases, threshold and metrics."""
    task = model.diagnostic_task
    truth = task.targets([p.case.label for p in predictions]).numpy()
    predicted = task.targets([p.predicted for p in predictions]).numpy()
    probabilities = np.array([list(p.probabilities.values()) for p in predictions])
    table = pd.DataFrame(map(detection_metrics, probabilities.T, truth.T, predicted.T))
    table.insert(0, "class", model.class_names)
    table.insert(1, "cases", truth.sum(axis=0))
    if model.calibration:
        table["temperature"] = model.calibration.temperature
        table["threshold"] = model.calibration.thresholds
    return table


def evidence_table(model: Diagnoser, predictions: Sequence[Prediction]) -> pd.DataFrame:
    """One row per image: its file and frame, its evidence for each class, and its prototype."""
    table = pd.DataFrame(
        [
            (prediction.case.id, printable(image.file), image.frame)
            for prediction in predictions
            for image in prediction.case.images
        ],
        columns=["case", "file", "frame"],
    )
    diagnoses = [prediction.diagnosis for prediction in predictions]
    evidence = torch.cat([diagnosis.evidence for diagnosis in diagnoses])
    table[[f"evidence_{name}" for name in model.class_names]] = evidence.numpy()
    if assignments := [d.assignments for d in diagnoses if d.assignments is not None]:
        table["prototype"] = torch.cat(assignments).argmax(dim=1).numpy()
        if model.prototype_names:
            table["prototype_name"] = table["prototype"].map(model.prototype_names)
    return table
