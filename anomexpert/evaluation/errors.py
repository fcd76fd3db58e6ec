"""How far the estimates of a number lie from the true values."""

import numpy as np

from anomexpert.evaluation.accuracy import Estimate
from anomexpert.evaluation.bootstrap import Array, expanded, interval, patient_weights

NUMBER_METRICS = ("mae", "correlation", "coverage")
COMPARED_FOR_A_NUMBER = NUMBER_METRICS[:2]
"""Those by which one model is better than another."""
LIMITS_OF_AGREEMENT = 1.96
"""In standard deviations of the errors."""


def error_metrics(estimates: Array, truth: Array, weights: Array) -> dict[str, Array]:
    """The mean absolute error and Pearson's correlation, for each column of `weights`."""
    estimates, truth = estimates.astype(float), truth.astype(float)
    return {
        "mae": weighted_means(np.abs(estimates - truth), weights),
        "correlation": correlations(estimates, truth, weights),
    }


def coverage(low: Array, high: Array, truth: Array, weights: Array) -> Array:
    """The share of the true values that lie within their interval. NaN without intervals."""
    is_within = np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high))
    return weighted_means(is_within, weights)


def weighted_means(values: Array, weights: Array) -> Array:
    """The mean of (cases,) values under each column of (cases, resamples) weights."""
    return np.asarray(values.astype(float) @ weights / weights.sum(axis=0, dtype=float))


def covariances(first: Array, second: Array, weights: Array) -> Array:
    first, second = first - first.mean(), second - second.mean()
    product_of_means = weighted_means(first, weights) * weighted_means(second, weights)
    return np.asarray(weighted_means(first * second, weights) - product_of_means)


def correlations(first: Array, second: Array, weights: Array) -> Array:
    """NaN where all values of either side are equal."""

    def spreads(values: Array) -> Array:
        variances = covariances(values, values, weights)
        is_constant = variances <= 1e-14 * np.square(values).mean()
        return np.asarray(np.sqrt(np.where(is_constant, np.nan, variances)))

    found = covariances(first, second, weights) / (spreads(first) * spreads(second))
    return np.asarray(found.clip(-1, 1))


def agreement(estimates: Array, truth: Array, patients: Array) -> dict[str, Estimate]:
    """`error_metrics`, and Bland and Altman's bias and limits, with intervals over patients."""
    weights, errors = _sample_and_resamples(patients), estimates - truth
    bias, count = weighted_means(errors, weights), len(errors)
    variances = covariances(errors, errors, weights).clip(min=0) * count / (count - 1 or np.nan)
    reach = LIMITS_OF_AGREEMENT * np.sqrt(variances)
    scores = error_metrics(estimates, truth, weights)
    scores |= {"bias": bias, "lower_limit": bias - reach, "upper_limit": bias + reach}
    return {
        name: resampled_estimate(name, values[0], values[1:], len(set(patients)))
        for name, values in scores.items()
    }


def error_difference(first: Array, second: Array, truth: Array, patients: Array) -> Estimate:
    """The mean absolute error of the first estimates less that of the second, paired."""
    differences = np.abs(first - truth) - np.abs(second - truth)
    means = weighted_means(differences, _sample_and_resamples(patients))
    return resampled_estimate("difference", means[0], means[1:], len(set(patients)))


def resampled_estimate(metric: str, value: float, resampled: Array, patients: int) -> Estimate:
    """The central 95% of the resamples, widened for few patients. One patient gives no interval."""
    if patients < 2 or np.isnan(value):
        return Estimate(float(value), np.nan, np.nan)
    random = np.random.default_rng(1)
    if metric == "correlation":  # On Fisher's scale, widening cannot carry it past 1.
        stretched = np.arctanh(resampled.clip(-1 + 1e-9, 1 - 1e-9))
        low, high = np.tanh(interval(expanded(stretched, patients, random))).tolist()
    else:
        low, high = interval(expanded(resampled, patients, random))
    return Estimate(float(value), max(low, 0) if metric == "mae" else low, high)


def _sample_and_resamples(patients: Array) -> Array:
    resamples = patient_weights(patients.tolist(), np.random.default_rng(0))
    return np.asarray(np.c_[np.ones(len(patients)), resamples])
