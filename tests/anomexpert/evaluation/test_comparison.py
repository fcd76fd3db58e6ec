import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from anomexpert.evaluation import bootstrap, comparison
from anomexpert.evaluation.accuracy import Sample


def model_and_reader(count=600):
    """Made by a formula, so that the values from R hold whatever NumPy's generators do."""
    index = np.arange(1, count + 1)
    shared, own, other = (stats.norm.ppf((index * k % 601) / 601) for k in (37, 211, 149))
    present = index % 3 == 0
    model = (1.4 * present + 0.6 * shared + 0.8 * own).round(2)
    return present, model, (2.5 + 1.8 * present + 0.6 * shared + 0.8 * other).round().clip(1, 5)


def test_the_aucs_and_their_paired_interval_are_those_of_proc():
    """pROC 1.18: auc, ci.auc, roc.test(paired = TRUE), and coords at the reader's sensitivity."""
    present, model, reader = model_and_reader()
    sample = Sample(np.arange(600))
    for found, theirs in [
        (sample.auc(model, present), (0.836113, 0.802686, 0.869539)),
        (sample.auc(reader, present), (0.874381, 0.846641, 0.902122)),
    ]:
        assert found.value == pytest.approx(theirs[0], abs=1e-6)
        assert found == pytest.approx(theirs, abs=0.01)  # Ours is on the logit scale, or wider.
    difference = sample.auc_difference(model, reader, present)
    # Ours takes Student's t in place of the normal distribution.
    assert difference == pytest.approx((-0.038269, -0.072883, -0.003654), abs=3e-4)
    weights = bootstrap.patient_weights(list(map(str, range(600))), np.random.default_rng(0))
    ours, lead = comparison.specificity_at_same_sensitivity(model, reader >= 4, present, weights)
    assert ours.value == pytest.approx(0.7175)
    assert lead.value == pytest.approx(ours.value - (reader[~present] < 4).mean())


def test_a_patients_copied_cases_do_not_narrow_a_difference():
    present, model, reader = model_and_reader()
    thrice = np.arange(600).repeat(3)
    found = Sample(thrice).auc_difference(model[thrice], reader[thrice], present[thrice])
    assert found == pytest.approx(Sample(np.arange(600)).auc_difference(model, reader, present))


def test_two_perfect_scores_may_still_differ():
    present = np.arange(30) < 10
    found = Sample(np.arange(30)).auc_difference(1.0 * present, 2.0 * present, present)
    assert found.low < -0.1 and found.value == 0 and found.high > 0.1


def test_a_resample_is_scored_like_its_repeated_cases():
    present, model, reader = model_and_reader()
    counts = np.random.default_rng(0).poisson(1, 600)
    found, _ = comparison.specificity_at_same_sensitivity(
        model, reader >= 4, present, np.float32(counts[:, None])
    )
    present, model, reader = (array.repeat(counts) for array in (present, model, reader))
    false, true, _ = metrics.roc_curve(present, model, drop_intermediate=False)
    hits, without = (true * present.sum()).round(), (~present).sum()
    theirs, added = (reader[present] >= 4).sum(), stats.expon.median()
    alarms = [without * false[hits >= theirs + more].min() for more in (added, -added)]
    expected = 1 - (alarms[0] + added) / (without + added), 1 - alarms[1] / (without + added)
    assert found[1:] == pytest.approx(expected)


def test_the_combination_learns_from_both_and_not_from_its_own_patient():
    present, model, reader = model_and_reader()
    inputs = stats.norm.cdf(model), reader
    both = comparison.combined_out_of_fold(*inputs, present, np.arange(600))
    assert metrics.roc_auc_score(present, both) > metrics.roc_auc_score(present, reader) + 0.01
    # Fitted on the cases that it scores, it would find a signal in this noise.
    random, patients = np.random.default_rng(0), np.arange(20).repeat(5)
    areas = []
    for _ in range(20):
        noise = random.random((2, 20))[:, patients]
        scores = comparison.combined_out_of_fold(*noise, patients < 10, patients)
        areas.append(metrics.roc_auc_score(patients < 10, scores))
    assert np.mean(areas) < 0.55


def test_agreement_is_the_correlation_of_the_pairs_in_both_orders():
    _, first, second = model_and_reader()
    weights = bootstrap.patient_weights(list(map(str, range(600))), np.random.default_rng(0), 200)
    found = comparison.intraclass_correlation(first, second - 2.5, weights)
    both_orders = np.r_[first, second - 2.5], np.r_[second - 2.5, first]
    assert found.low < found.value == pytest.approx(stats.pearsonr(*both_orders).statistic)
    calls = [values > 0.5 for values in both_orders]
    kappa = comparison.intraclass_correlation(calls[0][:600], calls[1][:600], weights).value
    assert kappa == pytest.approx(metrics.cohen_kappa_score(*calls))


def test_an_auc_within_sites_gives_no_credit_for_their_prevalence():
    present, model, _ = model_and_reader()
    sites = np.where(present ^ (np.arange(600) % 5 == 0), "clinic", "screening")
    sample, knows_site = Sample(np.arange(600), sites), 1.0 * (sites == "clinic")
    assert metrics.roc_auc_score(present, knows_site) > 0.75
    assert sample.auc(knows_site, present).value == 0.5
    each = [metrics.roc_auc_score(present[s], model[s]) * s.mean() for s in sample.each_site()]
    assert sample.auc(model + knows_site, present).value == pytest.approx(sum(each), abs=1e-3)
    assert metrics.auc(*sample.roc(model, present)) == pytest.approx(sum(each), abs=3e-3)


def coverage(positives, prevalence, most_cases, areas, draws=400):
    """Of the difference of two AUCs, and of the lead in specificity at the second's sensitivity."""
    random, count = np.random.default_rng(0), round(positives / prevalence)
    patients = np.arange(count).repeat(random.integers(1, most_cases + 1, count))
    present, sample, covered = patients < positives, Sample(patients), []
    weights = bootstrap.patient_weights(list(map(str, patients)), random, 300)
    shifts = np.sqrt(2) * stats.norm.ppf(areas)
    cut = shifts[1] / 2
    truths = areas[0] - areas[1], stats.norm.cdf(shifts[0] - cut) - stats.norm.cdf(cut)
    for _ in range(draws):
        noise = 0.7 * random.normal(size=count) + 0.5 * random.normal(size=(2, count))
        noise = noise[:, patients] + np.sqrt(0.26) * random.normal(size=(2, len(patients)))
        first, second = shifts[:, None] * present + noise
        found = (
            sample.auc_difference(first, second, present),
            comparison.specificity_at_same_sensitivity(first, second > cut, present, weights)[1],
        )
        covered.append([f.low <= t <= f.high for f, t in zip(found, truths, strict=True)])
    return np.mean(covered, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("areas", [(0.8, 0.8), (0.98, 0.9)])
@pytest.mark.parametrize("cohort", [(10, 0.5, 1), (10, 0.02, 1), (30, 0.2, 5), (300, 0.5, 1)])
def test_the_paired_intervals_cover_the_truth(cohort, areas):
    assert coverage(*cohort, areas).min() >= 0.93
