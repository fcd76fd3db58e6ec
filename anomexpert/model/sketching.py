"""Fits the encoder's sketch to the training exams, and pairs their images. No label is read."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from anomexpert.encoders.sketch import Sketch
from anomexpert.linear import covariance, product
from anomexpert.model.pairs import partners_of
from anomexpert.training.localising import PatchCases
from anomexpert.training.plane_finding import leading_axes

CHANNELS, FINE_SIDE, COARSE_SIDE = 64, 16, 4
IMAGES_FOR_AXES = 100
CHANGE_DIRECTIONS, ROUNDS = 12, 3
FEWEST_CASES, LEAST_SHARE = 20, 0.25
"""Of the cases, which must have more than one image for comparing to be tried."""


def can_be_paired(cases: PatchCases) -> bool:
    several = [size > 1 for size in cases.sizes]
    return sum(several) >= FEWEST_CASES and mean(several) >= LEAST_SHARE


def fitted_sketch(cases: PatchCases, random: torch.Generator) -> tuple[Sketch, list[Tensor]]:
    """The sketch, and what it gives for each case's images: (images, its width).

    Pairs start as nearest images. The directions in which they differ most are then left out of
    the distance, which makes the next pairs more often those of one view.
    """
    sample = cases.stacked(cases.sample(IMAGES_FOR_AXES, random))
    side, sample = math.isqrt(sample.shape[1]), sample.flatten(0, 1)
    centre = sample.mean(dim=0)
    variances, axes = torch.linalg.eigh(covariance(sample))
    # Halfway to whitening: the strongest channels lead the distances, and do not drown the rest.
    axes = (axes / variances.clamp(min=1e-3 * variances.mean() + 1e-12) ** 0.25)[:, -CHANNELS:]
    coarse, fine, offset = _pooling(side, COARSE_SIDE), _pooling(side, FINE_SIDE), centre @ axes
    # One image at a time, since the patches of a long clip would fill the memory.
    channels = [
        torch.stack([product(cases.read(case, image).float(), axes) for image in range(size)])
        - offset
        for case, size in enumerate(cases.sizes)
    ]
    layouts = [(coarse @ bag).flatten(1) for bag in channels]
    flat, changes = torch.cat(layouts), torch.zeros(layouts[0].shape[1], 0)
    for _ in range(ROUNDS):
        partners = partners_in((flat - flat @ changes @ changes.T).split(list(cases.sizes)))
        gaps = [bag - bag[pairs] for bag, pairs in zip(layouts, partners, strict=True)]
        changes = leading_axes(torch.cat(gaps), min(CHANGE_DIRECTIONS, len(changes) // 4 + 1))
    sketch = Sketch()
    sketch.load_state_dict(
        {"mean": centre, "axes": axes, "coarse": coarse, "changes": changes, "fine": fine}
    )
    for case, bag in enumerate(channels):
        channels[case] = sketch.of_channels(bag)  # In place, since each list is large.
    return sketch, channels


def partners_in(bags: Sequence[Tensor]) -> list[Tensor]:
    """`partners_of` for each case's (images, width). Cases of one size are paired in one go."""
    of_size, found = defaultdict(list), dict[int, Tensor]()
    for case, bag in enumerate(bags):
        of_size[len(bag)].append(case)
    for size, cases in of_size.items():
        views = torch.stack([bags[case] for case in cases])
        found |= zip(cases, partners_of(views, torch.ones(len(cases), size).bool()), strict=True)
    return [found[case] for case in range(len(bags))]


def _pooling(side: int, most: int) -> Tensor:
    """(cells, patches): the weights that average a square map down to at most this side."""
    each_patch = torch.eye(side * side).view(-1, side, side)
    return adaptive_avg_pool2d(each_patch, min(side, most)).flatten(1).T.contiguous()
