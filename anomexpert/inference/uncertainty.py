"""How sure a model may be of a case, and whether it knows such images at all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median_low

import torch
from torch import Tensor

from anomexpert.bags import Diagnosis
from anomexpert.linear import product
from anomexpert.tasks import Task
from anomexpert.tasks.task import Thresholds

UNCERTAIN, UNFAMILIAR, UNCALIBRATED = "uncertain", "unfamiliar", "uncalibrated"
LEAST_CONFIDENCE = 0.5
SHRINKAGE = 0.1
UNFAMILIAR_DEVIATIONS = 3
CASES_AT_ONCE = 64
COLLAPSED_SHARE = 0.1
COLLAPSED = (
    "Collapsed prototypes: the model puts nearly all images into a few groups, so the planes that "
    "it names and selects mean little."
)


@dataclass(frozen=True)
class Calibration:
    """Stored with a model. `centre` and `whitening` describe its training images' features."""

    temperature: float | list[float]
    """A multi-label model has one for each diagnosis."""
    confidence_threshold: float
    """A case is referred if its answer is less probable than this."""
    distance_threshold: float
    centre: Tensor
    whitening: Tensor
    thresholds: Thresholds = None
    """On the calibrated probabilities."""
    exam_sizes: list[int] | None = None
    """The fewest and the median images of the validation cases, if they are known."""
    prototypes_collapsed: bool = False
    intercepts: list[float] | None = None
    """Added to logits / temperature, so that each class is as probable as it was common."""
    farthest_image: float | None = None
    """The greatest distance of a validation image. Without it, no image is left out of an exam."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "whitening", self.whitening.float())  # It may be stored compactly.

    def compact_whitening(self) -> Tensor:
        """In half the bytes if that loses nothing, since it is most of a checkpoint."""
        rounded = self.whitening.bfloat16()
        return rounded if rounded.float().equal(self.whitening) else self.whitening

    @classmethod
    def neutral(cls) -> "Calibration":
        """It changes no probability, and finds all images familiar."""
        return cls(1.0, LEAST_CONFIDENCE, 0.0, torch.zeros(0), torch.zeros(0, 0))

    @classmethod
    def of_images(cls, training: Tensor, validation: Sequence[Diagnosis]) -> "Calibration":
        """Describe the (images, width) backbone features of the training images."""
        centre, spread = centre_and_spread(training)
        standard = (training - centre).div_(spread)
        moments = product(standard.T, standard) / len(standard)
        # Rounded, it can be stored at half the size. The limits are fitted after the rounding.
        whitening = whitening_from(moments, spread, SHRINKAGE).bfloat16().float()

        sizes = [len(diagnosis.evidence) for diagnosis in validation]
        known = replace(cls.neutral(), centre=centre, whitening=whitening.contiguous())
        bags = [diagnosis.features for diagnosis in validation if diagnosis.features is not None]
        return replace(
            known,
            farthest_image=known.farthest_of(bags),
            exam_sizes=[min(sizes), median_low(sizes)],
            prototypes_collapsed=show_a_collapse(validation),
        )

    def fitted(self, task: Task, logits: Tensor, targets: Tensor) -> "Calibration":
        """With the temperature, the intercepts and the thresholds that suit these cases."""
        temperature, intercepts = task.fit_calibration(logits, targets)
        fitted = replace(self, temperature=temperature, intercepts=intercepts)
        thresholds = task.fit_thresholds(fitted.probabilities(task, logits), targets)
        if thresholds is None and task.has_classes:
            # Those of a case whose logits are equal. So the intercepts change no prediction: they
            # would undo the class weights, and a rare class would hardly ever be called.
            undecided = fitted.probabilities(task, torch.zeros_like(logits[0]))
            thresholds = undecided.clamp(min=1e-100).tolist()
        return replace(fitted, thresholds=thresholds, confidence_threshold=LEAST_CONFIDENCE)

    def logits(self, raw: Tensor) -> Tensor:
        return raw / raw.new_tensor(self.temperature) + raw.new_tensor(self.intercepts or 0)

    def probabilities(self, task: Task, logits: Tensor) -> Tensor:
        return task.probabilities(self.logits(logits))

    def whitened(self, features: Tensor) -> Tensor:
        # An ensemble's features begin with those of its first member, which these describe.
        return product(features[:, : len(self.centre)] - self.centre, self.whitening)

    def distance(self, features: Tensor) -> Tensor:
        """The mean, over a case's images, of log(1 + Mahalanobis distance from training)."""
        return self.image_distances(features).mean()

    def image_distances(self, features: Tensor) -> Tensor:
        return distances_of(self.whitened(features))

    def distances(self, bags: Iterable[Tensor]) -> Tensor:
        """(cases,), from each case's (images, width) backbone features."""
        parts = joined_bags(bags, len(self.centre))
        each = (self.image_distances(images).split(sizes) for images, sizes in parts)
        return torch.stack([of_case.mean() for of_part in each for of_case in of_part])

    def farthest_of(self, bags: Iterable[Tensor]) -> float:
        """The distance of the farthest single image of these cases, or 0 if they have none."""
        images = [image for bag in bags for image in bag.split(1)]
        return self.distances(images).max().item() if images else 0.0

    def is_unfamiliar(self, features: Tensor) -> Tensor:
        """From one case's (images, width) backbone features."""
        return self.distance(features) > self.distance_threshold


def distances_of(whitened: Tensor) -> Tensor:
    return whitened.square().sum(dim=1).sqrt().log1p()


def joined_bags(bags: Iterable[Tensor], width: int) -> Iterator[tuple[Tensor, list[int]]]:
    """The first `width` columns of several cases at a time, with each case's number of images.

    A whitening is large, so each product with it serves many cases.
    """
    remaining = iter(bags)
    while part := [bag[:, :width] for bag in islice(remaining, CASES_AT_ONCE)]:
        yield torch.cat(part), list(map(len, part))


def centre_and_spread(features: Tensor) -> tuple[Tensor, Tensor]:
    """Of each channel of (images, width) features."""
    return features.mean(dim=0), safe_spread(features.std(dim=0, correction=0))


def safe_spread(deviations: Tensor) -> Tensor:
    """Some channels are all but dead, so none has no spread."""
    return deviations + 0.1 * deviations.mean() + 1e-6


def whitening_from(moments: Tensor, spread: Tensor, shrinkage: float) -> Tensor:
    """`moments` is the covariance of the features once they are divided by their `spread`."""
    identity = torch.eye(len(spread))
    root = torch.linalg.cholesky(moments + shrinkage * identity)
    whitening: Tensor = torch.linalg.solve_triangular(root, identity, upper=False).T
    return whitening / spread[:, None]


def prototypes_in_effect(nearest: Tensor, prototypes: int) -> tuple[float, bool]:
    """From each image's nearest prototype: how many are in effect used, and whether too few."""
    effective = torch.special.entr(nearest.bincount() / len(nearest)).sum().exp().item()
    available = min(prototypes, len(nearest))
    return effective, available > 1 and effective < max(1.5, COLLAPSED_SHARE * available)


def show_a_collapse(diagnoses: Sequence[Diagnosis]) -> bool:
    """Whether nearly all images of these cases fall to a few prototypes."""
    each = [found.assignments for found in diagnoses if found.assignments is not None]
    return bool(each) and prototypes_in_effect(torch.cat(each).argmax(dim=1), each[0].shape[1])[1]
