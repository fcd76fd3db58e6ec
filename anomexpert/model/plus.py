"""AnomExpertPlus: which planes does the exam have, and what do they show?"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from anomexpert.bags import Bags, CaseBatch, Diagnosis
from anomexpert.errors import require
from anomexpert.linear import WideLinear
from anomexpert.model.pairs import PairTerm, own_positions, partners_of
from anomexpert.model.planes import AnatomicalPrototypes
from anomexpert.model.plus_fitting import fit_planes_and_pairs
from anomexpert.model.prototype_use import PrototypeMethod
from anomexpert.training.sample import TrainingSample
from anomexpert.training.trial import held_out_logits

TEMPERATURE, ANATOMICAL_TEMPERATURE = 0.1, 0.05
FINDING_SCALE = 4.0
# Adam moves each weight by about its learning rate, which is too slow for tables of logits.
GAIN = 10.0


class AnomExpertPlus(PrototypeMethod):
    """A diagnosis from what is present in an exam, from its findings, and from pairs of images.

        S_ik = cos(Lin(h_i), p_k),  A_i = softmax_k(S_ik / 0.1)
        presence_c = Σ_k G_kc Σ_i softmax_i(S_ik / 0.1) · S_ik
        F_ic = 4 cos(g(h_i), q_c),  finding_c = Σ_i w_ic F_ic            (w: `select_planes`)
        logit_c = presence_c + finding_c + b_c
        loss = cross-entropy + λ · mean_i −log Σ_k A_ik P(label of i's case | k)

    With several labels a case, P(label | k) is a product over the diagnoses. For a number, it is
    a normal density around the prototype's own estimate.

    The labels shape the p_k, which are therefore planes only if the labels are about planes.
    Otherwise the planes that are selected and reported are the `AnatomicalPrototypes`.
    Where comparing an exam's images helps, a `PairTerm` joins the logit in evaluation.

    Args:
        num_prototypes: K, the most plane prototypes. Those that no label needs fall out of use.
        top_k: How many planes each class selects for its finding.
        plane_width: The width of the space in which planes are told apart.
        image_loss_weight: λ. Zero is the ablation without the image loss.
        jitter: How far training moves each image, as a share of the gap between two others.
        presence: False is the ablation without the presence term.
        findings: False is the ablation without the finding term, and so without a selection.
        finding_width: The width of g = ReLU(Lin(h)), a layer for the findings alone. With null,
            g(h) = h. With `encoder.neck_width` 0, planes are linear in the backbone's features,
            which leaves them less room to memorise images.
        weight_decay: Adam's weight decay.
        compare: False is the ablation that never pairs images. Pairs need a learned read-out.
    """

    search_space = PrototypeMethod.search_space | {
        "num_prototypes": [10, 20, 30, 50],
        "image_loss_weight": {"times": 4},
    }

    def __init__(
        self,
        num_prototypes: int = 30,
        top_k: int = 4,
        plane_width: int = 64,
        image_loss_weight: float = 2.0,
        jitter: float = 0.3,
        presence: bool = True,
        findings: bool = True,
        finding_width: int | None = 128,
        weight_decay: float = 3e-3,
        compare: bool = True,
        **kwargs: Any,
    ) -> None:
        require(
            min(num_prototypes, top_k, plane_width) > 0 and min(image_loss_weight, jitter) >= 0,
            "Need num_prototypes, top_k, plane_width > 0, and image_loss_weight, jitter ≥ 0.",
        )
        require(finding_width is None or finding_width > 0, "Need finding_width > 0.")
        require(presence or findings, "With neither presence nor findings, nothing is diagnosed.")
        super().__init__(weight_decay=weight_decay, **kwargs)
        self.top_k, self.jitter = min(top_k, num_prototypes), jitter
        self.image_loss_weight = image_loss_weight
        features, table = self.encoder.width, (num_prototypes, self.num_classes)
        self.projection = WideLinear(features, plane_width)
        self.prototypes = nn.Parameter(0.02 * torch.randn(num_prototypes, plane_width))
        self.presence = nn.Parameter(torch.zeros(table)) if presence else None
        self.label_logits = nn.Parameter(torch.zeros(table)) if image_loss_weight else None
        self.finding_layer = nn.Sequential()
        if finding_width and findings:
            self.finding_layer.extend([WideLinear(features, finding_width), nn.ReLU()])
        width = finding_width or features
        queries = torch.randn(self.num_classes, width) / (3 * width) ** 0.5
        self.queries = nn.Parameter(queries) if findings else None
        self.bias = nn.Parameter(torch.zeros(self.num_classes))
        self.compare, self.planes, self.pair_term = compare, AnatomicalPrototypes(), PairTerm()

    def aggregate(self, bags: Bags) -> Diagnosis:
        width = self.encoder.width
        if bags.features.shape[2] == width:  # No sketches follow the features.
            no_phases = torch.zeros_like(bags.features[..., 0])
            return self._from_single_images(bags, no_phases, own_positions(bags.mask))
        sketches = self.encoder.sketch.parts(bags.features[..., width:])
        partners = partners_of(sketches.view, bags.mask)
        single = self._from_single_images(bags, sketches.phase, partners)
        if not self._compares:
            return single
        pairs = self.pair_term(bags, sketches, partners)
        logits, evidence = single.logits + pairs.sum(dim=1), single.evidence + pairs
        return replace(
            single, logits=logits, evidence=evidence, partners=partners, pair_evidence=pairs
        )

    @property
    def _compares(self) -> bool:
        """In training the network diagnoses alone, as in the trial that weighed it."""
        return self.pair_term.is_filled and not self.training

    def _from_single_images(self, bags: Bags, phases: Tensor, partners: Tensor) -> Diagnosis:
        features = bags.real(bags.features[..., : self.encoder.width])
        coordinates = features[:, -self.encoder.config.plane_width :]
        if self.training and self.jitter:
            features = jittered(features, self.jitter)
        similarity = _cosines(self.projection(features), self.prototypes)  # (images, prototypes)
        extras = {"image_assignments": (similarity / TEMPERATURE).softmax(dim=1)}
        assignments, similarity = bags.pad(extras["image_assignments"]), bags.pad(similarity)
        if self.planes.is_filled:
            likeness = self.planes(bags.with_flat(coordinates), phases, partners)
            assignments = bags.fill((likeness / ANATOMICAL_TEMPERATURE).softmax(dim=2), 0)

        terms = []  # each (cases, images, classes)
        selection = None
        if self.presence is not None:
            best_matches = bags.softmax(similarity / TEMPERATURE) * similarity
            terms.append(best_matches @ (GAIN * self.presence))
        if self.queries is not None:
            scores = bags.pad(FINDING_SCALE * _cosines(self.finding_layer(features), self.queries))
            weights, selection = select_planes(bags.softmax(scores), assignments, self.top_k)
            terms.append(weights * scores)
        evidence = sum(terms[1:], terms[0]) * (self.pair_term.share if self._compares else 1)
        logits = evidence.sum(dim=1) + self.evidence_bias()
        return Diagnosis(logits, evidence, assignments, extras, selection)

    def losses(self, diagnosis: Diagnosis, batch: CaseBatch) -> dict[str, Tensor]:
        losses = super().losses(diagnosis, batch)
        if self.label_logits is not None:
            labels = torch.cat(
                [y.expand(n, *y.shape) for y, n in zip(batch.labels, batch.sizes, strict=True)]
            )
            assignments = diagnosis.extras["image_assignments"]
            surprise = self.diagnostic_task.mixture_losses(
                assignments, GAIN * self.label_logits, labels
            )
            losses["image"] = self.image_loss_weight * self.mean_over_cases(surprise, labels)
        return losses

    def evidence_bias(self) -> Tensor:
        if self._compares:
            return self.pair_term.share * GAIN * self.bias + self.pair_term.intercept
        return GAIN * self.bias

    def fit_before_training(self, read_sample: Callable[[], TrainingSample]) -> None:
        if self.planes.is_filled or self.pair_term.is_filled:
            return
        can_compare = self.compare and self.encoder.patch_shape is not None
        if not (can_compare or self.encoder.plane_space):
            return
        sample = read_sample()
        fit_planes_and_pairs(
            self.encoder,
            self.planes,
            len(self.prototypes),
            self.pair_term if can_compare else None,
            sample,
            sample.task.case_weights(self.class_weights.cpu(), sample.targets),
            partial(held_out_logits, self, self.losses, sample),
        )


def select_planes(attention: Tensor, assignments: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """Confine each class's attention a (cases, images, classes) to the planes that get most of it.

    α_ck ∝ Σ_i a_ic A_ik over the `top_k` planes, and w_ic ∝ a_ic Σ_{selected k} A_ik. Returns w, α.
    """
    shares = attention.mT @ assignments  # (cases, classes, prototypes)
    best, chosen = shares.topk(top_k, dim=2)
    selected = torch.zeros_like(shares).scatter(2, chosen, 1.0) / best.sum(dim=2, keepdim=True)
    return attention * (assignments @ selected.mT), shares * selected


def jittered(features: Tensor, strength: float) -> Tensor:
    """h_i + strength · ε_i · (h_a − h_b), with ε ~ N(0, 1) and random images a, b of the batch.

    A model soon knows each training image, and would then trust a single one more than it can with
    new patients. Noise along the directions in which images differ keeps them about as ambiguous.
    """
    first, second = torch.randint(len(features), (2, len(features)), device=features.device)
    steps = strength * torch.randn_like(features[:, :1])
    return features + steps * (features.index_select(0, first) - features.index_select(0, second))


def _cosines(rows: Tensor, others: Tensor) -> Tensor:
    return normalize(rows, dim=1) @ normalize(others, dim=1).T
