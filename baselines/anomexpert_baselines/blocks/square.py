"""Bags repeated up to a square number of tokens, for the methods that lay them out on a grid."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from anomexpert import Bags


@dataclass(frozen=True)
class Square:
    """A bag of n images has s² tokens, s = ⌈√n⌉, and token t is image t mod n.

    All tensors but `sides` (cases, 1) are (cases, tokens), padded on the right.
    """

    sides: Tensor
    images: Tensor
    mask: Tensor
    rows: Tensor
    columns: Tensor

    @classmethod
    def of(cls, bags: Bags) -> "Square":
        sizes = bags.sizes
        lengths = [math.isqrt(size - 1) + 1 for size in sizes.tolist()]
        sides = sizes.new_tensor(lengths)[:, None]
        tokens = torch.arange(max(lengths) ** 2, device=sizes.device)
        mask = tokens < sides**2
        return cls(sides, tokens % sizes[:, None], mask, tokens // sides, tokens % sides)

    def in_order(self, order: Tensor) -> Tensor:
        """The images of the tokens `order`, which may point anywhere in the padding."""
        return self.images.gather(1, order * self.mask)


def take(features: Tensor, images: Tensor) -> Tensor:
    """(cases, images, width) → (cases, tokens, width)."""
    return features[torch.arange(len(features), device=images.device)[:, None], images]


def fold(scores: Tensor, images: Tensor, bags: Bags) -> Tensor:
    """Add up the (cases, tokens) scores of all copies of an image: (cases, images)."""
    return scores.new_zeros(bags.mask.shape).scatter_add(1, images, scores)
