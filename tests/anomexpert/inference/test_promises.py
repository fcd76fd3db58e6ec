"""Each promise of a decision rule, against seeded simulations. `pytest -s` prints the rates."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import expit

from anomexpert.inference.decision import DecisionRule, mean_rule
from anomexpert.inference.fitting import HeldOut, fit_decision
from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.tasks import TargetFormat, task_for

TASK = task_for(TargetFormat(), ["Normal", "ill"])
SHIFT = np.sqrt(2) * stats.norm.ppf(0.9)
"""Between the classes' scores, which gives an AUC of 0.9."""
QUANTILES = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
SIZES = [(10, 0.02), (16, 0.5), (19, 0.1), (40, 0.02), (40, 0.3), (300, 0.5)]
CLUSTERS = [(1, 0), (5, 0.3), (5, 1)]


def aiming_at(rule):
    return DecisionRule(operating_point=OperatingPoint(rule=rule))


def probabilities(scores):
    """Those of a model that trained with class weights, and is three times too sure."""
    logits = 3 * SHIFT * (scores - SHIFT / 2)
    return np.c_[expit(-logits), expit(logits)]


def draw(random, positives, prevalence, most_cases=1, likeness=0):
    """Binormal scores, whose share `likeness` of the variance is the patient's."""
    count = round(positives / prevalence)
    patients = np.arange(count).repeat(random.integers(1, most_cases + 1, count))
    is_ill = patients < positives
    scores = SHIFT * is_ill + np.sqrt(likeness) * random.normal(size=count)[patients]
    scores += np.sqrt(1 - likeness) * random.normal(size=len(patients))
    return scores, np.where(is_ill, "ill", "Normal").tolist(), patients.astype(str).tolist()


def fitted(random, *size, like=DecisionRule()):
    scores, labels, patients = draw(random, *size)
    return fit_decision(
        TASK, HeldOut(torch.tensor(probabilities(scores)).log(), labels, patients), like
    )


def applied(rule, scores):
    return rule.apply(TASK, TASK.logits_of(torch.tensor(probabilities(scores))))


@dataclass
class Rates:
    """In all new patients, for each draw of the held-out ones. The columns are Normal and ill."""

    right: np.ndarray
    missed: np.ndarray
    referred: np.ndarray
    stated: np.ndarray

    @classmethod
    def of(cls, rules, spread=1.0):
        rows = []
        for rule in rules:
            for target in (0, 1):
                found = applied(rule, target * SHIFT + spread * QUANTILES)
                is_right, is_referred = (
                    found.predicted.numpy() == target,
                    found.is_uncertain.numpy(),
                )
                stated = found.calibrated[:, 1].numpy()
                rows.append(np.mean([is_right, ~is_right & ~is_referred, is_referred, stated], 1))
        return cls(*np.reshape(rows, (-1, 2, 4)).transpose(2, 0, 1))


def within_chance_below(values, limit):
    return (values.mean(axis=0) <= limit + 2.5 * stats.sem(values)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("most_cases", "likeness"), CLUSTERS)
@pytest.mark.parametrize(("positives", "prevalence"), SIZES)
def test_referral_and_a_sensitivity_keep_their_promises(
    positives, prevalence, most_cases, likeness
):
    random, size = np.random.default_rng(0), (positives, prevalence, most_cases, likeness)
    aimed = [fitted(random, *size, like=aiming_at("sensitivity=0.9")) for _ in range(300)]
    plain = Rates.of(replace(rule, operating_point=OperatingPoint()) for rule in aimed)
    at_point = Rates.of(aimed)
    has_failed = at_point.right[:, 1] < 0.9
    shares = [1 - prevalence, prevalence]
    print(
        f"\n{size}: sensitivity reached {1 - has_failed.mean():.3f}, missed unreferred "
        f"{plain.missed.mean(0).round(3)}, referred {plain.referred.mean(0) @ shares:.2f}, "
        f"mean probability / prevalence {plain.stated.mean(0) @ shares / prevalence:.2f}"
    )
    assert (aimed[0].operating_point.confidence == 0.8) == (positives >= 16)
    assert positives < 16 or within_chance_below(has_failed, 0.2)
    assert any("for referral" in text for text in aimed[0].cautions(TASK)) == (positives < 19)
    assert within_chance_below(plain.missed, 0.05)
    assert within_chance_below(at_point.missed, 0.05)
    if positives >= 19:
        assert plain.referred.mean(0) @ shares < 0.75, "A model that refers all is of no use."
    assert plain.stated.mean(0) @ shares == pytest.approx(prevalence, rel=0.12)


