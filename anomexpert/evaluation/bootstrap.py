"""Intervals and paired tests, by resampling patients.

A resample is a column of weights: how often each case's patient was drawn.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
Array = NDArray[Any]


def patient_weights(
    patients: Sequence[str], random: np.random.Generator, resamples: int = RESAMPLES
) -> Array:
    """(cases, resamples). A patient's cases are drawn together."""
    names, patient_of = np.unique(patients, return_inverse=True)
    draws = random.multinomial(len(names), np.full(len(names), 1 / len(names)), resamples)
    return np.ascontiguousarray(draws.T[patient_of], dtype=np.float32)


def grade_metrics(grades: Array, predicted: Array, count: int, weights: Array) -> dict[str, Array]:
    """Cohen's kappa with quadratic weights, and the mean absolute error in steps of the scale."""
    shares = weights / weights.sum(axis=0, dtype=float)
    # The mean squared distance of a true and a predicted grade that are drawn independently.
    scale = np.arange(count)
    true, called = ((values == scale[:, None]) @ shares for values in (grades, predicted))
    by_chance = np.einsum("ij,ir,jr->r", (scale[:, None] - scale) ** 2, true, called)
    with np.errstate(invalid="ignore"):
        kappa = 1 - (predicted - grades) ** 2 @ shares / by_chance
    return {"kappa": kappa, "mae": np.abs(predicted - grades) @ shares}


def macro_metrics(
    probabilities: Array, truth: Array, calls: Array, weights: Array
) -> dict[str, Array]:
    """The paper's five metrics of (cases, classes) arrays, for every column of `weights` at once.

    A case is accurate if its whole row is right. Precision, recall and F1 are averaged over the
    classes that some case has, as scikit-learn does when it is given those as `labels`. A call of
    any other class still costs the case's true class its recall.
    """
    accuracy = (truth == calls).all(axis=1) @ weights / weights.sum(axis=0, dtype=float)
    occurs = truth.any(axis=0)
    is_true, is_called = (array.T[occurs].astype(np.float32) for array in (truth, calls))
    true, called, hits = (
        (members @ _after_the_sample(weights)).astype(float)
        for members in (is_true, is_called, is_true * is_called)
    )

    def mean_share(numerator: Array, denominator: Array) -> Array:
        return _mean_over_classes(np.where(true > 0, numerator / denominator.clip(min=1), np.nan))

    return {
        "accuracy": accuracy,
        "precision": mean_share(hits, called),
        "recall": mean_share(hits, true),
        "f1": mean_share(2 * hits, true + called),
        "auc": macro_auc(probabilities, truth, weights),
    }


def macro_auc(
    probabilities: Array, truth: Array, weights: Array, sites: Array | None = None
) -> Array:
    """Each class against the rest, averaged over the classes that have an AUC."""
    columns, weights = zip(probabilities.T, truth.T, strict=True), _after_the_sample(weights)
    return _mean_over_classes(np.stack([auc(*column, weights, sites) for column in columns]))


def auc(scores: Array, present: Array, weights: Array, sites: Array | None = None) -> Array:
    """One AUC for each column of `weights`, or NaN where there is no pair to compare.

    With `sites`, cases are compared within their site, and the sites count by their cases.
    """
    sites = np.zeros(len(scores)) if sites is None else sites
    total, cases = np.zeros((2, weights.shape[1]))
    for site in (sites == name for name in np.unique(sites)):
        having, lacking = (
            weights[site & group].sum(0, dtype=float) for group in (present, ~present)
        )
        pairs, ordered = (
            having * lacking,
            _ordered_pairs(scores[site], present[site], weights[site]),
        )
        total += (having + lacking) * ordered / pairs.clip(min=1)
        cases += (having + lacking) * (pairs > 0)
    return np.asarray(total / np.where(cases > 0, cases, np.nan))


def _after_the_sample(weights: Array) -> Array:
    """Put a column for the sample itself before the resamples."""
    return np.asarray(np.c_[np.ones(len(weights), np.float32), weights])


def _mean_over_classes(scores: Array) -> Array:
    """From (classes, 1 + resamples) scores, of which the first column is the sample's.

    The classes are the same in every resample. One that a resample has no case of keeps its own
    score, since leaving out a hard, rare class would raise the mean.
    """
    scores = scores[~np.isnan(scores[:, 0])]
    filled = np.where(np.isnan(scores), scores[:, :1], scores)[:, 1:]
    return np.asarray(filled.sum(axis=0) / (len(filled) or np.nan))


def _ordered_pairs(scores: Array, positive: Array, weights: Array) -> Array:
    """The weight of the (positive, negative) pairs in the right order; a tie counts half."""
    negatives = np.flatnonzero(~positive)
    negatives = negatives[scores[negatives].argsort()]
    below = np.zeros((len(negatives) + 1, weights.shape[1]), np.float32)
    weights[negatives].cumsum(axis=0, out=below[1:])
    first = scores[negatives].searchsorted(scores[positive], "left")
    last = scores[negatives].searchsorted(scores[positive], "right")
    return np.asarray((weights[positive] * (below[first] + below[last])).sum(0, dtype=float) / 2)


def interval(resampled: Array) -> tuple[float, float]:
    """The central 95% of the resamples in which the metric is defined."""
    defined = resampled[~np.isnan(resampled)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)


def paired_differences(
    first: Array, second: Array, patients: float, random: np.random.Generator
) -> Array:
    """Resampled differences of the means of two (seeds, resamples) scores on the same resamples.

    A lucky seed must not pass for a better method. So each mean is moved by its standard error over
    the seeds, times a draw from Student's t, as in the test of Behrens and Fisher. Resampling so
    few seeds would understate their spread. One seed has none, and leaves the result undefined.
    """

    def luck_of_seeds(scores: Array) -> Array:
        seeds, resamples = scores.shape
        if seeds == 1:
            return np.full(resamples, np.nan)
        of_each_seed = np.ma.masked_invalid(scores).mean(axis=1).filled(np.nan)
        error = of_each_seed.std(ddof=1) / np.sqrt(seeds)
        return np.asarray(error * random.standard_t(seeds - 1, resamples))

    over_patients = expanded(first.mean(axis=0) - second.mean(axis=0), patients, random)
    return np.asarray(over_patients + luck_of_seeds(first) - luck_of_seeds(second))


def expanded(resampled: Array, patients: float, random: np.random.Generator) -> Array:
    """Resamples of few patients spread too little. This gives them the tails of Student's t."""
    centre, patients = np.ma.masked_invalid(resampled).mean(), max(patients, 2)
    factors = np.sqrt(patients / random.chisquare(patients - 1, len(resampled)))
    return np.asarray(np.ma.filled(centre + factors * (resampled - centre), np.nan))


def p_value(differences: Array) -> float:
    """Two-sided: twice the share of resamples on the rarer side of zero. NaN without any."""
    defined = differences[~np.isnan(differences)]
    if not len(defined):
        return np.nan
    rarer = min((defined <= 0).sum(), (defined >= 0).sum())
    return min(1.0, 2 * (float(rarer) + 1) / (len(defined) + 1))


def holm(p_values: Array) -> Array:
    """Holm's correction for testing them all."""
    order = p_values.argsort()
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1))
