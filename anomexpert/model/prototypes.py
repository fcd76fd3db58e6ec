"""Which plane is each image? Prototypes learned without plane labels."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from anomexpert.ranks import log_softmax_over_ranks, mean_over_ranks

ASSIGNMENT_TEMPERATURE = 0.05
FIRST_LOSS_TEMPERATURE = 0.07
SINKHORN_ROUNDS = 3


class PlanePrototypes(nn.Module):
    """Assigns images to prototypes.

        S_ik = cos(f_i, p_k)
        Q = Sinkhorn(exp(S / 0.05)), without gradient
        L_proto = mean_i −Σ_k Q_ik · log softmax_k(S_ik / τ), with 1/τ = exp(s) learned
        A = Q in training, and softmax_k(S_ik / 0.05) in evaluation

    Sinkhorn couples the images of a batch, so evaluation does without it.
    """

    def __init__(self, count: int, width: int, balanced: bool) -> None:
        super().__init__()
        self.vectors = nn.Parameter(0.02 * torch.randn(count, width))
        self.log_scale = nn.Parameter(torch.tensor(-math.log(FIRST_LOSS_TEMPERATURE)))
        self.balanced = balanced

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """(images, width) → A (images, prototypes), and L_proto."""
        similarity = normalize(embeddings, dim=1) @ normalize(self.vectors, dim=1).T
        sharpened = similarity.detach() / ASSIGNMENT_TEMPERATURE
        if self.training and self.balanced:
            assignments = sinkhorn(sharpened, SINKHORN_ROUNDS)
        else:
            assignments = sharpened.softmax(dim=1)
        log_predicted = (similarity * self.log_scale.exp()).log_softmax(dim=1)
        losses = -(assignments * log_predicted).sum(dim=1)
        return assignments, mean_over_ranks(losses) if self.training else losses.mean()


def sinkhorn(log_scores: Tensor, rounds: int) -> Tensor:
    """Scale exp(log_scores), (images, prototypes), towards equal use of the prototypes.

    Each round makes the prototypes' totals equal, and then each image's total 1. The log domain
    keeps a small temperature from overflowing. Under DDP, the totals are those of the whole batch.
    """
    for _ in range(rounds):
        log_scores = log_softmax_over_ranks(log_scores).log_softmax(dim=1)
    return log_scores.exp()
