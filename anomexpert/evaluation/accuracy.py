"""The diagnostic accuracy of one yes-or-no question, with intervals over patients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from anomexpert.evaluation.bootstrap import Array, ordered_pairs

MEASURES = ("sensitivity", "specificity", "ppv", "npv", "auc")
# Few errors cannot show how far a patient's errors go together. So the estimate of that starts as
# if this many had been seen, which all went together.
_ASSUMED_ERRORS = 8


class Estimate(NamedTuple):
    """A value with its 95% interval. All are NaN if the cases leave it undefined."""

    value: float
    low: float
    high: float


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Sample:
    """Each case's patient."""

    patients: Array

    def part(self, chosen: Array) -> "Sample":
        return Sample(self.patients[chosen])

    def count_patients(self, chosen: Array) -> int:
        return len(set(self.patients[chosen]))

    def share(self, hits: Array, among: Array) -> Estimate:
        """Of the cases `among`, the share that are `hits`.

        The interval is Korn and Graubard's: the exact one for the effective number of cases. With
        one case a patient, that is the number of cases.
        """
        hits, count = hits[among], among.sum()
        if not count:
            return UNDEFINED
        share, patient_of = hits.mean(), np.unique(self.patients[among], return_inverse=True)[1]
        between_patients = np.square(np.bincount(patient_of, hits - share)).sum()
        if_together = np.square(np.bincount(patient_of)).sum() / count
        if_independent = count * share * (1 - share)
        design_effect = (between_patients + _ASSUMED_ERRORS * if_together) / (
            if_independent + _ASSUMED_ERRORS
        )
        effective = count / max(design_effect, 1)
        return Estimate(float(share), *exact_interval(share * effective, effective))

    def auc(self, scores: Array, present: Array) -> Estimate:
        """The interval spans two. DeLong's alone is too narrow if few cases are out of order."""
        value = _area(scores, present)
        if np.isnan(value):
            return UNDEFINED
        sizes = self.count_patients(present), self.count_patients(~present)
        ends = [_newcombe_low(value, *sizes), 1 - _newcombe_low(1 - value, *sizes)]
        if 0 < value < 1 and min(sizes) > 1:
            spread = stats.t.ppf(0.975, min(sizes) - 1) * self._delong_error(scores, present)
            on_logit_scale = np.array([-spread, spread]) / (value * (1 - value))
            ends += list(special.expit(special.logit(value) + on_logit_scale))
        return Estimate(value, float(min(ends)), float(max(ends)))

    def _delong_error(self, scores: Array, present: Array) -> float:
        """The AUC's standard error, with a patient's cases summed as in Obuchowski (1997)."""
        ranks, influence = stats.rankdata(scores), np.empty(len(scores))
        for group, sign in ((present, 1), (~present, -1)):
            others_below = (ranks[group] - stats.rankdata(scores[group])) / (~group).sum()
            patients = self.count_patients(group)
            scale = sign * np.sqrt(patients / (patients - 1)) / group.sum()
            influence[group] = scale * (others_below - others_below.mean())
        patient_of = np.unique(self.patients, return_inverse=True)[1]
        return float(np.linalg.norm(np.bincount(patient_of, influence)))

    def accuracy(self, present: Array, called: Array, scores: Array) -> dict[str, Estimate]:
        shares = {name: self.share(*groups) for name, groups in _groups(present, called).items()}
        return shares | {"auc": self.auc(scores, present)}


def detection_metrics(present: Array, called: Array, scores: Array) -> dict[str, float]:
    """The measures without their intervals, and F1. What the cases leave undefined is NaN."""
    found = {name: _share(*groups) for name, groups in _groups(present, called).items()}
    both_ways = np.r_[called, present], np.r_[present, called]
    return found | {"f1": _share(*both_ways), "auc": _area(scores, present)}


def _groups(present: Array, called: Array) -> dict[str, tuple[Array, Array]]:
    """Each measure is the share of the first group among the second."""
    return {
        "sensitivity": (called, present),
        "specificity": (~called, ~present),
        "ppv": (present, called),
        "npv": (~present, ~called),
    }


def _share(hits: Array, among: Array) -> float:
    return float(hits[among].mean()) if among.any() else np.nan


def _area(scores: Array, present: Array) -> float:
    pairs, once = present.sum() * (~present).sum(), np.ones((len(scores), 1), np.float32)
    return float(ordered_pairs(scores, present, once).item() / pairs) if pairs else np.nan


def _newcombe_low(auc: float, with_it: int, without: int) -> float:
    """The true AUC that lies 1.96 of its standard errors below `auc` (Newcombe 2006, method 5)."""

    def excess(true: float) -> float:
        shape = (1 - true) / (2 - true) + true / (1 + true)
        pairs_factor = (1 + ((with_it + without) / 2 - 1) * shape) / (with_it * without)
        return float(auc - true - special.ndtri(0.975) * np.sqrt(true * (1 - true) * pairs_factor))

    return float(optimize.brentq(excess, 0, min(auc, 1 - 1e-12))) if auc else 0.0


def exact_interval(hits: float, trials: float) -> tuple[float, float]:
    """The 95% interval of Clopper and Pearson."""
    low = special.betaincinv(hits, trials - hits + 1, 0.025) if hits > 0 else 0
    high = special.betaincinv(hits + 1, trials - hits, 0.975) if hits < trials else 1
    return float(low), float(high)
