"""Fits what pairs of images say about the label, and keeps it only if it helps.

A few hundred cases are too few to learn thousands of weights by gradient descent, so these are a
ridge regression. Cross-validation within the training cases chooses its penalty, weighs it against
the single images, and decides whether it is used at all.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from anomexpert.encoders.sketch import Sketches
from anomexpert.model.outliner import SIZES, Outliner, size_changes
from anomexpert.model.outliner_fitting import Outliners
from anomexpert.model.pairs import PairTerm, change_moments
from anomexpert.model.sketching import FEWEST_CASES
from anomexpert.training.regression import best_mixture
from anomexpert.training.sample import TrainingSample

LEAST_T = 1.5
"""The t statistic of the gain in held-out loss from which pairs count as a help."""
LEAST_SHARE = 0.05
"""Above zero, so that the evidence of an image with no partner still has its sign."""
CLEAR_LEAD = 0.1
"""The share of the median lead in phase from which a pair has a clear direction."""

logger = logging.getLogger(__name__)


def fit_pair_term(
    term: PairTerm,
    cases: Sequence[tuple[Sketches, Tensor]],
    outliners: Outliners | None,
    sample: TrainingSample,
    case_weights: Tensor,
    network_logits: Callable[[], Tensor],
) -> None:
    """Fill the term, if pairs add to what single images say.

    Args:
        cases: The sketches of each case's images, and their partners.
        outliners: None if no masks teach.
        network_logits: Gives each case's logits from single images, out of fold. It is slow.
    """
    task, targets = sample.task, sample.targets
    pairs = [_Pairs.of(*case) for case in cases]
    if sum(len(pair.leads) > 0 for pair in pairs) < FEWEST_CASES:
        return
    leads = torch.cat([pair.leads for pair in pairs])
    lead_scale = (CLEAR_LEAD * leads.abs().median()).clamp(min=1e-12)
    # A mean over no pairs is NaN, which the regression takes as an ordinary case.
    means = [[change_moments(*p.cells, (p.leads / lead_scale).tanh()).mean(dim=0) for p in pairs]]
    if outliners:
        means.append(list(map(_Pairs.mean_size_change, pairs, outliners.held_out)))
    # Each kind has its own regression, or thousands of moments would drown three sizes.
    ridges = [sample.regression_on(torch.stack(kind)) for kind in means]
    from_pairs = [ridge.held_out for ridge in ridges]

    def pairs_add_to(*single: Tensor) -> bool:
        alone, both = (
            best_mixture(task, sources, targets, case_weights)
            for sources in (single, [*single, *from_pairs])
        )
        gains = task.case_losses(alone.logits, targets) - task.case_losses(both.logits, targets)
        by_group = sample.groups.bincount(gains * case_weights)
        is_clear = by_group.mean() > LEAST_T * by_group.std() / len(by_group) ** 0.5
        return bool(is_clear and both.weights[len(single) :].max() > 0)

    if all(ridge.explained <= 0 for ridge in ridges):
        return
    # Pairs also tell what an exam contains. The moments of its images alone control for that.
    # These quick regressions spare most cohorts the trial of the network.
    contents = torch.stack([_content_moments(sketches.cells) for sketches, _ in cases])
    controls = sample.regression_on_means.held_out, sample.regression_on(contents).held_out
    if pairs_add_to(*controls) and pairs_add_to(single := network_logits().double(), *controls):
        logger.info("Comparing an exam's images improves the diagnosis, so the model does so.")
        mixture = best_mixture(task, [single, *from_pairs], targets, case_weights)
        share, *weights = mixture.weights
        slopes = [weight * ridge.slopes for weight, ridge in zip(weights, ridges, strict=True)]
        found = {
            "lead_scale": lead_scale,
            "mean": torch.cat([ridge.mean for ridge in ridges]),
            "weights": torch.cat(slopes),
            "intercept": mixture.intercept,
            "share": share.clamp(min=LEAST_SHARE),
        }
        if outliners:
            found |= outliners.of_all_masks.state_dict(prefix="outliner.")
        term.load_state_dict(found)


@dataclass(frozen=True)
class _Pairs:
    """One case's pairs, each once, by the positions of its two images."""

    sketches: Sketches
    firsts: Tensor
    seconds: Tensor

    @classmethod
    def of(cls, sketches: Sketches, partners: Tensor) -> Self:
        firsts = (partners > torch.arange(len(partners))).nonzero()[:, 0]
        return cls(sketches, firsts, partners[firsts])

    @property
    def leads(self) -> Tensor:
        return self.sketches.phase[self.firsts] - self.sketches.phase[self.seconds]

    @property
    def cells(self) -> tuple[Tensor, Tensor]:
        return self.sketches.cells[self.firsts], self.sketches.cells[self.seconds]

    def mean_size_change(self, outliner: Outliner) -> Tensor:
        if not outliner.is_filled:
            return torch.full((SIZES,), torch.nan)
        return size_changes(*map(outliner, self.cells)).mean(dim=0)


def _content_moments(cells: Tensor) -> Tensor:
    """(channels²,) for one case. The signed root keeps one odd image from deciding alone."""
    moments = (cells.mT @ cells).flatten(1) / cells.shape[1]
    return (moments / (moments.abs() + 1e-6).sqrt()).mean(dim=0)
