"""The diagnostic accuracy of one yes-or-no question, with intervals that resample patients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from anomexpert.evaluation.bootstrap import Array, interval, ordered_pairs

MEASURES = ("sensitivity", "specificity", "ppv", "npv", "auc")


class Estimate(NamedTuple):
    """With its 95% interval. All are NaN if the cases leave it undefined."""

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
        members = np.stack([hits & among, among])
        found, total = (members.astype(np.float32) @ self.weights).astype(float)
        with np.errstate(invalid="ignore"):
            value, resampled = members[0].sum() / among.sum(), found / total
        return estimate(value, resampled, self.count_patients(among))

    def auc(self, scores: Array, present: Array) -> Estimate:
        def area(weights: Array) -> Array:
            pairs = weights[present].sum(0, dtype=float) * weights[~present].sum(0, dtype=float)
            with np.errstate(invalid="ignore"):
                return np.asarray(ordered_pairs(scores, present, weights) / pairs)

        # So many pairs of a patient with and one without have no patient in common.
        independent_pairs = min(self.count_patients(present), self.count_patients(~present))
        value = area(np.ones((len(scores), 1), np.float32)).item()
        return estimate(value, area(self.weights), independent_pairs)

    def accuracy(self, present: Array, called: Array, scores: Array) -> dict[str, Estimate]:
        return {
            "sensitivity": self.share(called, present),
            "specificity": self.share(~called, ~present),
            "ppv": self.share(present, called),
            "npv": self.share(~present, ~called),
            "auc": self.auc(scores, present),
        }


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
    """That of Clopper and Pearson."""
    low = special.betaincinv(hits, trials - hits + 1, 0.025) if hits > 0 else 0
    high = special.betaincinv(hits + 1, trials - hits, 0.975) if hits < trials else 1
    return float(low), float(high)


def curve_counts(scores: Array, present: Array) -> tuple[Array, Array, Array]:
    """Each distinct score, falling, and the true and the false positives that reach it."""
    negated, level = np.unique(-scores, return_inverse=True)
    true, false = (np.bincount(level, group).cumsum() for group in (present, ~present))
    return -negated, true, false


def calibration_curve(probabilities: Array, present: Array) -> tuple[Array, Array]:
    """Mean probability and observed share, in up to ten groups of ten or more cases by rank."""
    groups = int(np.clip(len(present) // 10, 1, 10))
    edges = np.quantile(probabilities, np.linspace(0, 1, groups + 1)[1:-1])
    _, group = np.unique(edges.searchsorted(probabilities), return_inverse=True)
    cases = np.bincount(group)
    return np.bincount(group, probabilities) / cases, np.bincount(group, present) / cases
