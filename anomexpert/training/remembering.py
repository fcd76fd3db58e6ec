"""Fills the memory with what the patches of normal training cases have in common.

It reads a bounded sample, so neither its time nor its size grows with the cohort.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from anomexpert.encoders.memory import Memory, squared_distances
from anomexpert.linear import covariance, product
from anomexpert.tasks.novelty import FEWEST_PATIENTS
from anomexpert.training.localising import PatchCases, whitening_of

CENTRES, ITERATIONS, SHRINKAGE = 256, 3, 0.1
SAMPLED_IMAGES, SAMPLED_PATCHES = 1000, 16_000
FEWEST_PATCHES, LARGEST_SHARE_OF_A_PATIENT = 10, 0.5
"""Of a centre that is kept. With `FEWEST_PATIENTS`, they keep any one image out of an export."""


def fill_memory(
    memory: Memory, normal: PatchCases, patients: Sequence[str], random: torch.Generator
) -> None:
    """k-means of whitened patches. With too few patients to hide each, the memory stays empty."""
    memory.forget()
    if len(set(patients)) < FEWEST_PATIENTS:
        return
    patches, owners = _sample(normal, patients, random)
    mean, whitening = patches.mean(dim=0), whitening_of(covariance(patches), SHRINKAGE)
    points = product(patches - mean, whitening)
    count = max(1, min(CENTRES, len(points) // (2 * FEWEST_PATCHES)))
    centres = points[torch.randperm(len(points), generator=random)[:count]]
    for _ in range(ITERATIONS):
        _, groups = squared_distances(points, centres).argmin(dim=1).unique(return_inverse=True)
        sums = torch.zeros(int(groups.max()) + 1, points.shape[1]).index_add_(0, groups, points)
        centres = sums / groups.bincount()[:, None]
    shared = centres[_are_shared(groups, owners)]
    centres = shared if len(shared) else torch.zeros_like(centres[:1])  # The mean of all.
    unit = squared_distances(points, centres).amin(dim=1).sqrt().mean().clamp(min=1e-6)
    memory.load_state_dict({"mean": mean, "whitening": whitening / unit, "centres": centres / unit})


def _sample(
    cases: PatchCases, patients: Sequence[str], random: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Equally many patches of each of some images, and the number of each patch's patient."""
    images = cases.sample(SAMPLED_IMAGES, random)
    number_of = torch.from_numpy(np.unique(patients, return_inverse=True)[1])
    parts = []
    for image in images:
        patches = cases.read(*image)
        order = torch.randperm(len(patches), generator=random)
        parts.append(patches[order[: SAMPLED_PATCHES // len(images)]].float())
    owners = number_of[[case for case, _ in images]].repeat_interleave(len(parts[0]))
    return torch.cat(parts), owners


def _are_shared(groups: Tensor, owners: Tensor) -> Tensor:
    """Whether each group has many patches, of several patients, none of whom dominates it."""
    counts = torch.zeros(int(groups.max()) + 1, int(owners.max()) + 1)
    counts.index_put_((groups, owners), torch.ones(len(groups)), accumulate=True)
    sizes = counts.sum(dim=1)
    is_mixed = counts.amax(dim=1) <= LARGEST_SHARE_OF_A_PATIENT * sizes
    return is_mixed & (sizes >= FEWEST_PATCHES) & ((counts > 0).sum(dim=1) >= FEWEST_PATIENTS)
