"""When a model should hand a case to a person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from anomexpert.bags import Diagnosis, features_of
from anomexpert.tasks import Task

UNCERTAIN, UNFAMILIAR, UNCALIBRATED = "uncertain", "unfamiliar", "uncalibrated"
SHRINKAGE = 0.1
UNFAMILIAR_DEVIATIONS = 3


@dataclass(frozen=True)
class Calibration:
    """Stored with a model. `centre` and `whitening` describe its training images' features."""

    temperature: float
    confidence_threshold: float
    """Above 1 if no confidence was accurate enough, so that every case is referred."""
    distance_threshold: float
    centre: Tensor
    whitening: Tensor

    @classmethod
    def fit(
        cls,
        task: Task,
        training: Tensor,
        validation: Sequence[Diagnosis],
        targets: Tensor,
        accuracy: float,
    ) -> "Calibration":
        """`training` is (images, width) backbone features. Thresholds come from `validation`."""
        logits = torch.stack([diagnosis.logits for diagnosis in validation])
        temperature, threshold = fit_confidence(task, logits, targets, accuracy)

        centre, spread = training.mean(dim=0), training.std(dim=0, correction=0)
        spread = spread + 0.1 * spread.mean() + 1e-6  # Some channels are all but dead.
        standard = ((training - centre) / spread).double()
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        whitening = (axes * (variances + SHRINKAGE).rsqrt()).float() / spread[:, None]

        fitted = cls(temperature, threshold, 0.0, centre, whitening.contiguous())
        distances = torch.tensor([fitted.distance(diagnosis) for diagnosis in validation])
        limit = distances.mean() + UNFAMILIAR_DEVIATIONS * distances.std(correction=0)
        return replace(fitted, distance_threshold=limit.item())

    def distance(self, diagnosis: Diagnosis) -> float:
        """The mean, over a case's images, of log(1 + Mahalanobis distance from training)."""
        # An ensemble's features begin with those of its first member, which these describe.
        features = features_of(diagnosis)[:, : len(self.centre)]
        whitened = (features - self.centre) @ self.whitening
        distance: float = whitened.norm(dim=1).log1p().mean().item()
        return distance


def fit_confidence(
    task: Task, logits: Tensor, targets: Tensor, accuracy: float
) -> tuple[float, float]:
    """The temperature, and the calibrated confidence below which a case is uncertain."""
    temperature = task.fit_temperature(logits, targets)
    probabilities = task.probabilities(logits / temperature)
    return temperature, task.referral_threshold(probabilities, targets, accuracy)


def assess(task: Task, members: Sequence[tuple[Calibration, Diagnosis]]) -> tuple[Tensor, str]:
    """One case's calibrated probabilities, averaged over the models, and why to refer it, if so."""
    tempered = torch.stack([found.logits / own.temperature for own, found in members])
    probabilities = task.probabilities(tempered).mean(dim=0)
    strangers = sum(own.distance(found) > own.distance_threshold for own, found in members)
    if 2 * strangers >= len(members):
        return probabilities, UNFAMILIAR
    # A model that refers everything has no threshold to average with those of the others.
    thresholds = [own.confidence_threshold for own, _ in members if own.confidence_threshold <= 1]
    _, confidence = task.decide(probabilities)
    return probabilities, "" if thresholds and confidence >= fmean(thresholds) else UNCERTAIN
