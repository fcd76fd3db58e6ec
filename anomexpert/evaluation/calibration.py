"""How far a model's confidence can be trusted, and where to stop trusting it."""

import numpy as np
from scipy import optimize, special

from anomexpert.evaluation.bootstrap import Array

BINS = 10
# A small validation set without an error would drive the temperature to zero.
TEMPERATURES = (0.5, 20.0)


def fit_temperature(logits: Array, labels: Array) -> float:
    """The T for which softmax(logits / T) has the least cross-entropy."""

    def cross_entropy(temperature: float) -> float:
        log_probabilities = special.log_softmax(logits / temperature, axis=1)
        return float(-log_probabilities[np.arange(len(labels)), labels].mean())

    return float(optimize.minimize_scalar(cross_entropy, bounds=TEMPERATURES).x)


def best_f1_threshold(probabilities: Array, is_present: Array) -> float:
    """Of the thresholds with the best F1, that nearest to a half; a half if F1 cannot tell."""
    if is_present.all() or not is_present.any():
        return 0.5
    levels = np.unique(np.r_[0, probabilities])
    candidates = np.r_[0.5, (levels[1:] + levels[:-1]) / 2]
    called = len(probabilities) - np.sort(probabilities).searchsorted(candidates)
    hits = is_present.sum() - np.sort(probabilities[is_present]).searchsorted(candidates)
    f1 = 2 * hits / (called + is_present.sum())
    best = candidates[f1 == f1.max()]
    return float(best[np.abs(best - 0.5).argmin()])


def reliability(probabilities: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Mean confidence, accuracy and cases of each tenth of confidence that has any."""
    confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    _, bins = np.unique(np.minimum(confidence * BINS, BINS - 1).astype(int), return_inverse=True)
    cases = np.bincount(bins)
    return np.bincount(bins, confidence) / cases, np.bincount(bins, correct) / cases, cases


def calibration_metrics(probabilities: Array, labels: Array) -> dict[str, float]:
    """The expected calibration error, and the Brier score summed over the classes."""
    confidence, accuracy, cases = reliability(probabilities, labels)
    errors = probabilities - np.eye(probabilities.shape[1])[labels]
    return {
        "ece": float(np.average(np.abs(confidence - accuracy), weights=cases)),
        "brier": float((errors**2).sum(axis=1).mean()),
    }


def risk_coverage(probabilities: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Each distinct confidence, falling; the share of cases that reach it; and their error rate."""
    negated, level = np.unique(-probabilities.max(axis=1), return_inverse=True)
    kept = np.bincount(level).cumsum()
    wrong = np.bincount(level, probabilities.argmax(axis=1) != labels).cumsum()
    return -negated, kept / len(labels), wrong / kept


def referral_threshold(probabilities: Array, labels: Array, accuracy: float) -> float:
    """The lowest threshold at which the cases that reach it have this accuracy; at least a half.

    If there is none, every case is to be referred, and the threshold is above any probability.
    """
    confidence, _, risk = risk_coverage(probabilities, labels)
    enough = confidence[risk <= 1 - accuracy + 1e-9]
    if len(enough) == 0:
        return 2.0
    # With no case left to refer, the least confidence seen is no reason to refer a lower one.
    return 0.5 if enough[-1] == confidence[-1] else max(0.5, float(enough[-1]))
