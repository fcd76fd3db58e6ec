"""Balanced assignment of images to prototypes."""

from torch import Tensor

from anomexpert.ranks import log_softmax_over_ranks


def sinkhorn(log_scores: Tensor, rounds: int) -> Tensor:
    """Scale exp(log_scores), (images, prototypes), towards equal use of the prototypes.

    Each round makes the prototypes' totals equal, and then each image's total 1. The log domain
    keeps a small temperature from overflowing. Under DDP, the totals are those of the whole batch.
    """
    for _ in range(rounds):
        log_scores = log_softmax_over_ranks(log_scores).log_softmax(dim=1)
    return log_scores.exp()
