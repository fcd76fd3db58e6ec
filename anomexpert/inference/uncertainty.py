"""When a model should hand a case to a person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low

import torch
from torch import Tensor

from anomexpert.bags import Diagnosis, features_of
from anomexpert.tasks import Task
from anomexpert.tasks.task import Thresholds

UNCERTAIN, UNFAMILIAR, UNCALIBRATED = "uncertain", "unfamiliar", "uncalibrated"
SHRINKAGE = 0.1
UNFAMILIAR_DEVIATIONS = 3
COLLAPSED_SHARE = 0.1
COLLAPSED = (
    "COLLAPSED prototypes: the model puts nearly all images into a few groups, so the planes that "
    "it names and selects mean little."
)


@dataclass(frozen=True)
class Calibration:
    """Stored with a model. `centre` and `whitening` describe its training images' features."""

    temperature: float | list[float]
    """A multi-label model has one for each diagnosis."""
    confidence_threshold: float
    """Above 1 if no confidence was accurate enough, so that every case is referred."""
    distance_threshold: float
    centre: Tensor
    whitening: Tensor
    thresholds: Thresholds = None
    """Multi-label: the least calibrated probability at which each diagnosis is made."""
    exam_sizes: list[int] | None = None
    """The fewest and the median images of the validation cases, if they are known."""
    prototypes_collapsed: bool = False

    @classmethod
    def of_images(cls, training: Tensor, validation: Sequence[Diagnosis]) -> "Calibration":
        """What is familiar, from (images, width) backbone features. It changes no probability."""
        centre, spread = training.mean(dim=0), training.std(dim=0, correction=0)
        spread = spread + 0.1 * spread.mean() + 1e-6  # Some channels are all but dead.
        standard = ((training - centre) / spread).double()
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        whitening = (axes * (variances + SHRINKAGE).rsqrt()).float() / spread[:, None]

        fitted = cls(1.0, 0.5, 0.0, centre, whitening.contiguous())
        distances = torch.tensor([fitted.distance(diagnosis) for diagnosis in validation])
        limit = distances.mean() + UNFAMILIAR_DEVIATIONS * distances.std(correction=0)
        sizes = [len(diagnosis.evidence) for diagnosis in validation]
        return replace(
            fitted,
            distance_threshold=limit.item(),
            exam_sizes=[min(sizes), median_low(sizes)],
            prototypes_collapsed=show_a_collapse(validation),
        )

    def with_confidence(
        self, task: Task, logits: Tensor, targets: Tensor, accuracy: float
    ) -> "Calibration":
        """With the temperature and the thresholds that suit these cases."""
        tempered = replace(self, temperature=task.fit_temperature(logits, targets))
        probabilities = tempered.probabilities(task, logits)
        thresholds = task.fit_thresholds(probabilities, targets)
        referral = task.referral_threshold(probabilities, targets, accuracy, thresholds)
        return replace(tempered, thresholds=thresholds, confidence_threshold=referral)

    def probabilities(self, task: Task, logits: Tensor) -> Tensor:
        return task.probabilities(logits / logits.new_tensor(self.temperature))

    def distance(self, diagnosis: Diagnosis) -> float:
        """The mean, over a case's images, of log(1 + Mahalanobis distance from training)."""
        # An ensemble's features begin with those of its first member, which these describe.
        features = features_of(diagnosis)[:, : len(self.centre)]
        whitened = (features - self.centre) @ self.whitening
        distance: float = whitened.norm(dim=1).log1p().mean().item()
        return distance


def prototypes_in_effect(nearest: Tensor, prototypes: int) -> tuple[float, bool]:
    """From each image's nearest prototype: how many are in effect used, and whether too few."""
    effective = torch.special.entr(nearest.bincount() / len(nearest)).sum().exp().item()
    available = min(prototypes, len(nearest))
    return effective, available > 1 and effective < max(1.5, COLLAPSED_SHARE * available)


def show_a_collapse(diagnoses: Sequence[Diagnosis]) -> bool:
    """Whether nearly all images of these cases fall to a few prototypes."""
    each = [found.assignments for found in diagnoses if found.assignments is not None]
    return bool(each) and prototypes_in_effect(torch.cat(each).argmax(dim=1), each[0].shape[1])[1]
