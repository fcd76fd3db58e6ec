"""MeanNetMIL (Wang, Yan, Tang, Bai and Liu, Pattern Recognition 2018)."""

from typing import Any

from torch import Tensor, nn

from anomexpert import Bags, CaseClassifier, Diagnosis


class MeanNetMIL(CaseClassifier):
    """Mean pooling: logits = W · mean_i h_i + b, and the evidence is W h_i / n.

    The original's MLP and dropout before the pooling are left out, as the parameter counts in the
    AnomExpert paper imply. The evidence is our addition.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classifier = nn.Linear(self.encoder.width, self.num_classes)

    def aggregate(self, bags: Bags) -> Diagnosis:
        evidence = bags.pad(bags.flat() @ self.classifier.weight.T) / bags.sizes[:, None, None]
        return Diagnosis(evidence.sum(dim=1) + self.classifier.bias, evidence)

    def evidence_bias(self) -> Tensor:
        return self.classifier.bias
