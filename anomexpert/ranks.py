"""Sums over the processes of a DDP run, each of which holds a part of the batch.

Call these in training only, where all ranks take the same steps. With one process they do nothing.
"""

import torch
from torch import Tensor, distributed


def _ranks() -> int:
    in_group = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if in_group else 1


def mean_over_ranks(losses: Tensor) -> Tensor:
    """The mean of (items,) losses, scaled so that DDP's average over ranks weighs items equally."""
    if _ranks() == 1:
        return losses.mean()
    items = losses.new_full((), len(losses))
    distributed.all_reduce(items)
    return losses.sum() * _ranks() / items


def log_softmax_over_ranks(scores: Tensor) -> Tensor:
    """`scores.log_softmax(dim=0)`, as if the rows of all ranks were stacked. It has no gradient."""
    if _ranks() == 1:
        return scores.log_softmax(dim=0)
    local = scores.logsumexp(dim=0)
    totals = [torch.empty_like(local) for _ in range(_ranks())]
    distributed.all_gather(totals, local)
    return scores - torch.stack(totals).logsumexp(dim=0)
