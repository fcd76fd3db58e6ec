"""The diagnostic accuracy of one yes-or-no question, with intervals that resample patients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from anomexpert.evaluation.bootstrap import Array, interval, ordered_pairs

MEASURES = ("sensitivity", "specificity", "ppv", "npv", "auc")


class Estimate(NamedTuple):
    """A value with its 95% interval. All are NaN if the cases leave it undefined."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Sample:
    """Each case's patient, and its row of `patient_weights`."""

    patients: Array
    weights: Array

    def part(self, chosen: Array) -> "Sample":
        return Sample(self.patients[chosen], self.weights[chosen])

    def count_patients(self, chosen: Array) -> int:
        return len(set(self.patients[chosen]))

    def share(self, hits: Array, among: Array) -> Estimate:
        """Of the cases `among`, the share that are `hits`."""
        value = _share(hits, among, _once(hits)).item()
        return estimate(value, _share(hits, among, self.weights), self.count_patients(among))

    def auc(self, scores: Array, present: Array) -> Estimate:
        # So many pairs of a patient with and one without have no patient in common.
        independent_pairs = min(self.count_patients(present), self.count_patients(~present))
        value = _area(scores, present, _once(scores)).item()
        return estimate(value, _area(scores, present, self.weights), independent_pairs)

    def accuracy(self, present: Array, called: Array, scores: Array) -> dict[str, Estimate]:
        shares = {name: self.share(*groups) for name, groups in _groups(present, called).items()}
        return shares | {"auc": self.auc(scores, present)}


def detection_metrics(present: Array, called: Array, scores: Array) -> dict[str, float]:
    """The measures without their intervals, and F1. What the cases leave undefined is NaN."""
    once = _once(scores)
    found = {name: _share(*groups, once) for name, groups in _groups(present, called).items()}
    both_ways = np.r_[called, present], np.r_[present, called]
    found |= {"f1": _share(*both_ways, np.r_[once, once]), "auc": _area(scores, present, once)}
    return {name: value.item() for name, value in found.items()}


def _groups(present: Array, called: Array) -> dict[str, tuple[Array, Array]]:
    """Each measure is the share of the first group among the second."""
    return {
        "sensitivity": (called, present),
        "specificity": (~called, ~present),
        "ppv": (present, called),
        "npv": (~present, ~called),
    }


def _once(cases: Array) -> Array:
    return np.ones((len(cases), 1), np.float32)


def _share(hits: Array, among: Array, weights: Array) -> Array:
    found, total = (np.stack([hits & among, among]).astype(np.float32) @ weights).astype(float)
    with np.errstate(invalid="ignore"):
        return np.asarray(found / total)


def _area(scores: Array, present: Array, weights: Array) -> Array:
    pairs = weights[present].sum(0, dtype=float) * weights[~present].sum(0, dtype=float)
    with np.errstate(invalid="ignore"):
        return np.asarray(ordered_pairs(scores, present, weights) / pairs)


def estimate(value: float, resampled: Array, patients: int) -> Estimate:
    """The percentile interval, unless it is a point.

    Five of five are right in every resample, which does not make 100% certain. Such a share gets
    the exact binomial interval for that many patients.
    """
    if np.isnan(value):
        return Estimate(np.nan, np.nan, np.nan)
    low, high = interval(resampled)
    if not low < high:
        low, high = exact_interval(value * patients, patients)
    return Estimate(float(value), low, high)


def exact_interval(hits: float, trials: int) -> tuple[float, float]:
    """The 95% interval of Clopper and Pearson."""
    low = special.betaincinv(hits, trials - hits + 1, 0.025) if hits > 0 else 0
    high = special.betaincinv(hits + 1, trials - hits, 0.975) if hits < trials else 1
    return float(low), float(high)
