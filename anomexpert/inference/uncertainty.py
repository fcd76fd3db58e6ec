"""When a model should hand a case to a person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median_low
from typing import NamedTuple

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
    """Multi-label: the calibrated probability from which up each diagnosis is made."""
    exam_sizes: list[int] | None = None
    """The fewest and the median images of the validation cases. Format 1 lacks it."""
    prototypes_collapsed: bool = False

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
        temperature, referral, thresholds = fit_confidence(task, logits, targets, accuracy)

        centre, spread = training.mean(dim=0), training.std(dim=0, correction=0)
        spread = spread + 0.1 * spread.mean() + 1e-6  # Some channels are all but dead.
        standard = ((training - centre) / spread).double()
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        whitening = (axes * (variances + SHRINKAGE).rsqrt()).float() / spread[:, None]

        fitted = cls(temperature, referral, 0.0, centre, whitening.contiguous(), thresholds)
        distances = torch.tensor([fitted.distance(diagnosis) for diagnosis in validation])
        limit = distances.mean() + UNFAMILIAR_DEVIATIONS * distances.std(correction=0)
        sizes = [len(diagnosis.evidence) for diagnosis in validation]
        return replace(
            fitted,
            distance_threshold=limit.item(),
            exam_sizes=[min(sizes), median_low(sizes)],
            prototypes_collapsed=show_a_collapse(validation),
        )

    def probabilities(self, task: Task, logits: Tensor) -> Tensor:
        return task.probabilities(logits / logits.new_tensor(self.temperature))

    def distance(self, diagnosis: Diagnosis) -> float:
        """The mean, over a case's images, of log(1 + Mahalanobis distance from training)."""
        # An ensemble's features begin with those of its first member, which these describe.
        features = features_of(diagnosis)[:, : len(self.centre)]
        whitened = (features - self.centre) @ self.whitening
        distance: float = whitened.norm(dim=1).log1p().mean().item()
        return distance


class Confidence(NamedTuple):
    """The part of a `Calibration` that follows from logits and labels."""

    temperature: float | list[float]
    confidence_threshold: float
    thresholds: Thresholds


def fit_confidence(task: Task, logits: Tensor, targets: Tensor, accuracy: float) -> Confidence:
    temperature = task.fit_temperature(logits, targets)
    probabilities = task.probabilities(logits / logits.new_tensor(temperature))
    thresholds = task.fit_thresholds(probabilities, targets)
    referral = task.referral_threshold(probabilities, targets, accuracy, thresholds)
    return Confidence(temperature, referral, thresholds)


def mean_thresholds(members: Sequence[tuple[Calibration, Diagnosis]]) -> Thresholds:
    each = [own.thresholds for own, _ in members if own.thresholds]
    return [fmean(column) for column in zip(*each, strict=True)] or None


def assess(task: Task, members: Sequence[tuple[Calibration, Diagnosis]]) -> tuple[Tensor, str]:
    """One case's calibrated probabilities, averaged over the models, and why to refer it, if so."""
    tempered = torch.stack([d.logits / d.logits.new_tensor(own.temperature) for own, d in members])
    probabilities = task.probabilities(tempered).mean(dim=0)
    strangers = sum(own.distance(found) > own.distance_threshold for own, found in members)
    if 2 * strangers >= len(members):
        return probabilities, UNFAMILIAR
    least = least_confidence([own for own, _ in members])
    _, confidence = task.decide(probabilities, mean_thresholds(members))
    return probabilities, "" if least is not None and confidence >= least else UNCERTAIN


def least_confidence(calibrations: Sequence[Calibration]) -> float | None:
    """Below it, a case is referred. None if every case is."""
    # A model that refers everything has no threshold to average with those of the others.
    thresholds = [own.confidence_threshold for own in calibrations if own.confidence_threshold <= 1]
    return fmean(thresholds) if thresholds else None


def prototypes_in_effect(nearest: Tensor, prototypes: int) -> tuple[float, bool]:
    """From each image's nearest prototype: how many are in effect used, and whether too few."""
    effective = torch.special.entr(nearest.bincount() / len(nearest)).sum().exp().item()
    available = min(prototypes, len(nearest))
    return effective, available > 1 and effective < max(1.5, COLLAPSED_SHARE * available)


def show_a_collapse(diagnoses: Sequence[Diagnosis]) -> bool:
    """Whether nearly all images of these cases fall to a few prototypes."""
    each = [found.assignments for found in diagnoses if found.assignments is not None]
    return bool(each) and prototypes_in_effect(torch.cat(each).argmax(dim=1), each[0].shape[1])[1]
