"""DSMIL (Li, Li and Eliceiri, CVPR 2021)."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from anomexpert import Bags, CaseBatch, CaseClassifier, Diagnosis
from anomexpert.tasks.target import SINGLE

QUERY_WIDTH = 128


class DSMIL(CaseClassifier):
    """Two streams: each class's critical image, and attention to the images that resemble it.

        m_k = max_i Lin(h_i)_k, reached at the critical image i_k
        A_ik = softmax_i ⟨q_i, q_{i_k}⟩ / √128,  b = Lin([Σ_i A_i1 h_i … Σ_i A_iC h_i])
        loss = ½ BCE(b) + ½ BCE(m),  logits = log σ(b)

    For grades or several labels per case, both streams use the task's loss, and b is the logits.

    The evidence is A. This follows the authors' current code and not their paper: the query has two
    layers, there is no value layer, and b alone predicts. Unlike the original, it has no tuned
    thresholds and no SimCLR pretraining.

    Args:
        loss: "ce" uses cross-entropy on both streams, and makes b the logits. A `criterion` does
            the same, and takes the place of cross-entropy.
    """

    def __init__(self, loss: Literal["bce", "ce"] = "bce", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.binary = loss == "bce" and kwargs.get("criterion") is None
        # A loaded model has no criterion, and must still read its logits in the same way.
        self.hparams["loss"] = "bce" if self.binary else "ce"
        width = self.encoder.width
        self.instance_classifier = nn.Linear(width, self.num_classes)
        self.query = nn.Sequential(
            nn.Linear(width, QUERY_WIDTH), nn.ReLU(), nn.Linear(QUERY_WIDTH, QUERY_WIDTH), nn.Tanh()
        )
        self.classifier = nn.Linear(self.num_classes * width, self.num_classes)
        for layer in (self.instance_classifier, *self.query, self.classifier):
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def aggregate(self, bags: Bags) -> Diagnosis:
        features = bags.flat()
        instance_logits = bags.pad(self.instance_classifier(features))
        max_logits, critical = bags.fill(instance_logits, -torch.inf).max(dim=1)
        queries = bags.pad(self.query(features))
        critical_queries = queries.take_along_dim(critical[:, :, None], dim=1)
        attention = bags.softmax(queries @ critical_queries.mT / math.sqrt(QUERY_WIDTH))
        bag_logits = self.classifier((attention.mT @ bags.pad(features)).flatten(1))
        extras = {"bag_logits": bag_logits, "max_logits": max_logits}
        logits = functional.logsigmoid(bag_logits) if self._is_one_hot() else bag_logits
        return Diagnosis(logits, attention, extras=extras)

    def losses(self, diagnosis: Diagnosis, batch: CaseBatch) -> dict[str, Tensor]:
        def half_loss(logits: Tensor) -> Tensor:
            if not self._is_one_hot():
                return 0.5 * self.diagnosis_loss(logits, batch.labels)
            target = functional.one_hot(batch.labels, self.num_classes).float()
            errors = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
            return 0.5 * self.mean_over_cases(errors.mean(dim=1), batch.labels)

        return {
            "diagnosis": half_loss(diagnosis.extras["bag_logits"]),
            "critical_image": half_loss(diagnosis.extras["max_logits"]),
        }

    def _is_one_hot(self) -> bool:
        return self.binary and self.diagnostic_task.target.kind == SINGLE
