"""The method for `data.target.kind novelty`."""

from typing import Any

import torch
from torch import nn

from anomexpert.bags import Bags, Diagnosis
from anomexpert.module import CaseClassifier
from anomexpert.tasks.target import ABNORMAL


class NoveltyDetector(CaseClassifier):
    """A case is as novel as its most novel patch, and its odds of being abnormal are that number.

    An image's evidence is its own novelty. All learning is done when the encoder's memory is full.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder.give_novelty()
        # A Trainer needs something to optimise. This has no gradient, and no effect.
        self.idle = nn.Parameter(torch.zeros(()))

    def aggregate(self, bags: Bags) -> Diagnosis:
        of_images = bags.fill(bags.features[..., 0], 0)
        log_odds = of_images.amax(dim=1, keepdim=True).clamp(min=1e-6).log() + 0 * self.idle
        is_abnormal = log_odds.new_tensor([name == ABNORMAL for name in self.class_names])
        return Diagnosis.class_blind(log_odds * is_abnormal, of_images)
