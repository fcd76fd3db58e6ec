"""MaxNetMIL (Wang, Yan, Tang, Bai and Liu, Pattern Recognition 2018)."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from anomexpert import Bags, CaseClassifier, Diagnosis


class MaxNetMIL(CaseClassifier):
    """Max pooling: logits = W · max_i h_i + b. An image's evidence is that of the channels it wins.

    The original's MLP and dropout before the pooling are left out, as the parameter counts in the
    AnomExpert paper imply. The evidence is our addition.

    Args:
        level: "instance" takes the maximum of each image's logits, not of its features.
    """

    def __init__(
        self, level: Literal["embedding", "instance"] = "embedding", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.level = level
        self.classifier = nn.Linear(self.encoder.width, self.num_classes)

    def aggregate(self, bags: Bags) -> Diagnosis:
        weight = self.classifier.weight.T
        if self.level == "instance":
            evidence = _winners_only(bags, bags.pad(bags.flat() @ weight))
        else:
            evidence = _winners_only(bags, bags.features) @ weight
        return Diagnosis(evidence.sum(dim=1) + self.classifier.bias, evidence)

    def evidence_bias(self) -> Tensor:
        return self.classifier.bias


def _winners_only(bags: Bags, values: Tensor) -> Tensor:
    """Set (cases, images, channels) to zero except for each channel's first maximum."""
    highest, winner = bags.fill(values, -torch.inf).max(dim=1, keepdim=True)
    return torch.zeros_like(values).scatter(1, winner, highest)
