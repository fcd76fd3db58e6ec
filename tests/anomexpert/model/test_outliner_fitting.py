"""Exams of two images, with masks of a disc that shrinks as much as the label says."""

import pytest
import torch

from anomexpert.model import outliner
from anomexpert.model.outliner_fitting import fitted_outliners
from anomexpert.model.pair_fitting import fit_pair_term
from anomexpert.model.pairs import PairTerm
from anomexpert.model.sketching import fitted_sketch
from anomexpert.tasks import TargetFormat
from anomexpert.tasks.regression import Regression
from anomexpert.training.localising import PatchCases
from anomexpert.training.sample import Outline, TrainingSample

CASES, SIDE, WIDTH = 36, 6, 16


def fitted_term(images_show_the_disc, masked_cases=CASES, single_images=0):
    """The last `single_images` exams lack their second image."""
    random = torch.Generator().manual_seed(0)
    labels, places = torch.randn(CASES, generator=random), torch.linspace(-1, 1, 4 * SIDE)
    radii = torch.stack([torch.full_like(labels, 0.9), 0.55 + 0.12 * labels], dim=1)
    masks = (places[:, None].hypot(places) < radii[..., None, None]).float()
    patches = torch.randn(CASES, 2, SIDE**2, WIDTH, generator=random)
    if images_show_the_disc:
        patches[..., 0] += 20 * torch.nn.functional.avg_pool2d(masks, 4).flatten(2)
    sizes = [2] * (CASES - single_images) + [1] * single_images
    outlines = [
        Outline(patches[case, image], masks[case, image], str(case))
        for case in range(masked_cases)
        for image in range(sizes[case])
    ]
    sample = TrainingSample(
        list(torch.zeros(CASES, 1, 1)),
        labels,
        Regression(["estimate"], TargetFormat("regression")),
        list(map(str, range(CASES))),
        PatchCases(sizes, lambda case, image: patches[case, image]),
        0,
        lambda _side: outlines,
    )
    sketch, sketches = fitted_sketch(sample.patches, random)
    cases = [(sketch.parts(bag), torch.arange(len(bag)).flip(0)) for bag in sketches]
    term, outliners = PairTerm(), fitted_outliners(sketch, sample)
    fit_pair_term(term, cases, outliners, sample, torch.ones(CASES), lambda: torch.zeros(CASES, 1))
    return term


def test_masks_that_were_learned_by_heart_do_not_pass_for_a_measurement():
    assert not fitted_term(images_show_the_disc=False).is_filled


@pytest.mark.parametrize("masked_cases", [1, CASES])
def test_the_masks_of_one_case_or_of_all_teach_beside_exams_of_one_image(masked_cases, monkeypatch):
    monkeypatch.setattr(outliner, "STEPS", 50)
    term = fitted_term(True, masked_cases, single_images=4)
    assert term.outliner.is_filled and term.weights.isfinite().all()
