"""How far a model's confidence can be trusted, and how to correct it."""

import numpy as np
from scipy import optimize, special

from anomexpert.evaluation.bootstrap import Array

BINS = 10
# The factor on the logits stays above zero, so that calibration never reverses a ranking.
SLOPES = (0.01, 20.0)


def fit_calibration(logits: Array, labels: Array) -> tuple[float, Array]:
    """The temperature T and the intercepts b for which softmax(logits / T + b) fits best.

    This is Platt scaling, for any number of classes. Each of a class's n cases counts as only
    (n + 1) / (n + 2) sure, so a few cases without an error do not make the model certain.
    With cases of a single class, nothing is changed.
    """
    classes = logits.shape[1]
    if len(set(labels)) < 2:
        return 1.0, np.zeros(classes)
    doubt = 1 / (np.bincount(labels)[labels, None] + 2)
    targets = np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))
    # Standardised logits make the slope and the intercepts equally easy to find.
    centre = logits.mean(axis=0)
    centred = logits - centre
    centred -= centred.mean(axis=1, keepdims=True)
    spread = centred.std() or 1.0
    standard = centred / spread

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        logs = special.log_softmax(parameters[0] * standard + parameters[1:], axis=1)
        excess = np.exp(logs) - targets
        return -(targets * logs).sum(), np.r_[(excess * standard).sum(), excess.sum(axis=0)]

    bounds = [np.multiply(SLOPES, spread), *[(None, None)] * classes]
    start = np.r_[1, np.zeros(classes)]
    best = optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-12).x
    slope = float(best[0] / spread)
    intercepts = best[1:] - slope * centre
    return 1 / slope, intercepts - intercepts.mean()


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