@pytest.mark.slow
@pytest.mark.parametrize(("most_cases", "likeness"), CLUSTERS)
@pytest.mark.parametrize(("positives", "prevalence"), [(10, 0.1), (32, 0.5), (300, 0.5)])
def test_a_specificity_keeps_its_promise(positives, prevalence, most_cases, likeness):
    random, size = np.random.default_rng(0), (positives, prevalence, most_cases, likeness)
    rules = [fitted(random, *size, like=aiming_at("specificity=0.95")) for _ in range(300)]
    has_failed = Rates.of(rules).right[:, 0] < 0.95
    print(f"\n{size}: specificity reached {1 - has_failed.mean():.3f}")
    assert rules[0].operating_point.confidence == 0.8
    assert within_chance_below(has_failed, 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("positives", [10, 40, 300])
def test_a_calibrated_70_percent_means_that_after_class_weights(positives):
    random, shares = np.random.default_rng(0), np.array([0.9, 0.1])
    cases, stated = np.zeros(2), 0
    for _ in range(200):
        rule = fitted(random, positives, shares[1])
        for target in (0, 1):
            found = applied(rule, target * SHIFT + QUANTILES).calibrated[:, 1].numpy()
            band = found[(found >= 0.6) & (found <= 0.8)]
            cases[target] += shares[target] * len(band)
            stated += shares[target] * band.sum()
    print(f"\n{positives}: stated {stated / cases.sum():.3f}, ill {cases[1] / cases.sum():.3f}")
    assert cases[1] / cases.sum() == pytest.approx(stated / cases.sum(), abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("positives", [20, 100])
def test_a_rule_from_out_of_fold_scores_holds_for_the_folds_ensemble(positives):
    """A quarter of a member's variance is its own noise, which five members average."""
    random, missed, has_failed = np.random.default_rng(0), [], []
    shared = np.sqrt(0.75) * random.normal(size=(2000, 1))
    members = SHIFT + shared - shared.mean() + 0.5 * random.normal(size=(2000, 5))
    logits = TASK.logits_of(torch.tensor(np.mean([probabilities(m) for m in members.T], axis=0)))
    for _ in range(300):
        rule = fitted(random, positives, 0.2, like=aiming_at("sensitivity=0.9"))
        has_failed.append(rule.apply(TASK, logits).predicted.double().mean() < 0.9)
        found = replace(rule, operating_point=OperatingPoint()).apply(TASK, logits)
        missed.append(((found.predicted == 0) & ~found.is_uncertain).double().mean())
    print(f"\n{positives}: reached {1 - np.mean(has_failed):.3f}, missed {np.mean(missed):.3f}")
    assert np.mean(has_failed) <= 0.2
    assert np.mean(missed) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["single", "multilabel"])
def test_referral_protects_each_of_several_classes(kind):
    task, random = task_for(TargetFormat(kind), ["a", "b", "c", "d"]), np.random.default_rng(0)

    def cases(counts):
        labels = np.repeat([*task.class_names, "Normal"][: len(counts)], counts).tolist()
        truth = task.indicators(task.targets(labels).numpy())
        return torch.tensor(3 * (2.5 * truth + random.normal(size=truth.shape) - 1)), labels, truth

    normal = [100] if kind == "multilabel" else []
    logits, _, truth = cases([1000] * 4)
    missed = []
    for _ in range(200):
        held_out, labels, _ = cases([200, 40, 19, 19, *normal])
        patients = list(map(str, range(len(labels))))
        found = fit_decision(task, HeldOut(held_out, labels, patients)).apply(task, logits)
        is_safe = task.indicators(found.predicted.numpy()) | found.is_uncertain.numpy()[:, None]
        missed.append((truth & ~is_safe).sum(axis=0) / 1000)
    print(f"\n{kind}: missed unreferred {np.mean(missed, axis=0).round(3)}")
    assert within_chance_below(np.array(missed), 0.05)


@pytest.mark.parametrize(("target", "needed"), [(0.9, 16), (0.95, 32)])
def test_with_too_few_patients_nothing_is_promised_and_the_number_is_named(target, needed):
    random, like = np.random.default_rng(0), aiming_at(f"sensitivity={target}")
    enough, short = (fitted(random, n, 0.3, 5, like=like) for n in (needed, needed - 1))
    assert "with 80% confidence" in enough.promises(TASK)[0]
    assert not enough.operating_point.caution(TASK)
    assert short.operating_point.cases_with > needed
    assert "at least 9" not in short.promises(TASK)[0]
    assert f"have {needed - 1} patients labelled 'ill'" in short.cautions(TASK)[0]
    assert f"takes {needed} and" in short.cautions(TASK)[0]
    assert applied(short, np.array([-3.0, 4])).predicted.tolist() == [0, 1]


def test_a_class_with_few_patients_is_never_ruled_out():
    rule = fitted(np.random.default_rng(0), 6, 0.1)
    assert "each class other than ill" in rule.promises(TASK)[0]
    assert (
        "takes 19 held-out patients of a class, and there are 6 labelled 'ill'"
        in rule.cautions(TASK)[0]
    )
    assert applied(rule, np.array([-30.0, 30])).is_uncertain.tolist() == [True, False]
    enough = fitted(np.random.default_rng(0), 19, 0.1)
    assert applied(enough, np.array([-30.0, 30])).is_uncertain.tolist() == [False, False]


def test_without_an_operating_point_the_intercepts_change_no_prediction():
    task, random = task_for(TargetFormat(), ["a", "b", "c"]), np.random.default_rng(0)
    labels = np.repeat(task.class_names, [80, 15, 5]).tolist()
    logits = np.eye(3)[task.targets(labels)] + random.normal(size=(100, 3))
    rule = fit_decision(task, HeldOut(torch.tensor(logits), labels, list(map(str, range(100)))))
    found = rule.apply(task, torch.tensor(logits))
    assert found.predicted.tolist() == logits.argmax(axis=1).tolist()
    is_not_likeliest = found.calibrated.argmax(dim=1) != found.predicted
    assert is_not_likeliest.any()
    assert found.is_uncertain[is_not_likeliest].all()


@pytest.mark.parametrize(
    ("kind", "positive", "threshold", "label"),
    [
        ("single", "b", 0.25, "b"),
        ("single", "a", 0.7, "b"),
        ("multilabel", "c", 0.05, "a; c"),
        ("multilabel", "a", 0.7, "Normal"),
        ("multilabel", "any anomaly", 0.9, "Normal"),
        ("multilabel", "any anomaly", 0.7, "a"),
    ],
)
def test_the_prediction_follows_the_operating_point(kind, positive, threshold, label):
    task = task_for(TargetFormat(kind), ["a", "b", "c"])
    rule = DecisionRule(operating_point=OperatingPoint(positive, "youden", threshold))
    found = rule.apply(task, task.logits_of(torch.tensor([[0.6, 0.3, 0.1]])))
    assert task.labels(found.predicted) == [label]


def test_averaged_thresholds_promise_nothing():
    random = np.random.default_rng(0)
    rules = [fitted(random, 40, 0.5, like=aiming_at("sensitivity=0.9")) for _ in range(2)]
    assert not any("promises no" in text for text in rules[0].promises(TASK))
    assert ["promises no" in text for text in mean_rule(TASK, rules).promises(TASK)] == [True] * 2
