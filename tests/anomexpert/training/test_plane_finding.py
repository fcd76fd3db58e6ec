import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from torch import nn
from torch.testing import assert_close

from anomexpert.data.images.store import ArrayStore
from anomexpert.encoders.plane_space import PlaneSpace
from anomexpert.training import ridge
from anomexpert.training.fitting_once import fit_once
from anomexpert.training.plane_finding import fit_plane_space


def cohort(exams, fewest_planes):
    """Four planes, under patients and scanners that differ three times as much."""
    fixed = torch.Generator().manual_seed(0)
    centres, nuisance = torch.randn(4, 60, generator=fixed), torch.randn(5, 60, generator=fixed)
    planes = [torch.randperm(4)[: torch.randint(fewest_planes, 5, ())] for _ in range(exams)]
    bags = [centres[p] + 1.5 * torch.randn(5) @ nuisance + torch.randn(len(p), 60) for p in planes]
    return bags, torch.cat(planes)


def agreement(points, planes):
    return adjusted_rand_score(planes, KMeans(4, n_init=5, random_state=0).fit_predict(points))


@pytest.mark.parametrize("fewest_planes", [4, 1])
def test_the_coordinates_follow_the_planes_of_new_patients(fewest_planes):
    torch.manual_seed(0)
    space = PlaneSpace(8)
    fit_plane_space(space, cohort(150, fewest_planes)[0])
    bags, planes = cohort(100, 1)
    assert agreement(torch.cat(bags), planes) < 0.2
    assert agreement(space(torch.cat(bags)), planes) > 0.9


@pytest.mark.parametrize(
    "bags", [[torch.ones(3, 5)] * 30, [torch.randn(1, 5)] * 2, list(torch.randn(30, 1, 1))]
)
def test_blank_tiny_and_narrow_cohorts_get_finite_coordinates(bags):
    space = PlaneSpace(8)
    fit_plane_space(space, bags)
    coordinates = space(torch.cat(bags))
    assert coordinates.shape[1] == 8 and coordinates.isfinite().all()


def test_the_held_out_predictions_are_those_of_refitting_without_the_fold(monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", (0.5,))
    torch.manual_seed(0)
    inputs, folds = torch.randn(30, 50), torch.arange(30) % 5
    wanted = inputs[:, :2] + torch.randn(30, 2)
    found = ridge.ridge(inputs, wanted, folds)
    rows = ((inputs - inputs.mean(0)) / inputs.std(0, correction=0)).numpy()
    centred, other = (wanted - wanted.mean(0)).numpy(), Ridge(0.5 * 50)
    for fold in (folds.numpy() == number for number in range(5)):
        expected = other.fit(rows[~fold], centred[~fold]).predict(rows[fold])
        np.testing.assert_allclose(found.held_out[fold], expected, atol=1e-3)
    predicted = (inputs - found.mean) @ found.slopes
    np.testing.assert_allclose(predicted, other.fit(rows, centred).predict(rows), atol=1e-3)


def test_a_part_is_fitted_once_for_the_same_inputs(tmp_path):
    calls = []

    def fitted(inputs):
        part = nn.Linear(2, 2)
        fit_once(ArrayStore(tmp_path), part, lambda: calls.append(inputs), inputs)
        return part.weight

    first, again, other = fitted(("seed", 0)), fitted(("seed", 0)), fitted(("seed", 1))
    assert calls == [("seed", 0), ("seed", 1)]
    assert_close(again, first)
    assert not other.equal(first)
