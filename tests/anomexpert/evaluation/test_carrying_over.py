"""Both error rates of the verdict at a new site. `pytest -s` prints them."""

import os
from collections import Counter

import numpy as np
import pytest
from scipy import special

from anomexpert.evaluation.accuracy import Estimate, Sample
from anomexpert.evaluation.carrying_over import (
    FAILS,
    HOLDS,
    UNCLEAR,
    against_aim,
    against_home,
    against_prediction,
    worst_of,
)

DRAWS = int(os.environ.get("ANOMEXPERT_DRAWS", "100"))
SIZES = [(20, 60), (100, 60), (400, 400)]
"""The patients at the first site, and at the new one."""


def figures(random, count, area, shift=0.0):
    """Binormal scores with this true AUC, of which a third are of ill patients."""
    distance = np.sqrt(2) * special.ndtri(area)
    ill = np.arange(count) % 3 == 0
    scores = random.normal(size=count) + distance * (ill - 0.5) + shift
    return Sample(np.arange(count)).accuracy(ill, scores > 0, scores)


def verdicts(sizes, area, shift):
    """The first site has an AUC of 0.9, and a sensitivity and a specificity of 82%."""
    random, ranking, rule = np.random.default_rng(0), Counter(), Counter()
    for _ in range(DRAWS):
        home, here = figures(random, sizes[0], 0.9), figures(random, sizes[1], area, shift)
        ranking[against_home(here["auc"], home["auc"])] += 1
        rates = ("sensitivity", "specificity")
        rule[worst_of(against_home(here[rate], home[rate], 2) for rate in rates)] += 1
    print(f"\n{sizes}, AUC {area}, shift {shift}: ranking {ranking}, rule {rule}")
    return ranking, rule


@pytest.mark.parametrize("sizes", SIZES)
def test_the_same_population_seldom_fails(sizes):
    ranking, rule = verdicts(sizes, 0.9, 0)
    assert max(ranking[FAILS], rule[FAILS]) <= 0.05 * DRAWS
    assert sizes[0] < 400 or ranking[HOLDS] > 0.9 * DRAWS


@pytest.mark.parametrize("sizes", SIZES)
def test_a_loss_of_a_tenth_seldom_holds(sizes):
    """The shift leaves the specificity at 82%, so the sensitivity falls to 61%."""
    ranking, rule = verdicts(sizes, 0.8, -0.31)
    assert max(ranking[HOLDS], rule[HOLDS]) <= 0.05 * DRAWS
    assert sizes[0] < 400 or min(ranking[FAILS], rule[FAILS]) > 0.8 * DRAWS


@pytest.mark.parametrize("count", [60, 400])
@pytest.mark.parametrize(
    ("prevalence", "wrong", "right"), [(0.3, FAILS, HOLDS), (0.1, HOLDS, FAILS)]
)
def test_calibration_for_a_prevalence_of_three_tenths(count, prevalence, wrong, right):
    random, states = np.random.default_rng(0), Counter()
    for _ in range(DRAWS):
        ill = random.random(count) < prevalence
        scores = random.normal(size=count) + 1.8 * (ill - 0.5)
        probabilities = special.expit(1.8 * scores + special.logit(0.3))
        share = Sample(np.arange(count)).share(ill, np.ones(count, bool))
        states[against_prediction(share, probabilities.mean(), 2)] += 1
    print(f"\n{count} cases at a prevalence of {prevalence}: {states}")
    assert states[wrong] <= 0.05 * DRAWS
    assert count < 400 or states[right] > 0.9 * DRAWS


def test_an_aim_is_exact_and_a_figure_without_its_interval_settles_nothing():
    found = Estimate(0.9, 0.87, 0.93)
    assert [against_aim(found, aim) for aim in (0.95, 0.92, 0.9)] == [FAILS, UNCLEAR, HOLDS]
    for value in (0.5, 1.0):
        assert against_home(found, Estimate(value, np.nan, np.nan)) == UNCLEAR
