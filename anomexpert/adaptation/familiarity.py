"""How a site's images differ from those that a model knows, and learning them as familiar.

A bag is one case's (images, width) backbone features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low

import torch
from torch import Tensor

from anomexpert.inference.uncertainty import UNFAMILIAR_DEVIATIONS, Calibration, centre_and_spread

OTHER_ORGAN = 1.45
"""A typical case lies this many times as far out as the model's limit for familiar ones."""
SHRINKAGE = 3.0
"""Far more than for training images, since a site gives few for a covariance."""


@dataclass(frozen=True)
class SiteDifference:
    remoteness: float
    """The median case's distance from the training images, where the model's limit is 1."""
    common_shift: float
    """The share of the images' squared distance that is one shift of them all."""

    @classmethod
    def of(cls, known: Calibration, bags: Sequence[Tensor]) -> "SiteDifference":
        whitened = known.whitened(torch.cat([*bags]))
        shift = whitened.mean(dim=0).square().sum() / whitened.square().sum(dim=1).mean()
        return cls(remoteness(known, bags).median().item(), shift.nan_to_num().item())

    @property
    def suggests_another_organ(self) -> bool:
        return self.remoteness > OTHER_ORGAN


def remoteness(known: Calibration, bags: Sequence[Tensor]) -> Tensor:
    return (known.distances(bags) - known.distance_threshold).exp()


def are_strays(known: Calibration, bags: Sequence[Tensor]) -> list[bool]:
    """Whether each case is as remote as another organ, and far more so than the site's others."""
    each = remoteness(known, bags).log()
    deviation = 1.4826 * (each - each.median()).abs().median()
    is_outlier = each > each.median() + UNFAMILIAR_DEVIATIONS * deviation
    return list(map(bool, is_outlier & (each.exp() > OTHER_ORGAN)))


def centred_on(known: Calibration, bags: Sequence[Tensor]) -> Calibration:
    """With the mean and the covariance of these images alone.

    Under the first site's covariance, this site's own variety would look so remote that its limit
    would let other organs in.
    """
    images = torch.cat([*bags])[:, : len(known.centre)]
    centre, spread = centre_and_spread(images)
    _, lengths, axes = torch.linalg.svd((images - centre) / spread, full_matrices=False)
    # Along every axis that the images do not span, the variance is the shrinkage alone.
    scales, elsewhere = (lengths**2 / len(images) + SHRINKAGE).rsqrt(), SHRINKAGE**-0.5
    whitening = elsewhere * torch.eye(len(centre)) + axes.T * (scales - elsewhere) @ axes
    whitening, sizes = (whitening / spread[:, None]).contiguous(), [len(bag) for bag in bags]
    exam_sizes = [min(sizes), median_low(sizes)]
    # No image is held out here, so the limit for a case serves for single images too.
    return replace(
        known, centre=centre, whitening=whitening, exam_sizes=exam_sizes, farthest_image=0.0
    )
