"""When a model should hand a case to a person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anomexpert.bags import Diagnosis
from anomexpert.evaluation.calibration import fit_temperature, referral_threshold

UNCERTAIN, UNFAMILIAR = "uncertain", "unfamiliar"
SHRINKAGE = 0.1
UNFAMILIAR_DEVIATIONS = 3


@dataclass(frozen=True)
class Calibration:
    """Stored with a model. `centre` and `whitening` describe its training images' features."""

    temperature: float
    confidence_threshold: float
    distance_threshold: float
    centre: Tensor
    whitening: Tensor

    @classmethod
    def fit(
        cls, training: Tensor, validation: Sequence[Diagnosis], labels: Tensor, accuracy: float
    ) -> "Calibration":
        """`training` is (images, width) backbone features. Thresholds come from `validation`."""
        logits = torch.stack([diagnosis.logits for diagnosis in validation])
        temperature = fit_temperature(logits.numpy(), labels.numpy())
        probabilities = (logits / temperature).softmax(dim=1).numpy()
        threshold = referral_threshold(probabilities, labels.numpy(), accuracy)

        centre, spread = training.mean(dim=0), training.std(dim=0, correction=0)
        spread = spread + 0.1 * spread.mean() + 1e-6  # Some channels are all but dead.
        standard = ((training - centre) / spread).double()
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        whitening = (axes * (variances + SHRINKAGE).rsqrt()).float() / spread[:, None]

        fitted = cls(temperature, threshold, 0.0, centre, whitening.contiguous())
        distances = torch.tensor([fitted.distance(diagnosis) for diagnosis in validation])
        limit = distances.mean() + UNFAMILIAR_DEVIATIONS * distances.std(correction=0)
        return replace(fitted, distance_threshold=limit.item())

    def probabilities(self, diagnosis: Diagnosis) -> Tensor:
        return (diagnosis.logits / self.temperature).softmax(dim=0)

    def distance(self, diagnosis: Diagnosis) -> float:
        """The mean, over a case's images, of log(1 + Mahalanobis distance from training)."""
        whitened = (diagnosis.extras["features"] - self.centre) @ self.whitening
        distance: float = whitened.norm(dim=1).log1p().mean().item()
        return distance


def assess(members: Sequence[tuple[Calibration, Diagnosis]]) -> tuple[Tensor, str]:
    """One case's calibrated probabilities, averaged over the models, and why to refer it, if so."""
    probabilities = torch.stack([own.probabilities(found) for own, found in members]).mean(dim=0)
    strangers = sum(own.distance(found) > own.distance_threshold for own, found in members)
    if 2 * strangers >= len(members):
        return probabilities, UNFAMILIAR
    threshold = sum(own.confidence_threshold for own, _ in members) / len(members)
    return probabilities, UNCERTAIN if probabilities.max() < threshold else ""
