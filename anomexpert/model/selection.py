"""Which planes matter for each disease?"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

SELECTION_TEMPERATURE = 0.07


class PlaneSelection(nn.Module):
    """Weighs a case's planes for each class.

    u_ck = cos(q_c, v_k) + B_ck
    α_c = softmax(u_c / 0.07) over the `top_k` present planes with the highest u_c
    """

    def __init__(
        self, classes: int, prototypes: int, width: int, top_k: int, learn_bias: bool
    ) -> None:
        super().__init__()
        self.queries = nn.Parameter(0.02 * torch.randn(classes, width))
        self.bias = nn.Parameter(torch.zeros(classes, prototypes)) if learn_bias else None
        self.top_k = min(top_k, prototypes)

    def forward(self, planes: Tensor, present: Tensor) -> Tensor:
        """v (cases, prototypes, width) and its mask → α (cases, classes, prototypes)."""
        relevance = normalize(self.queries, dim=1) @ normalize(planes, dim=2).mT
        if self.bias is not None:
            relevance = relevance + self.bias
        relevance = relevance.masked_fill(~present[:, None], -torch.inf)
        best, chosen = relevance.topk(self.top_k, dim=2)
        weights = (best / SELECTION_TEMPERATURE).softmax(dim=2)
        return torch.zeros_like(relevance).scatter(2, chosen, weights)
