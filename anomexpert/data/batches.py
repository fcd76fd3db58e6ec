"""Cases as batches. Every random choice follows from (seed, epoch, case), for exact resumes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import BatchSampler, Dataset, Sampler

from anomexpert.bags import CaseBatch
from anomexpert.data.augment import Augmentation
from anomexpert.data.cases import Case
from anomexpert.data.images.cache import stack_pixels
from anomexpert.data.images.store import ArrayStore
from anomexpert.tasks import Task

MOST_HELD_BYTES = 2**28
IMAGES_IN_A_BATCH, FEWEST_BATCHES = 64, 20


@dataclass(frozen=True)
class Draw:
    """A case in one epoch of training."""

    seed: int
    epoch: int
    case: int


class EpochSampler(Sampler[Draw]):
    """Shuffles, and sends the epoch along, since worker processes never hear of `set_epoch`."""

    def __init__(self, cases: int, seed: int, epoch: int) -> None:
        self.cases, self.seed, self.epoch = cases, seed, epoch

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.cases

    def __iter__(self) -> Iterator[Draw]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.cases)
        return iter([Draw(self.seed, self.epoch, int(case)) for case in order])


class RankBatches(BatchSampler):
    """One rank's part of each batch, so that several ranks see the cases that a single one would.

    No case is repeated to even the parts out. A last batch with fewer cases than there are ranks
    joins the one before it.
    """

    def __init__(self, sampler: EpochSampler, batch_size: int, rank: int, ranks: int) -> None:
        super().__init__(sampler, batch_size, drop_last=False)  # type: ignore[arg-type]
        self.rank, self.ranks = rank, ranks
        self.starts = range(0, len(sampler) - ranks + 1, batch_size)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[list[int]]:
        draws = list(self.sampler)
        for start, end in pairwise([*self.starts, len(draws)]):
            yield draws[start + self.rank : end : self.ranks]


@dataclass(frozen=True)
class CaseBatches(Dataset[CaseBatch]):
    """Whole batches. An index gives all of a case's images in order; a `Draw` gives a sample."""

    cases: Sequence[Case]
    keys: Sequence[Sequence[str]]
    store: ArrayStore
    task: Task
    side: int
    max_images: int | None = None
    augmentation: Augmentation | None = None
    variables: torch.Tensor | None = None
    """(cases, clinical variables)."""

    def __len__(self) -> int:
        return len(self.cases)

    @cached_property
    def by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self.cases}

    @cached_property
    def _features(self) -> list[NDArray[Any]]:
        """Each case's features, if all are few enough to hold. A look-up costs more than a copy."""
        sample = self.store[self.keys[0][0]]
        if sample.ndim > 1 or sample.nbytes * sum(map(len, self.keys)) > MOST_HELD_BYTES:
            return []
        return [self.store.stacked(keys) for keys in self.keys]

    def __getitems__(self, requests: Sequence[int | Draw]) -> CaseBatch:
        indices, cases, sizes, images, arrays = [], [], [], [], []
        for request in requests:
            index = request.case if isinstance(request, Draw) else request
            case, keys = self.cases[index], self.keys[index]
            chosen = list(range(len(keys)))
            if isinstance(request, Draw):
                random = np.random.default_rng([request.seed, request.epoch, 1 + index])
                chosen = random.permutation(len(keys))[: self.max_images].tolist()
            if isinstance(request, Draw) and self._features:
                inputs = list(self._features[index][chosen])
            else:
                inputs = [self.store[keys[position]] for position in chosen]
            if isinstance(request, Draw) and self.augmentation:
                inputs = [self.augmentation.apply(pixels, self.side, random) for pixels in inputs]
            indices.append(index)
            cases.append(case)
            sizes.append(len(chosen))
            images += [case.images[position] for position in chosen]
            arrays += inputs
        return CaseBatch(
            torch.from_numpy(np.array(arrays)) if arrays[0].ndim == 1 else stack_pixels(arrays),
            tuple(sizes),
            self.task.targets([case.label for case in cases]),
            torch.tensor([image.relevance for image in images]),
            tuple(image.plane for image in images),
            tuple(case.id for case in cases),
            None if self.variables is None else self.variables[indices],
        )


def suited_batch_size(cases: Sequence[Case]) -> int:
    """From 8 to 32 cases. A step on a few images takes nearly as long as one on many."""
    filling = IMAGES_IN_A_BATCH * len(cases) // max(1, sum(len(case.images) for case in cases))
    return max(8, min(32, filling, len(cases) // FEWEST_BATCHES))


def already_batched(batch: CaseBatch) -> CaseBatch:
    return batch
