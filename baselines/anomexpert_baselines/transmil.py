"""TransMIL (Shao et al., NeurIPS 2021)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from anomexpert import Bags, CaseClassifier, Diagnosis
from anomexpert_baselines.blocks.nystrom import NystromAttention
from anomexpert_baselines.blocks.square import Square, fold, take

WIDTH = 512


class PyramidPositionEncoding(nn.Module):
    """PPEG: G + conv₇(G) + conv₅(G) + conv₃(G), depthwise, on each bag's own s × s grid."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, k, groups=WIDTH) for k in (7, 5, 3))

    def forward(self, tokens: Tensor, square: Square) -> Tensor:
        # A small grid sits in the corner of the largest; the zeros around it are its own padding.
        side = int(square.sides.max())
        cases = square.mask.nonzero()[:, 0]
        cells = (cases, square.rows[square.mask], square.columns[square.mask])
        real = tokens[square.mask]
        grid = tokens.new_zeros(len(tokens), side, side, WIDTH).index_put(cells, real)
        # The three convolutions are linear, so they add up to one.
        weights = [conv.get_parameter("weight") for conv in self.convs]
        kernel = torch.stack([functional.pad(w, [(7 - w.shape[-1]) // 2] * 4) for w in weights])
        bias = torch.stack([conv.get_parameter("bias") for conv in self.convs])
        encoded = functional.conv2d(
            grid.permute(0, 3, 1, 2), kernel.sum(dim=0), bias.sum(dim=0), padding=3, groups=WIDTH
        )
        return Bags(tokens, square.mask).pad(real + encoded.permute(0, 2, 3, 1)[cells])


class TransMIL(CaseClassifier):
    """A class token and the images on a grid: Nyström attention, PPEG, Nyström attention."""

    order_invariant = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.embed = nn.Sequential(nn.Linear(self.encoder.width, WIDTH), nn.ReLU())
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
        tokens = tokens + normed.pad(self.first_attention.out(heads[mask]))
        tokens = torch.cat([tokens[:, :1], self.positions(tokens[:, 1:], square)], dim=1)
        heads, attention = self.second_attention(Bags(self.second_norm(tokens), mask))
        logits = self.classifier(tokens[:, 0] + self.second_attention.out(heads[:, 0]))

        scores = fold(attention[:, 1:].clamp(min=0) * square.mask, square.images, bags)
        scores = torch.where(scores.sum(dim=1, keepdim=True) > 0, scores, bags.mask.float())
        return Diagnosis.class_blind(logits, scores / scores.sum(dim=1, keepdim=True))
