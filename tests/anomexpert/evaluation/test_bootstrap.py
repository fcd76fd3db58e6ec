import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sklearn

from anomexpert.evaluation import bootstrap
from anomexpert.tasks.single_label import SingleLabel


def accuracies(correct, weights):
    """(seeds, cases) → (seeds, resamples)."""
    return correct @ weights / weights.sum(axis=0)


def resampled(probabilities, labels, weights):
    task = SingleLabel(list("abcd")[: probabilities.shape[1]])
    return task.resampled_metrics(probabilities, labels, probabilities.argmax(axis=1), weights)


def test_weights_act_like_repeated_cases():
    random = np.random.default_rng(0)
    labels = np.r_[random.integers(3, size=24), 3]
    scores = random.integers(1, 5, (25, 4)) + np.eye(4)[labels]
    probabilities = scores / scores.sum(axis=1, keepdims=True)
    weights = bootstrap.patient_weights([f"p{case // 2}" for case in range(25)], random, 20)
    assert (weights[0] == weights[1]).all() and not weights[-1].all()
    found = resampled(probabilities, labels, weights)
    for column, counts in enumerate(weights.T.astype(int)):
        if len(set(labels.repeat(counts))) < 4:
            continue
        repeated = probabilities.repeat(counts, 0), labels.repeat(counts)
        expected = resampled(*repeated, np.ones((counts.sum(), 1)))
        expected = {name: value.item() for name, value in expected.items()}
        assert {name: found[name][column] for name in found} == pytest.approx(expected, abs=1e-6)


def test_a_rare_class_that_is_missed_caps_every_resample():
    labels = np.repeat([0, 1, 2], [20, 20, 1])
    weights = bootstrap.patient_weights(list(map(str, range(41))), np.random.default_rng(0))
    found = resampled(np.eye(3)[labels % 2], labels, weights)
    assert found["recall"] == pytest.approx(np.full(2000, 2 / 3))
    assert found["f1"].max() == pytest.approx(2 / 3)
    assert resampled(np.eye(3)[labels], labels, weights)["f1"].min() == 1


@pytest.mark.slow
def test_interval_and_paired_difference_equal_scipys():
    random = np.random.default_rng(1)
    labels = random.integers(2, size=150)
    shared = random.normal(size=150)
    good, poor = (
        stats.norm.cdf(s * labels + shared + random.normal(size=150) / 2) for s in (1.5, 1)
    )
    weights = bootstrap.patient_weights(list(map(str, range(150))), random, 5000)
    first, second = (resampled(np.c_[1 - p, p], labels, weights)["auc"] for p in (good, poor))

    def areas(truth, good, poor):
        area = sklearn.auc(*sklearn.roc_curve(truth, good)[:2])
        return area, area - sklearn.auc(*sklearn.roc_curve(truth, poor)[:2])

    low, high = stats.bootstrap(
        (labels, good, poor), areas, paired=True, method="percentile", n_resamples=1500, rng=random
    ).confidence_interval
    differences = bootstrap.paired_differences(first[None], second[None], random)
    assert bootstrap.interval(first) == pytest.approx((low[0], high[0]), abs=0.008)
    assert bootstrap.interval(differences) == pytest.approx((low[1], high[1]), abs=0.008)


def test_intervals_cover_the_truth_when_a_patients_cases_are_alike():
    random = np.random.default_rng(2)
    weights = bootstrap.patient_weights([f"p{case // 3}" for case in range(360)], random)
    correct = (random.random((1000, 120)) < 0.7).repeat(3, axis=1)
    intervals = np.array([bootstrap.interval(row) for row in accuracies(correct, weights)])
    assert 0.925 < ((intervals[:, 0] <= 0.7) & (intervals[:, 1] >= 0.7)).mean() < 0.97


@pytest.mark.parametrize(("lead", "fewest", "most"), [(0.0, 0.01, 0.075), (0.5, 0.8, 1)])
def test_equal_methods_rarely_differ_although_seeds_do(lead, fewest, most):
    random = np.random.default_rng(3)
    weights = bootstrap.patient_weights(list(map(str, range(200))), random, 1000)
    rejected = []
    for _ in range(600):
        ease = 0.7 + random.normal(size=200)
        first, second = (
            ease + skill + random.normal(0, 0.12, (5, 1)) + random.normal(0, 0.6, (5, 200)) > 0
            for skill in (lead, 0)
        )
        resampled = accuracies(first, weights), accuracies(second, weights)
        rejected.append(bootstrap.p_value(bootstrap.paired_differences(*resampled, random)) < 0.05)
    assert fewest <= np.mean(rejected) <= most


def test_p_value_is_near_the_normal_ones():
    differences = np.random.default_rng(4).normal(1.5, 1, 100_000)
    assert bootstrap.p_value(differences) == pytest.approx(2 * stats.norm.sf(1.5), abs=0.005)
    assert bootstrap.p_value(np.zeros(100)) == 1


def test_holm():
    adjusted = bootstrap.holm(np.array([0.04, 0.01, 0.03, 0.6, 0.005]))
    assert adjusted.tolist() == pytest.approx([0.09, 0.04, 0.09, 0.6, 0.025])
