"""Mamba2MIL (Zhang et al., arXiv 2408.15032)."""

from typing import Any, Literal

import torch
from torch import nn

from anomexpert import Bags, CaseClassifier, Diagnosis
from anomexpert.linear import WideLinear
from anomexpert_baselines.attention import tanh_scorer
from anomexpert_baselines.blocks.mamba2 import Mamba2Block
from anomexpert_baselines.blocks.square import Square, fold, take

WIDTH = 512
BRANCHES = 3
BLOCKS_PER_BRANCH = 2


class Mamba2MIL(CaseClassifier):
    """Mamba-2 over the images as they are, flipped and transposed, then attention pooling.

    The evidence is our addition: the attention of all of an image's tokens. The released code does
    not run as published, and leaves the activation and the dropout open. We take GELU and 0.

    Args:
        flip: The released code reverses the channels; its paper describes reversing the sequence.
        dropout: The dropout after the first layer.
    """

    search_space = CaseClassifier.search_space | {"dropout": [0.0, 0.1, 0.25]}

    order_invariant = False

    def __init__(
        self, flip: Literal["channel", "sequence"] = "channel", dropout: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.flip = flip
        self.embed = nn.Sequential(
            WideLinear(self.encoder.width, WIDTH), nn.GELU(), nn.Dropout(dropout)
        )
        self.blocks = nn.ModuleList(Mamba2Block(WIDTH) for _ in range(BRANCHES * BLOCKS_PER_BRANCH))
        for part in self.blocks.modules():
            if isinstance(part, WideLinear):
                part.trains_in_bfloat16 = self.encoder.uses_bfloat16
        self.norm = nn.LayerNorm(WIDTH)
        self.scorer = tanh_scorer(WIDTH, 128)
        self.classifier = nn.Linear(WIDTH, self.num_classes)
        for layer in (*self.embed, *self.scorer, self.classifier):
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def aggregate(self, bags: Bags) -> Diagnosis:
        square = Square.of(bags)
        embedded = bags.pad(self.embed(bags.flat()))
        sides, rows, columns = square.sides, square.rows, square.columns
        if self.flip == "channel":
            flipped = (embedded.flip(2), square.images)
        else:
            flipped = (embedded, square.in_order(sides**2 - 1 - (rows * sides + columns)))
        transposed = (embedded, square.in_order(columns * sides + rows))
        branches = [(embedded, square.images), flipped, transposed]

        outputs = []
        for number, (features, images) in enumerate(branches):
            sequence = Bags(take(features, images), square.mask)
            tokens = sequence.flat()
            for block in self.blocks[number * BLOCKS_PER_BRANCH :][:BLOCKS_PER_BRANCH]:
                tokens = tokens + block(tokens, sequence)
            outputs.append(sequence.pad(self.norm(tokens)))

        joined = Bags(torch.cat(outputs, dim=1), square.mask.repeat(1, BRANCHES))
        attention = joined.softmax(joined.pad(self.scorer(joined.flat())[:, 0]))
        evidence = fold(attention, torch.cat([images for _, images in branches], dim=1), bags)
        return Diagnosis.class_blind(self.classifier(joined.pool(attention)), evidence)
