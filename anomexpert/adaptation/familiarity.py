"""How a site's images differ from those that a model knows, and learning them as familiar.

A bag is one case's (images, width) backbone features. A site's bags can take gigabytes, so they
are read once, a few at a time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import starmap
from statistics import median_low

import torch
from torch import Tensor

from anomexpert.inference.uncertainty import (
    UNFAMILIAR_DEVIATIONS,
    Calibration,
    distances_of,
    joined_bags,
    safe_spread,
    whitening_from,
)
from anomexpert.linear import product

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

    @property
    def suggests_another_organ(self) -> bool:
        return self.remoteness > OTHER_ORGAN


def compared_with(known: Calibration, bags: Iterable[Tensor]) -> tuple[SiteDifference, Tensor]:
    """The site's difference, and the remoteness of each of its cases."""
    distances, total, squares, count = [], torch.zeros_like(known.centre), 0.0, 0
    for images, sizes in joined_bags(bags, len(known.centre)):
        whitened = known.whitened(images)
        distances += [of_case.mean().item() for of_case in distances_of(whitened).split(sizes)]
        total += whitened.sum(dim=0)
        squares += whitened.square().sum().item()
        count += len(images)
    remoteness = (torch.tensor(distances) - known.distance_threshold).exp()
    shift = total.square().sum() / (count * squares)
    return SiteDifference(remoteness.median().item(), shift.nan_to_num().item()), remoteness


def are_strays(remoteness: Tensor) -> list[bool]:
    """Whether each case is as remote as another organ, and far more so than the site's others."""
    each = remoteness.log()
    deviation = 1.4826 * (each - each.median()).abs().median()
    is_outlier = each > each.median() + UNFAMILIAR_DEVIATIONS * deviation
    return list(map(bool, is_outlier & (remoteness > OTHER_ORGAN)))


@dataclass(frozen=True)
class Moments:
    """What `centred_on` needs of some cases' images."""

    sizes: list[int]
    """Each case's number of images."""
    centre: Tensor
    scatter: Tensor
    """Σ_i (x_i − centre)(x_i − centre)ᵀ."""

    @classmethod
    def of(cls, bags: Iterable[Tensor], width: int) -> "Moments":
        def of_part(images: Tensor, sizes: list[int]) -> Moments:
            centre = images.mean(dim=0)
            centred = images - centre
            return cls(sizes, centre, product(centred.T, centred))

        return reduce(cls.merged, starmap(of_part, joined_bags(bags, width)))

    def merged(self, other: "Moments") -> "Moments":
        """Of the images of both. Each part has its own centre, so that rounding cancels nothing."""
        own, others, gap = sum(self.sizes), sum(other.sizes), other.centre - self.centre
        share = others / (own + others)
        scatter = (self.scatter + other.scatter).addr_(gap, gap, alpha=own * share)
        return Moments(self.sizes + other.sizes, self.centre + share * gap, scatter)


def centred_on(known: Calibration, parts: Sequence[Moments]) -> Calibration:
    """With the mean and the covariance of these images alone.

    Under the first site's covariance, this site's own variety would look so remote that its limit
    would let other organs in.
    """
    site = reduce(Moments.merged, parts)
    covariance = site.scatter / sum(site.sizes)
    spread = safe_spread(covariance.diagonal().sqrt())
    whitening = whitening_from(covariance / spread.outer(spread), spread, SHRINKAGE).contiguous()
    exam_sizes = [min(site.sizes), median_low(site.sizes)]
    # No image is held out here, so the limit for a case serves for single images too.
    return replace(
        known, centre=site.centre, whitening=whitening, exam_sizes=exam_sizes, farthest_image=0.0
    )
