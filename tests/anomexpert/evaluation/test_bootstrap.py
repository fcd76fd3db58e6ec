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
    differences = bootstrap.paired_differences(
        np.c_[first, first].T, np.c_[second, second].T, 75, random
    )
    assert bootstrap.interval(first) == pytest.approx((low[0], high[0]), abs=0.008)
    assert bootstrap.interval(differences) == pytest.approx((low[1], high[1]), abs=0.008)


def test_intervals_cover_the_truth_when_a_patients_cases_are_alike():
    random = np.random.default_rng(2)
    weights = bootstrap.patient_weights([f"p{case // 3}" for case in range(360)], random)
    correct = (random.random((1000, 120)) < 0.7).repeat(3, axis=1)
    intervals = np.array([bootstrap.interval(row) for row in accuracies(correct, weights)])
    assert 0.925 < ((intervals[:, 0] <= 0.7) & (intervals[:, 1] >= 0.7)).mean() < 0.97


def rate_of_significance(positives, prevalence, most_cases, seeds, luck, lead=0.0, studies=400):
    """Of two methods' macro F1. `luck` is the spread of a seed's skill, beside a noise of 1."""
    random, count = np.random.default_rng(3), round(positives / prevalence)
    patients = np.arange(count).repeat(random.integers(1, most_cases + 1, count))
    ill = patients < positives
    weights = bootstrap.patient_weights(list(map(str, patients)), random, 500)
    sizes, rejected = (weights[ill].sum(axis=0), weights[~ill].sum(axis=0)), []
    for _ in range(studies):
        ease, scores = 1 + 0.7 * random.normal(size=count), []
        for skill in (lead, 0):
            of_method = (skill + ease + 0.5 * random.normal(size=count))[patients]
            of_seed = luck * random.normal(size=(seeds, 1))
            right = of_method + of_seed + 0.5 * random.normal(size=(seeds, len(patients))) > 0
            hits = [np.float32(right[:, group]) @ weights[group] for group in (ill, ~ill)]
            errors = sum(sizes) - sum(hits)
            scores.append(sum(h / np.maximum(2 * h + errors, 1) for h in hits))
        of_a_class = stats.hmean([positives, count - positives])
        rejected.append(
            bootstrap.p_value(bootstrap.paired_differences(*scores, of_a_class, random))
        )
    return np.mean(np.array(rejected) < 0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "luck"), [(2, 0.12), (3, 0.12), (5, 0.12), (5, 0), (10, 0)])
@pytest.mark.parametrize("cohort", [(10, 0.5, 1), (10, 0.02, 1), (30, 0.2, 5), (300, 0.5, 1)])
def test_equal_methods_rarely_differ_although_seeds_do(cohort, seeds, luck):
    assert rate_of_significance(*cohort, seeds, luck) <= 0.06


def test_a_better_method_is_found_but_not_on_one_seed():
    assert rate_of_significance(100, 0.5, 1, 5, 0.12, lead=0.6, studies=50) > 0.8
    assert rate_of_significance(100, 0.5, 1, 1, 0.12, lead=0.6, studies=5) == 0


def test_p_value_is_near_the_normal_ones():
    differences = np.random.default_rng(4).normal(1.5, 1, 100_000)
    assert bootstrap.p_value(differences) == pytest.approx(2 * stats.norm.sf(1.5), abs=0.005)
    assert bootstrap.p_value(np.zeros(100)) == 1


def test_holm():
    adjusted = bootstrap.holm(np.array([0.04, 0.01, 0.03, 0.6, 0.005]))
    assert adjusted.tolist() == pytest.approx([0.09, 0.04, 0.09, 0.6, 0.025])
