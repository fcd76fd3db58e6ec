import numpy as np
import pytest
from scipy.special import softmax
from sklearn.calibration import _SigmoidCalibration
from sklearn.metrics import brier_score_loss

from anomexpert.evaluation import calibration

CONFIDENCE = np.array([0.95, 0.92, 0.85, 0.85, 0.72, 0.55])
PROBABILITIES, LABELS = np.c_[CONFIDENCE, 1 - CONFIDENCE], np.array([0, 0, 0, 1, 0, 1])


def test_calibration_undoes_a_known_overconfidence_and_bias():
    random = np.random.default_rng(0)
    logits, bias = 2 * random.normal(size=(20_000, 4)), np.array([3.0, 0, -1, -2])
    labels = random.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    temperature, intercepts = calibration.fit_calibration(3 * (logits + bias), labels)
    assert temperature == pytest.approx(3, rel=0.03)
    assert intercepts == pytest.approx(-bias, abs=0.1)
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


@pytest.mark.parametrize("separation", [1, 30])
def test_two_classes_get_scikit_learns_platt_scaling(separation):
    labels = np.repeat([0, 1], [50, 8])
    scores = separation * labels + np.random.default_rng(0).normal(size=58)
    logits = np.c_[np.zeros(58), scores]
    temperature, intercepts = calibration.fit_calibration(logits, labels)
    theirs = _SigmoidCalibration().fit(scores, labels).predict(scores)
    ours = softmax(logits / temperature + intercepts, axis=1)[:, 1]
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_calibration_never_reverses_a_ranking():
    logits = np.c_[np.zeros(6), np.arange(6.0)]
    assert calibration.fit_calibration(logits, np.repeat([1, 0], 3))[0] == pytest.approx(100)
