"""AdditiveMIL (Javed et al., NeurIPS 2022)."""

from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from anomexpert import Bags, CaseClassifier, Diagnosis
from anomexpert.errors import require


class _BatchNorm(nn.BatchNorm1d):
    """A training batch of one image has no variance, and uses the running statistics."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) > 1:
            return super().forward(input)
        return functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class AdditiveMIL(CaseClassifier):
    """Attention before the predictor and the sum after it: logits = Σ_i ψ(a_i · h_i).

    The layers are known from third-party copies of the supplement. The dropout that some of those
    add is left out. The logits drift with the bag's size, as in the original.

    Args:
        hidden_widths: The hidden layers of both the attention scorer and ψ.
        input_scale: s in ψ(s · a_i · h_i) / s, which is the same ψ with its biases divided by s.
            At the published 1, the biases outweigh a_i · h_i, which shrinks with the bag's size.
        score_scale: Multiplies the attention's scores. At the published 1, attention can settle on
            single images before ψ has learned which of them matter.
    """

    search_space = CaseClassifier.search_space | {"hidden_widths": [[128], [256], [256, 256]]}

    def __init__(
        self,
        hidden_widths: tuple[int, ...] = (256, 256),
        input_scale: float = 32.0,
        score_scale: float = 0.1,
        **kwargs: Any,
    ) -> None:
        require(min(input_scale, score_scale) > 0, "Need input_scale, score_scale > 0.")
        super().__init__(**kwargs)
        self.input_scale, self.score_scale = input_scale, score_scale
        widths = (self.encoder.width, *hidden_widths)
        self.scorer, self.predictor = nn.Sequential(), nn.Sequential()
        for before, after in pairwise(widths):
            self.scorer.extend([nn.Linear(before, after), _BatchNorm(after), nn.LeakyReLU(0.2)])
            self.predictor.extend([nn.Linear(before, after), nn.ReLU()])
        self.scorer.append(nn.Linear(widths[-1], 1))
        self.predictor.append(nn.Linear(widths[-1], self.num_classes))

    def aggregate(self, bags: Bags) -> Diagnosis:
        features = bags.flat()
        attention = bags.softmax(self.score_scale * bags.pad(self.scorer(features)))
        weights = self.input_scale * bags.real(attention)
        evidence = bags.pad(self.predictor(weights * features) / self.input_scale)
        return Diagnosis(evidence.sum(dim=1), evidence)

    def evidence_bias(self) -> Tensor:
        return self.class_weights.new_zeros(self.num_classes)
