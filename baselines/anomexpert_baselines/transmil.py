"""TransMIL (Shao et al., NeurIPS 2021)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from anomexpert import Bags, CaseClassifier, Diagnosis
from anomexpert.linear import WideLinear
from anomexpert_baselines.blocks.nystrom import NystromAttention
from anomexpert_baselines.blocks.square import Square, fold, take

WIDTH = 512
LARGEST_SIDE_AS_MATRIX = 6


class PyramidPositionEncoding(nn.Module):
    """PPEG: G + conv₇(G) + conv₅(G) + conv₃(G), depthwise, on each bag's s × s grid."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, k, groups=WIDTH) for k in (7, 5, 3))

    def forward(self, tokens: Tensor, square: Square) -> Tensor:
        # A small grid sits in the corner of the largest. The zeros around it act as its padding.
        side = int(square.sides.max())
        layout, cases = Bags(tokens, square.mask), torch.arange(len(tokens), device=tokens.device)
        cells = layout.real((cases[:, None] * side + square.rows) * side + square.columns)
        real = layout.flat()
        grid = tokens.new_zeros(len(tokens) * side**2, WIDTH).index_put((cells,), real)
        # The three convolutions are linear, so they add up to one.
        weights = [conv.get_parameter("weight") for conv in self.convs]
        kernel = torch.stack([functional.pad(w, [(7 - w.shape[-1]) // 2] * 4) for w in weights])
        bias = torch.stack([conv.get_parameter("bias") for conv in self.convs])
        encoded = _depthwise(grid.view(-1, side, side, WIDTH), kernel.sum(dim=0))
        return layout.pad(real + encoded.index_select(0, cells) + bias.sum(dim=0))


def _depthwise(grid: Tensor, kernel: Tensor) -> Tensor:
    """A 7 × 7 convolution with zero padding: (cases, side, side, width) → (cells, width)."""
    side = grid.shape[1]
    if side > LARGEST_SIDE_AS_MATRIX:
        encoded = functional.conv2d(grid.permute(0, 3, 1, 2), kernel, padding=3, groups=WIDTH)
        return encoded.permute(0, 2, 3, 1).flatten(0, 2)
    # On a small grid, a CPU is far quicker with one (cells, cells) matrix for each channel.
    places, taps = (torch.arange(count, device=grid.device) for count in (side, 7))
    links = (places[:, None] - places + 3 == taps[:, None, None]).float()
    matrices = (kernel.flatten(1) @ torch.kron(links, links).flatten(1)).view(WIDTH, side**2, -1)
    by_channel = grid.flatten(1, 2).permute(2, 0, 1).contiguous()
    # The gradient of `select` is dense. A transposed one would be multiplied channel by channel.
    return (by_channel @ matrices).view(1, WIDTH, -1)[0].T.contiguous()


class TransMIL(CaseClassifier):
    """A class token and the images on a grid: Nyström attention, PPEG, Nyström attention.

    The evidence is our addition, and a heuristic: the class token's attention in the second layer.
    The pseudo-inverse is scaled for each bag, and not for the batch. The last rows of the padded
    sequence are kept, as in nystrom-attention 0.0.14. The version that TransMIL pins keeps the
    first rows, which for a small bag are all padding.
    """

    order_invariant = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.embed = nn.Sequential(WideLinear(self.encoder.width, WIDTH), nn.ReLU())
        self.class_token = nn.Parameter(torch.randn(WIDTH))
        self.first_norm, self.first_attention = nn.LayerNorm(WIDTH), NystromAttention(WIDTH)
        self.positions = PyramidPositionEncoding()
        self.second_norm, self.second_attention = nn.LayerNorm(WIDTH), NystromAttention(WIDTH)
        self.classifier = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, self.num_classes))

    def aggregate(self, bags: Bags) -> Diagnosis:
        square = Square.of(bags)
        images = take(bags.pad(self.embed(bags.flat())), square.images)
        tokens = torch.cat([self.class_token.expand(len(images), 1, WIDTH), images], dim=1)
        mask = functional.pad(square.mask, (1, 0), value=True)

        normed = Bags(self.first_norm(tokens), mask)
        heads, _ = self.first_attention(normed)
        tokens = tokens + normed.pad(self.first_attention.out(normed.real(heads)))
        tokens = torch.cat([tokens[:, :1], self.positions(tokens[:, 1:], square)], dim=1)
        heads, attention = self.second_attention(Bags(self.second_norm(tokens), mask))
        logits = self.classifier(tokens[:, 0] + self.second_attention.out(heads[:, 0]))

        scores = fold(attention[:, 1:].clamp(min=0) * square.mask, square.images, bags)
        scores = torch.where(scores.sum(dim=1, keepdim=True) > 0, scores, bags.mask.float())
        return Diagnosis.class_blind(logits, scores / scores.sum(dim=1, keepdim=True))
