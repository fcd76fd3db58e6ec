import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from anomexpert.errors import InputError
from anomexpert.evaluation.accuracy import Sample
from anomexpert.evaluation.thresholds import ThresholdRule


def sample(patients):
    return Sample(np.array(patients))


def cases(count, seed=0, decimals=2):
    """Rounded, so that scores tie."""
    random = np.random.default_rng(seed)
    present = random.random(count) < 0.4
    return present, (0.25 * present + 0.7 * random.random(count) + 0.02).round(decimals)


def test_the_measures_are_those_of_scikit_learn():
    present, scores = cases(150)
    called = scores > 0.5
    found = sample(range(150)).accuracy(present, called, scores)
    assert {name: estimate.value for name, estimate in found.items()} == pytest.approx(
        {
            "sensitivity": metrics.recall_score(present, called),
            "specificity": metrics.recall_score(present, called, pos_label=False),
            "ppv": metrics.precision_score(present, called),
            "npv": metrics.precision_score(present, called, pos_label=False),
            "auc": metrics.roc_auc_score(present, scores),
        }
    )


def test_intervals_are_scipys_over_patients_however_many_cases_each_has():
    present, scores = cases(150)
    fivefold = np.repeat(np.arange(150), 5)
    found = sample(fivefold).accuracy(present[fivefold], scores[fivefold] > 0.5, scores[fivefold])

    def measures(has, score):
        u = stats.rankdata(score)[has].sum() - has.sum() * (has.sum() + 1) / 2
        return (score[has] > 0.5).mean(), has[score > 0.5].mean(), u / has.sum() / (~has).sum()

    theirs = stats.bootstrap(
        (np.arange(150),),
        lambda drawn: measures(present[drawn], scores[drawn]),
        n_resamples=2000,
        method="percentile",
        vectorized=False,
        rng=1,
    ).confidence_interval
    ours = np.array([found[name][1:] for name in ("sensitivity", "ppv", "auc")])
    assert ours == pytest.approx(np.transpose(theirs), abs=0.03)


def test_a_perfect_score_is_as_uncertain_as_its_patients_are_few():
    present = np.repeat([True, False], [10, 30])
    found = sample(np.arange(40) // 2).accuracy(present, present, present.astype(float))
    assert found["sensitivity"] == pytest.approx((1, *stats.binomtest(5, 5).proportion_ci()))
    assert found["specificity"] == pytest.approx((1, *stats.binomtest(15, 15).proportion_ci()))
    assert found["auc"].low < 0.8


@pytest.mark.parametrize(("hits", "trials"), [(19, 20), (59, 60), (60, 60), (0, 7), (40, 100)])
def test_with_one_case_a_patient_a_share_has_the_exact_interval(hits, trials):
    found = sample(range(trials)).share(np.arange(trials) < hits, np.ones(trials, bool))
    assert found[1:] == pytest.approx(stats.binomtest(hits, trials).proportion_ci())


@pytest.mark.parametrize("cases_each", [1, 2, 3, 5])
def test_an_error_never_raises_the_lower_end(cases_each):
    patients, everyone = sample(np.arange(60) // cases_each), np.ones(60, bool)
    lows = [patients.share(np.arange(60) >= errors, everyone).low for errors in range(4)]
    assert lows == sorted(lows, reverse=True)


def coverage(positives, prevalence, most_cases, likeness, auc, draws):
    """Of binormal scores, whose share `likeness` of the variance is the patient's."""
    random, shift = np.random.default_rng(0), np.sqrt(2) * stats.norm.ppf(auc)
    truth = {"auc": auc, "sensitivity": stats.norm.cdf(shift / 2)}
    count, covered = round(positives / prevalence), []
    for _ in range(draws):
        patients = np.arange(count).repeat(random.integers(1, most_cases + 1, count))
        present = patients < positives
        scores = shift * present + np.sqrt(likeness) * random.normal(size=count)[patients]
        scores += np.sqrt(1 - likeness) * random.normal(size=len(patients))
        drawn = Sample(patients)
        found = drawn.auc(scores, present), drawn.share(scores > shift / 2, present)
        covered.append([f.low <= t <= f.high for f, t in zip(found, truth.values(), strict=True)])
    return np.mean(covered, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("auc", [0.8, 0.95, 0.98])
@pytest.mark.parametrize(("most_cases", "likeness"), [(1, 0), (5, 0.3), (5, 0.9)])
@pytest.mark.parametrize(
    ("positives", "prevalence"), [(10, 0.5), (10, 0.02), (30, 0.2), (300, 0.5)]
)
def test_the_intervals_cover_the_truth(positives, prevalence, most_cases, likeness, auc):
    found = coverage(positives, prevalence, most_cases, likeness, auc, draws=400)
    assert found.min() >= 0.93


def test_what_no_case_defines_is_nan():
    nobody = np.zeros(6, bool)
    found = sample(range(6)).accuracy(nobody, nobody, np.linspace(0, 0.4, 6))
    undefined = [name for name, estimate in found.items() if np.isnan(estimate).all()]
    assert undefined == ["sensitivity", "ppv", "auc"]


@pytest.mark.parametrize("seed", range(5))
def test_a_rule_finds_the_best_point_of_the_roc_curve(seed):
    present, scores = cases(80, seed)
    false, true, _ = metrics.roc_curve(present, scores, drop_intermediate=False)

    def reached(rule):
        called = scores >= ThresholdRule.parse(rule).threshold(scores, present, np.arange(80))
        return called[present].mean(), 1 - called[~present].mean()

    def least_share(count):
        """The lowest observed share that shows, with 80% confidence, that the true is 90%."""
        hits = range(1, count + 1)
        tests = (stats.binomtest(hit, count, 0.9, alternative="greater") for hit in hits)
        return next(test.statistic for test in tests if test.pvalue <= 0.2) - 1e-9

    sensitivity, specificity = reached("sensitivity=0.9")
    assert sensitivity >= least_share(present.sum())
    assert specificity == pytest.approx(1 - false[true >= least_share(present.sum())].min())
    sensitivity, specificity = reached("specificity=0.9")
    assert specificity >= least_share((~present).sum())
    assert sensitivity == pytest.approx(true[1 - false >= least_share((~present).sum())].max())
    assert sum(reached("youden")) - 1 == pytest.approx((true - false).max())


@pytest.mark.parametrize("text", ["Sensitivity = 0.95", "sensitivity=95%", " sensitivity=0,95"])
def test_a_rule_may_be_typed_in_several_ways(text):
    assert ThresholdRule.parse(text) == ThresholdRule("sensitivity", 0.95)


@pytest.mark.parametrize("text", ["sensitivity=95", "sensitivity=1", "ppv=0.9", "0.5", ""])
def test_another_rule_is_refused(text):
    with pytest.raises(InputError, match="operating_point is"):
        ThresholdRule.parse(text)
