"""The method for `data.target.kind novelty`."""

from typing import Any

import torch
from torch import nn

from anomexpert.bags import Bags, Diagnosis
from anomexpert.encoders.memory import gaps_at_nearest_images
from anomexpert.module import CaseClassifier
from anomexpert.tasks.target import ABNORMAL


class NoveltyDetector(CaseClassifier):
    """A case is as novel as its most novel patch, or as its gap to a usual plane if that is more.

    That number is its odds of being abnormal. An image's evidence is its own novelty, or the gap if
    it is the nearest image. All learning is done when the encoder's memory is full.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder.give_novelty()
        # A Trainer needs something to optimise. This has no gradient, and no effect.
        self.idle = nn.Parameter(torch.zeros(()))

    def aggregate(self, bags: Bags) -> Diagnosis:
        peaks = bags.fill(bags.features[..., 0], 0)
        gaps = gaps_at_nearest_images(bags.fill(bags.features[..., 1:], torch.inf))
        novelty = peaks.amax(dim=1, keepdim=True).maximum(gaps.sum(dim=1, keepdim=True))
        log_odds = novelty.clamp(min=1e-6).log() + 0 * self.idle
        is_abnormal = log_odds.new_tensor([name == ABNORMAL for name in self.class_names])
        return Diagnosis.class_blind(log_odds * is_abnormal, peaks.maximum(gaps))
