"""What AnomExpertPlus fits before its first epoch: its planes, and its comparison of images."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from anomexpert.bags import Bags
from anomexpert.encoders import Encoder
from anomexpert.model.outliner_fitting import fitted_outliners
from anomexpert.model.pair_fitting import fit_pair_term
from anomexpert.model.pairs import PairTerm
from anomexpert.model.planes import AnatomicalPrototypes
from anomexpert.model.sketching import can_be_paired, fitted_sketch, partners_in
from anomexpert.training.sample import TrainingSample

LEAST_EXPLAINED, LEAST_LEAD = 0.2, 0.05
"""Labels are about planes if the planes that are present explain this share of their variance, and
this much more than the bag's mean does."""
ABSENCE_LEAD = 1.5
"""A gross anomaly passes that test too, since its images form a group of their own. So a class must
also go this many times as strongly with a plane's absence as any class goes with a presence."""


def fit_planes_and_pairs(
    encoder: Encoder,
    planes: AnatomicalPrototypes,
    count: int,
    pair_term: PairTerm | None,
    sample: TrainingSample,
    case_weights: Tensor,
    trial: Callable[[Sequence[Tensor]], Tensor],
) -> None:
    """Fill `count` planes, the pair term and the encoder's sketch, each only where it is of use.

    `trial` maps each case's backbone features to its logits from single images, out of fold.
    """
    if pair_term is None or sample.patches is None or not can_be_paired(sample.patches):
        alone = [(torch.zeros(len(bag)), torch.arange(len(bag))) for bag in sample.bags]
        _fit_planes(encoder, planes, count, sample, alone)
        return
    sketch, sketches = fitted_sketch(sample.patches, torch.Generator().manual_seed(sample.seed))
    parts = list(map(sketch.parts, sketches))
    paired = list(zip(parts, partners_in([bag.view for bag in parts]), strict=True))
    _fit_planes(encoder, planes, count, sample, [(bag.phase, pairs) for bag, pairs in paired])
    if planes.lead_scale is not None:
        # The planes read no cells, which are most of a sketch.
        encoder.sketch.load_state_dict(
            {n: t for n, t in sketch.state_dict().items() if n != "fine"}
        )

    def network_logits() -> Tensor:
        both = zip(sample.bags, sketches, strict=True)
        return trial([torch.cat([bag, own[:, : encoder.sketch.width]], 1) for bag, own in both])

    if sample.can_be_cross_validated:
        outliners = fitted_outliners(sketch, sample)
        fit_pair_term(pair_term, paired, outliners, sample, case_weights, network_logits)
    if pair_term.is_filled:
        encoder.sketch.load_state_dict(sketch.state_dict())


def _fit_planes(
    encoder: Encoder,
    planes: AnatomicalPrototypes,
    count: int,
    sample: TrainingSample,
    phases_and_partners: Sequence[tuple[Tensor, Tensor]],
) -> None:
    """Labels that name missing planes teach the planes better, so then these are left empty."""
    if encoder.plane_space is None or not encoder.plane_space.is_filled:
        return
    cases = []
    for bag, (phases, partners) in zip(sample.bags, phases_and_partners, strict=True):
        coordinates = encoder.plane_space(encoder.whole_views(bag).to(encoder.device)).cpu()
        cases.append((Bags.from_flat(coordinates, [len(bag)]), phases[None], partners[None]))
    found = AnatomicalPrototypes()
    found.fit(cases, count)
    present = torch.cat([found(*case).amax(dim=1) for case in cases])
    if not (sample.can_be_cross_validated and _labels_name_missing_planes(present, sample)):
        planes.load_state_dict(found.state_dict())


def _labels_name_missing_planes(present: Tensor, sample: TrainingSample) -> bool:
    """`present` is (cases, planes): how near each case's best image comes to each plane."""
    least = max(LEAST_EXPLAINED, sample.regression_on_means.explained + LEAST_LEAD)
    if sample.regression_on(present).explained <= least:
        return False
    planes = present.shape[1]
    both = torch.cat([present.double(), sample.task.regressands(sample.targets)], dim=1)
    correlations = both.T.corrcoef()[:planes, planes:].nan_to_num()
    return bool(-correlations.min() > ABSENCE_LEAD * correlations.max())
