"""The scores of predictions on labelled cases: the same for the commands and for a Trainer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from anomexpert.bags import Diagnosis
from anomexpert.data.cases import Case
from anomexpert.errors import require, some
from anomexpert.evaluation.errors import coverage, error_metrics
from anomexpert.evaluation.metrics import plane_metrics
from anomexpert.inference.decision import Prediction
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.pointing import pointing_scores
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR


def score(model: TrainedModel, predictions: Sequence[Prediction]) -> dict[str, float]:
    """The five metrics are those of the uncalibrated probabilities, as in the paper.

    Multi-label decisions are those of `predicted`, made with the thresholds from validation.
    """
    task, cases = model.diagnostic_task, [prediction.case for prediction in predictions]
    unlabelled = [case.id for case in cases if not case.label]
    require(not unlabelled, f"Cases {some(unlabelled)} have no label, and cannot be scored.")
    scores = _of_classes(model, predictions) if task.has_classes else number_scores(predictions)
    if model.calibration:
        for reason in (UNCERTAIN, UNFAMILIAR):
            scores[reason] = sum(p.refer == reason for p in predictions) / len(predictions)
    if model.decision_rule.novelty_limit.threshold is not None:
        scores[NOVEL] = sum(p.refer == NOVEL for p in predictions) / len(predictions)
    planes = model.provenance.prototype_planes
    if planes and any(image.plane for case in cases for image in case.images):
        nearest = nearest_prototypes([prediction.diagnosis for prediction in predictions])
        scores |= plane_metrics(planes, with_planes(cases, nearest))
    return scores | pointing_scores(predictions)


def number_scores(predictions: Sequence[Prediction]) -> dict[str, float]:
    """The mean absolute error, the correlation and the coverage of labelled cases' estimates."""
    truth = np.array([float(prediction.case.label) for prediction in predictions])
    rows = [(e.value, e.low, e.high) for e in (p.estimate for p in predictions) if e]
    estimates, low, high = np.array(rows).T
    once = np.ones((len(truth), 1))
    scores = error_metrics(estimates, truth, once) | {"coverage": coverage(low, high, truth, once)}
    return {name: value.item() for name, value in scores.items()}


def _of_classes(model: TrainedModel, predictions: Sequence[Prediction]) -> dict[str, float]:
    task = model.diagnostic_task
    targets = task.targets([prediction.case.label for prediction in predictions])

    def stacked(by_class: list[dict[str, float]]) -> torch.Tensor:
        return torch.tensor([list(values.values()) for values in by_class], dtype=torch.float64)

    predicted = task.targets([p.predicted for p in predictions])
    plain = stacked([p.probabilities for p in predictions])
    scores = task.metrics(plain.numpy(), targets.numpy(), predicted.numpy())
    if model.calibration and not task.learns_from_normal_alone:
        scores |= task.calibration_metrics(stacked([p.calibrated for p in predictions]), targets)
    return scores


def with_planes(cases: Sequence[Case], values: Sequence[Any]) -> list[tuple[Any, str]]:
    """(value, true plane) of each distinct image whose plane is known. `values` is one per case."""
    distinct = {
        image: (value, image.plane)
        for case, of_case in zip(cases, values, strict=True)
        for image, value in zip(case.images, of_case, strict=True)
        if image.plane
    }
    return list(distinct.values())


def nearest_prototypes(diagnoses: Sequence[Diagnosis]) -> list[list[int]]:
    """For each case, those of its images; no cases if the method has no prototypes."""
    return [d.assignments.argmax(dim=1).tolist() for d in diagnoses if d.assignments is not None]
