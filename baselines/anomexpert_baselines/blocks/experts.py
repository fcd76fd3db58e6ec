"""AAcls-MIL's mixture of attention experts (MoAE)."""

import torch
from torch import Tensor, nn

from anomexpert import Bags

SHARED_HEADS, ROUTED_HEADS = 2, 6
HEADS = SHARED_HEADS + ROUTED_HEADS


class AttentionExperts(nn.Module):
    """Self-attention whose heads are scaled by three routers.

    Only the first token's output is computed: it is the class token, and no layer follows that
    would read the others.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.group_router = nn.Linear(width, 2, bias=False)
        self.shared_router = nn.Linear(width, SHARED_HEADS, bias=False)
        self.routed_router = nn.Linear(width, ROUTED_HEADS, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Bags) -> Tensor:
        """(cases, tokens, width) → (cases, width)."""
        first = tokens.features[:, 0]
        width = first.shape[1]
        query = (first @ self.qkv.weight[:width].T).unflatten(1, (HEADS, -1))
        keys_and_values = tokens.pad(tokens.flat() @ self.qkv.weight[width:].T)
        keys, values = keys_and_values.unflatten(2, (2, HEADS, -1)).unbind(dim=2)
        attention = tokens.softmax((query[:, None] * keys).sum(dim=3) * (width / HEADS) ** -0.5)
        heads = (attention[..., None] * values).sum(dim=1)

        groups = 2 * self.group_router(first).softmax(dim=1)
        shared = groups[:, :1] * SHARED_HEADS * self.shared_router(first).softmax(dim=1)
        routed = groups[:, 1:] * ROUTED_HEADS * self.routed_router(first).softmax(dim=1)
        output: Tensor = self.out((heads * torch.cat([shared, routed], 1)[..., None]).flatten(1))
        return output
