import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import brier_score_loss

from anomexpert.evaluation import calibration

CONFIDENCE = np.array([0.95, 0.92, 0.85, 0.85, 0.72, 0.55])
PROBABILITIES, LABELS = np.c_[CONFIDENCE, 1 - CONFIDENCE], np.array([0, 0, 0, 1, 0, 1])


def test_the_temperature_undoes_a_known_overconfidence():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(20_000, 4))
    labels = random.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    assert calibration.fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.03)
    probabilities = softmax(3 * logits, axis=1)
    assert calibration.calibration_metrics(probabilities, labels)["brier"] == pytest.approx(
        brier_score_loss(labels, probabilities)
    )


def test_calibration_error():
    expected = (2 * 0.065 + 2 * 0.35 + 0.28 + 0.55) / 6
    assert calibration.calibration_metrics(PROBABILITIES, LABELS)["ece"] == pytest.approx(expected)


def test_risk_and_coverage_keep_ties_together():
    _, coverage, risk = calibration.risk_coverage(PROBABILITIES, LABELS)
    assert (6 * coverage).tolist() == pytest.approx([1, 2, 4, 5, 6])
    assert risk.tolist() == pytest.approx([0, 0, 1 / 4, 1 / 5, 2 / 6])


@pytest.mark.parametrize(("accuracy", "threshold"), [(0.95, 0.92), (0.8, 0.72), (0.6, 0.5)])
def test_the_threshold_keeps_as_many_cases_as_the_accuracy_allows(accuracy, threshold):
    assert calibration.referral_threshold(PROBABILITIES, LABELS, accuracy) == threshold


def test_a_model_that_is_never_accurate_enough_refers_everything():
    assert calibration.referral_threshold(PROBABILITIES, 1 - LABELS, 0.9) > 1
