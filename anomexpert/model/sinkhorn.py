"""Balanced assignment of images to prototypes."""

from torch import Tensor


def sinkhorn(log_scores: Tensor, rounds: int) -> Tensor:
    """Scale exp(log_scores), (images, prototypes), towards equal use of the prototypes.

    Each round makes the prototypes' totals equal, and then each image's total 1. The log domain
    keeps a small temperature from overflowing.
    """
    for _ in range(rounds):
        log_scores = log_scores.log_softmax(dim=0).log_softmax(dim=1)
    return log_scores.exp()
