"""The small trainable layer between a backbone and a method."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from anomexpert.linear import WideLinear


class Neck(nn.Module):
    """Standardise, dropout, linear, ReLU: what every method gets after a frozen backbone.

    With a width of 0 it ends after the dropout. With `layers`, it standardises, and then has a
    linear layer, ReLU and dropout for each of these widths.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        in_width: int,
        width: int,
        dropout: float,
        layers: Sequence[int] | None = None,
        quick_dropout: bool = False,
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(in_width))
        self.register_buffer("std", torch.ones(in_width))
        self.width = layers[-1] if layers else width or in_width
        self.layers = nn.Sequential()
        drop = QuickDropout if quick_dropout else nn.Dropout
        if layers:
            for before, after in pairwise([in_width, *layers]):
                self.layers.extend([WideLinear(before, after), nn.ReLU(), drop(dropout)])
        else:
            self.layers.append(drop(dropout))
            if width:
                self.layers.extend([WideLinear(in_width, width), nn.ReLU()])

    @property
    def is_standardised(self) -> bool:
        return bool(self.mean.any())

    def standardise_like(self, features: Tensor) -> None:
        std = features.std(dim=0, correction=0)
        self.mean.copy_(features.mean(dim=0))
        # A channel that is constant in training would blow up any later value.
        self.std.copy_(torch.where(std > 1e-6, std, 1.0))

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.layers((features - self.mean) / self.std)
        return output


class QuickDropout(nn.Dropout):
    """Decides four values with one random number, which is six times as fast on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        count = input.numel()
        numbers = torch.empty(math.ceil(count / 4), dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[:count].view(input.shape)
        is_kept = draws >= int(self.p * 2**16) - 2**15
        return input * is_kept.to(input.dtype).div_(1 - self.p)
