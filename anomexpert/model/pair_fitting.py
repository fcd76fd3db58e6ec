"""Fits what pairs of images say about the label, and keeps it only if it helps.

A few hundred cases are too few to learn thousands of weights by gradient descent, so these are a
ridge regression. Cross-validation within the training cases chooses its penalty, weighs it against
the single images, and decides whether it is used at all.
"""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from anomexpert.model.pairs import PairTerm, change_moments, content_moments, shares_of_paired
from anomexpert.model.sketching import FEWEST_CASES
from anomexpert.training.regression import best_mixture
from anomexpert.training.sample import TrainingSample

LEAST_T = 1.5
"""The t statistic of the gain in held-out loss from which pairs count as a help."""
LEAST_SHARE = 0.05
"""Above zero, so that the evidence of an image with no partner still has its sign."""

logger = logging.getLogger(__name__)


def fit_pair_term(
    term: PairTerm,
    cases: Sequence[tuple[Tensor, Tensor]],
    sample: TrainingSample,
    case_weights: Tensor,
    network_logits: Callable[[], Tensor],
) -> None:
    """Fill the term, if pairs add to what single images say.

    Args:
        cases: Each case's cells (images, cells, channels), and its images' partners.
        network_logits: Gives each case's logits from single images, out of fold. It is slow.
    """
    task, targets = sample.task, sample.targets
    if sum(bool(shares_of_paired(pairs[None]).any()) for _, pairs in cases) < FEWEST_CASES:
        return
    typical_change, moments = _case_moments(cases)
    pairs = sample.regression_on(moments)

    def pairs_add_to(*single: Tensor) -> bool:
        alone, both = (
            best_mixture(task, sources, targets, case_weights)
            for sources in (single, [*single, pairs.held_out])
        )
        gains = task.case_losses(alone.logits, targets) - task.case_losses(both.logits, targets)
        by_group = sample.groups.bincount(gains * case_weights)
        is_clear = by_group.mean() > LEAST_T * by_group.std() / len(by_group) ** 0.5
        return bool(is_clear and both.weights[-1] > 0)

    # Pairs also tell what an exam contains. The same moments of its images alone control for that.
    # These quick regressions spare most cohorts the trial of the network.
    contents = sample.regression_on(torch.stack([content_moments(cells) for cells, _ in cases]))
    controls = sample.regression_on_means.held_out, contents.held_out
    if not (pairs.explained > 0 and pairs_add_to(*controls)):
        return
    if pairs_add_to(single := network_logits().double(), *controls):
        logger.info("Comparing an exam's images improves the diagnosis, so the model does so.")
        mixture = best_mixture(task, [single, pairs.held_out], targets, case_weights)
        share, weight = mixture.weights
        found = {"typical_change": typical_change, "mean": pairs.mean}
        found |= {"weights": weight * pairs.slopes, "intercept": mixture.intercept}
        term.load_state_dict(found | {"share": share.clamp(min=LEAST_SHARE)})


def _case_moments(cases: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """A cell's typical change, and each case's mean moments, which are NaN if it has no pair."""
    shares = [shares_of_paired(partners[None])[0] for _, partners in cases]
    has_pair = torch.stack([share.any() for share in shares])
    changes = [
        share @ (cells - cells[partners]).norm(dim=2).mean(dim=1)
        for share, (cells, partners) in zip(shares, cases, strict=True)
    ]
    typical_change = torch.stack(changes)[has_pair].mean()
    moments = [
        share @ change_moments(cells, cells[partners], typical_change)
        for share, (cells, partners) in zip(shares, cases, strict=True)
    ]
    return typical_change, torch.stack(moments).masked_fill(~has_pair[:, None], torch.nan)
