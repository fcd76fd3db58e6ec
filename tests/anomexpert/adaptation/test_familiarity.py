"""A site's images are read a few cases at a time. The results are those of all at once."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from anomexpert.adaptation.familiarity import SHRINKAGE, Moments, centred_on, compared_with
from anomexpert.inference.uncertainty import CASES_AT_ONCE, Calibration

WIDTH = 12


def site(cases, offset):
    """Correlated channels, and two more that no calibration reads. Later cases lie elsewhere."""
    random = np.random.default_rng(0)
    mixing = random.normal(size=(WIDTH + 2,) * 2)
    return [
        torch.tensor(random.normal(size=(1 + n % 3, WIDTH + 2)) @ mixing + offset + n / 20).float()
        for n in range(cases)
    ]


@pytest.mark.parametrize(("cases", "offset"), [(3, 0), (3 * CASES_AT_ONCE, 1000)])
def test_the_distances_are_those_of_the_covariance_of_all_images(cases, offset):
    bags = site(cases, offset)
    parts = [Moments.of(iter(part), WIDTH) for part in (bags[:1], bags[1:])]
    local = centred_on(Calibration.neutral(), parts)

    images = torch.cat(bags)[:, :WIDTH].double().numpy()
    spread = images.std(axis=0) + 0.1 * images.std(axis=0).mean()
    covariance = np.cov(images.T, bias=True) + SHRINKAGE * np.diag(spread**2)
    expected = cdist(images, [images.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(covariance))
    found = local.image_distances(torch.cat(bags)).expm1()
    assert found.tolist() == pytest.approx(expected[:, 0], rel=1e-3)
    assert local.exam_sizes == [1, 2]


def test_a_sites_difference_counts_the_cases_of_every_part():
    bags = site(2 * CASES_AT_ONCE + 1, 1)
    known = Calibration(1.0, 0.5, np.log(4), torch.zeros(WIDTH), torch.eye(WIDTH))
    difference, remoteness = compared_with(known, iter(bags))

    bags = [bag[:, :WIDTH].numpy() for bag in bags]
    expected = [np.exp(np.log1p(np.linalg.norm(bag, axis=1)).mean()) / 4 for bag in bags]
    assert remoteness.tolist() == pytest.approx(expected, rel=1e-5)
    assert difference.remoteness == pytest.approx(np.median(expected), rel=1e-5)
    images = np.concatenate(bags)
    shift = (images.mean(axis=0) ** 2).sum() / (images**2).sum(axis=1).mean()
    assert difference.common_shift == pytest.approx(shift, rel=1e-5)
