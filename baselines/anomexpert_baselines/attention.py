"""AttentionMIL (Ilse, Tomczak and Welling, ICML 2018)."""

from typing import Any

from torch import nn

from anomexpert import Bags, CaseClassifier, Diagnosis


class AttentionMIL(CaseClassifier):
    """Attention pooling.

        a = softmax_i w(tanh(V h_i) ⊙ σ(U h_i)),  logits = Lin(Σ_i a_i h_i)

    The evidence is a. The original is binary, and its code is not gated by default.

    Args:
        attention_width: The width of V and U.
        gated: False drops the σ factor.
    """

    search_space = CaseClassifier.search_space | {"attention_width": [64, 128, 256]}

    def __init__(self, attention_width: int = 128, gated: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.content = nn.Linear(self.encoder.width, attention_width)
        self.gate = nn.Linear(self.encoder.width, attention_width) if gated else None
        self.score = nn.Linear(attention_width, 1)
        self.classifier = nn.Linear(self.encoder.width, self.num_classes)

    def aggregate(self, bags: Bags) -> Diagnosis:
        features = bags.flat()
        hidden = self.content(features).tanh()
        if self.gate is not None:
            hidden = hidden * self.gate(features).sigmoid()
        attention = bags.softmax(bags.pad(self.score(hidden)[:, 0]))
        return Diagnosis.class_blind(self.classifier(bags.pool(attention)), attention)


def tanh_scorer(width: int, hidden: int) -> nn.Sequential:
    """The ungated score, which other baselines use too: (..., width) → (..., 1)."""
    return nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, 1))
