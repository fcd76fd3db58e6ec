"""A sample of the training cases that is small enough to hold in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from anomexpert.tasks import Task
from anomexpert.training.localising import PatchCases
from anomexpert.training.ridge import Ridge, ridge

MOST_CASES, MOST_IMAGES = 1000, 6000
FOLDS, FEWEST_GROUPS = 12, 20
Item = TypeVar("Item")


class Outline(NamedTuple):
    """A training image whose mask teaches. Its case need not be in the sample."""

    patches: Tensor
    inside: Tensor
    """(side, side): the share of each pixel that lies in the mask."""
    group_name: str


@dataclass(frozen=True)
class TrainingSample:
    """Each sequence has one entry for each case."""

    bags: Sequence[Tensor]
    """The backbone features, (images, backbone width), on the CPU."""
    targets: Tensor
    task: Task
    group_names: Sequence[str]
    """Cases of one group may share a patient or an image, so they stay in one fold."""
    patches: PatchCases | None
    """None if the encoder keeps no patches."""
    seed: int
    outlines: Callable[[int], list[Outline]] = field(default=lambda _side: [])
    """Reads them, with this many pixels along a side."""

    @cached_property
    def groups(self) -> Tensor:
        return torch.from_numpy(np.unique(self.group_names, return_inverse=True)[1])

    @property
    def can_be_cross_validated(self) -> bool:
        return int(self.groups.max()) + 1 >= FEWEST_GROUPS

    @cached_property
    def folds(self) -> Tensor:
        random = torch.Generator().manual_seed(self.seed)
        return torch.randperm(int(self.groups.max()) + 1, generator=random)[self.groups] % FOLDS

    def regression_on(self, inputs: Tensor) -> Ridge:
        """Of the labels, on (cases, columns)."""
        return ridge(inputs, self.task.regressands(self.targets), self.folds)

    @cached_property
    def regression_on_means(self) -> Ridge:
        return self.regression_on(torch.stack([bag.mean(dim=0) for bag in self.bags]))


def first_that_fit(cases: Sequence[Item], sizes: Sequence[int]) -> list[Item]:
    """The leading cases, up to the limits of a sample. The first is kept whatever its size."""
    count = sum(images <= MOST_IMAGES for images in accumulate(sizes))
    return list(cases[: min(MOST_CASES, max(1, count))])
