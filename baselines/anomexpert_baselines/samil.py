"""SAMIL (Huang, Wessler and Hughes, MLHC 2023)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from anomexpert import Bags, CaseBatch, CaseClassifier, Diagnosis
from anomexpert.data.cases import Case
from anomexpert.errors import require, some
from anomexpert.ranks import mean_over_ranks
from anomexpert_baselines.attention import tanh_scorer

WIDTH = 500
RAMP_SHARE = 0.4


class SAMIL(CaseClassifier):
    """Two attentions multiplied, one of which can be taught which views are relevant.

        u_i = ReLU(Lin(h_i)),  v_i = MLP(u_i),  a = softmax e(u),  c = softmax(e(u) + f(v))
        logits = Lin(Σ_i c_i v_i),  loss = cross-entropy + λ · ramp · KL(softmax(ρ / τ) ‖ a)

    The evidence is c. The sheet gives ρ, in place of the original's view classifier. The original's
    MoCo pretraining, class weights and weight averaging are left out.

    Args:
        supervised_attention: Train on each image's relevance ρ. Comparisons leave this off, so that
            all methods see the same labels.
        relevant_planes: Gives ρ to images with a plane and no relevance: 1 if listed, else 0.
        attention_loss_weight: λ.
        relevance_temperature: τ.
        score_scale: Multiplies e and f. At the published 1, Adam's first steps can put all
            attention on one image, after which the others get no gradient.
    """

    def __init__(
        self,
        supervised_attention: bool = False,
        relevant_planes: list[str] | None = None,
        attention_loss_weight: float = 15.0,
        relevance_temperature: float = 0.1,
        score_scale: float = 0.09,
        **kwargs: Any,
    ) -> None:
        require(
            supervised_attention or not relevant_planes,
            "relevant_planes has no effect without --model.supervised_attention true.",
        )
        require(score_scale > 0, "Need score_scale > 0.")
        super().__init__(**kwargs)
        self.score_scale = score_scale
        self.supervised_attention = supervised_attention
        self.relevant_planes = relevant_planes or []
        self.attention_loss_weight = attention_loss_weight
        self.relevance_temperature = relevance_temperature
        self.embed = nn.Sequential(nn.Linear(self.encoder.width, WIDTH), nn.ReLU())
        self.view_scorer = tanh_scorer(WIDTH, 128)
        self.deepen = nn.Sequential(
            nn.Linear(WIDTH, WIDTH // 2), nn.ReLU(), nn.Linear(WIDTH // 2, WIDTH), nn.ReLU()
        )
        self.free_scorer = tanh_scorer(WIDTH, 128)
        self.classifier = nn.Linear(WIDTH, self.num_classes)

    def aggregate(self, bags: Bags) -> Diagnosis:
        shallow = self.embed(bags.flat())
        deep = self.deepen(shallow)
        view_scores = self.score_scale * bags.pad(self.view_scorer(shallow)[:, 0])
        free_scores = self.score_scale * bags.pad(self.free_scorer(deep)[:, 0])
        attention = bags.softmax(view_scores + free_scores)
        logits = self.classifier(bags.with_flat(deep).pool(attention))
        return Diagnosis.class_blind(logits, attention, {"view_scores": view_scores})

    def losses(self, diagnosis: Diagnosis, batch: CaseBatch) -> dict[str, Tensor]:
        losses = super().losses(diagnosis, batch)
        if self.supervised_attention:
            divergence = self._divergence(diagnosis.extras["view_scores"], batch)
            weight = self.attention_loss_weight * self._ramp()
            losses["attention"] = weight * mean_over_ranks(divergence)
        return losses

    def check_training_cases(self, cases: Sequence[Case]) -> None:
        images = [image for case in cases for image in case.images]
        unseen = sorted(set(self.relevant_planes) - {image.plane for image in images})
        require(not unseen, f"No training image has the relevant plane {some(unseen)}.")
        require(
            not self.supervised_attention
            or self.relevant_planes
            or not all(math.isnan(image.relevance) for image in images),
            "Supervised attention needs a relevance column, or a plane column with "
            "--model.relevant_planes.",
        )

    def caveats(self) -> list[str]:
        if self.supervised_attention:
            return ["SAMIL was trained on image-level labels too."]
        return ["SAMIL's attention is unsupervised."]

    def _divergence(self, view_scores: Tensor, batch: CaseBatch) -> Tensor:
        """Each case's KL over its labelled images, which is zero if it has fewer than two."""
        relevance = view_scores.new_full((sum(batch.sizes),), torch.nan)
        if self.relevant_planes and batch.planes:
            relevance = view_scores.new_tensor(
                [float(p in self.relevant_planes) if p else math.nan for p in batch.planes]
            )
        if batch.relevance is not None:
            relevance = torch.where(batch.relevance.isnan(), relevance, batch.relevance)
        padded = Bags.from_flat(relevance, batch.sizes)
        unknown = padded.features.isnan() | ~padded.mask
        # Not −∞: a case with no labelled image would give NaN.
        log_target, log_attention = (
            scores.masked_fill(unknown, -1e30).log_softmax(dim=1)
            for scores in (padded.features / self.relevance_temperature, view_scores)
        )
        return (log_target.exp() * (log_target - log_attention)).masked_fill(unknown, 0).sum(dim=1)

    def _ramp(self) -> float:
        if self._trainer is None:
            return 1.0
        epochs = max(self.trainer.max_epochs or 1, 1)  # It is −1 if only steps or time are limited.
        return min(1.0, self.current_epoch / (RAMP_SHARE * epochs))
