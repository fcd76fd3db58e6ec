"""The diagnostic accuracy of one yes-or-no question, with intervals over patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats
from sklearn.metrics import roc_curve

from anomexpert.evaluation.bootstrap import Array, auc, interval

MEASURES = ("sensitivity", "specificity", "ppv", "npv", "auc")
# Few errors cannot show how far a patient's errors go together. So the estimate of that starts as
# if this many had been seen, which all went together.
_ASSUMED_ERRORS = 8
# In patients of the smaller group, times the share of pairs that are out of order.
_FEW_OUT_OF_ORDER = 10


class Estimate(NamedTuple):
    """A value with its 95% interval. All are NaN if the cases leave it undefined."""

    value: float
    low: float
    high: float


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Sample:
    """Who the cases are.

    Hits and scores have one entry for each case. Given as (seeds, cases), the seeds are averaged.
    """

    patients: Array
    sites: Array | None = None
    """If given, an AUC compares cases within a site, and weights the sites by their cases."""
    copies: float = 1
    """Intervals are those of a sample this many times as large. For planning a study."""

    def part(self, chosen: Array) -> "Sample":
        sites = None if self.sites is None else self.sites[chosen]
        return Sample(self.patients[chosen], sites, self.copies)

    def count_patients(self, chosen: Array) -> int:
        return len(set(self.patients[chosen]))

    def each_site(self) -> list[Array]:
        """Which cases belong to it. Without sites, all cases are of one."""
        if self.sites is None:
            return [np.ones(len(self.patients), bool)]
        return [self.sites == site for site in np.unique(self.sites)]

    def ranked_sites(self, present: Array) -> list[Array]:
        """The sites that have an AUC, since they have cases with and without."""
        return [site for site in self.each_site() if 0 < present[site].sum() < site.sum()]

    def share(self, hits: Array, among: Array) -> Estimate:
        """Of the cases `among`, the share that are `hits`.

        The interval is Korn and Graubard's: the exact one for the effective number of cases. With
        one case a patient, that is the number of cases.
        """
        hits, count = np.atleast_2d(hits).mean(axis=0)[among], among.sum()
        if not count:
            return UNDEFINED
        share, patient_of = hits.mean(), np.unique(self.patients[among], return_inverse=True)[1]
        between_patients = np.square(np.bincount(patient_of, hits - share)).sum()
        if_together = np.square(np.bincount(patient_of)).sum() / count
        if_independent = count * share * (1 - share)
        design_effect = (between_patients + _ASSUMED_ERRORS * if_together) / (
            if_independent + _ASSUMED_ERRORS
        )
        effective = self.copies * count / max(design_effect, 1)
        return Estimate(float(share), *exact_interval(share * effective, effective))

    def share_difference(self, first: Array, second: Array, among: Array) -> Estimate:
        """One `share` less another. The interval joins theirs (Newcombe 1998, method 10)."""
        patient_of = np.unique(self.patients[among], return_inverse=True)[1]
        one, other = (np.bincount(patient_of, h[among] - h[among].mean()) for h in (first, second))
        lengths, product = np.linalg.norm(one) * np.linalg.norm(other), float(one @ other)
        # One patient's worth less, since a few cases that all agree do not show that all will.
        correlation = max(product - 0.5, min(product, 0)) / lengths if lengths else 0
        return difference_of(self.share(first, among), self.share(second, among), correlation)

    def auc(self, scores: Array, present: Array) -> Estimate:
        """The interval spans two. DeLong's alone is too narrow if few cases are out of order."""
        if not self.ranked_sites(present):
            return UNDEFINED
        value = float(np.mean([_area(seed, present, self.sites) for seed in np.atleast_2d(scores)]))
        sizes, influence = self._sizes(present), self._influence(scores, present)
        ends = [_newcombe_low(value, *sizes), 1 - _newcombe_low(1 - value, *sizes)]
        if 0 < value < 1 and min(sizes) > 1:
            spread = self._margin(influence, present) / (value * (1 - value))
            ends += list(special.expit(special.logit(value) + np.array([-spread, spread])))
        return Estimate(value, float(min(ends)), float(max(ends)))

    def auc_difference(self, first: Array, second: Array, present: Array) -> Estimate:
        """The AUC of the first scores less that of the second, with DeLong's paired interval.

        That is too narrow if few cases are out of order. It is then widened to the one that the two
        AUCs' own intervals give (Zou and Yue 2013).
        """
        if not self.ranked_sites(present):
            return UNDEFINED
        one, other = self.auc(first, present), self.auc(second, present)
        influences = [self._influence(scores, present) for scores in (first, second)]
        value, fewest = one.value - other.value, min(self._sizes(present))
        below = above = self._margin(influences[0] - influences[1], present) if fewest > 1 else 0
        if fewest * (0.5 - max(abs(one.value - 0.5), abs(other.value - 0.5))) < _FEW_OUT_OF_ORDER:
            lengths = np.linalg.norm(influences, axis=1).prod()
            correlation = influences[0] @ influences[1] / lengths if lengths else 0
            joined = difference_of(one, other, correlation)
            below, above = max(below, value - joined.low), max(above, joined.high - value)
        return Estimate(value, max(value - below, -1), min(value + above, 1))

    def roc(self, scores: Array, present: Array) -> tuple[Array, Array]:
        """The rate of false alarms and the sensitivity, along the curve whose area is `auc`."""
        sites = self.ranked_sites(present)
        curves = [roc_curve(present[s], scores[s], drop_intermediate=False)[:2] for s in sites]
        return curves[0] if len(curves) == 1 else mean_curve(curves, [s.sum() for s in sites])

    def _sizes(self, present: Array) -> tuple[float, float]:
        """The patients with and without, on whom an AUC rests."""
        ranked = np.any(self.ranked_sites(present), axis=0)
        having, lacking = (self.count_patients(group & ranked) for group in (present, ~present))
        return self.copies * having, self.copies * lacking

    def _influence(self, scores: Array, present: Array) -> Array:
        """Each patient's influence on the AUC: the sum over their cases (Obuchowski 1997).

        The length of the influences is the AUC's standard error.
        """
        scores, sites = np.atleast_2d(scores), self.ranked_sites(present)
        sizes, influence = [site.sum() for site in sites], np.zeros(len(present))
        for site in sites:
            ranks = np.zeros(scores.shape)
            ranks[:, site] = stats.rankdata(scores[:, site], axis=1)
            for group, sign in ((present, 1), (~present, -1)):
                cases, patients = group & site, self.count_patients(group)
                others_below = ranks[:, cases] - stats.rankdata(scores[:, cases], axis=1)
                placed = others_below.mean(axis=0) / (site & ~group).sum()
                scale = sign * np.sqrt(patients / max(patients - 1, 1)) * site.sum() / sum(sizes)
                influence[cases] = scale * (placed - placed.mean()) / cases.sum()
        patient_of = np.unique(self.patients, return_inverse=True)[1]
        return np.bincount(patient_of, influence)

    def _margin(self, influence: Array, present: Array) -> float:
        quantile = special.stdtrit(min(self._sizes(present)) - 1, 0.975)
        return float(quantile * np.linalg.norm(influence) / np.sqrt(self.copies))

    def accuracy(self, present: Array, called: Array, scores: Array) -> dict[str, Estimate]:
        shares = {name: self.share(*groups) for name, groups in _groups(present, called).items()}
        return shares | {"auc": self.auc(scores, present)}


def difference_of(first: Estimate, second: Estimate, correlation: float = 0) -> Estimate:
    """The first less the second, with an interval that joins their own (Zou and Donner 2008)."""

    def joined(one: float, other: float) -> float:
        return float(np.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0)))

    value = first.value - second.value
    below = joined(first.value - first.low, second.high - second.value)
    above = joined(first.high - first.value, second.value - second.low)
    return Estimate(value, value - below, value + above)


def mean_curve(
    curves: Sequence[tuple[Array, Array]], weights: Sequence[float] | None = None
) -> tuple[Array, Array]:
    """ROC curves, averaged at each rate of false alarms."""
    rates = np.linspace(0, 1, 401)
    mean = np.average([np.interp(rates, *curve) for curve in curves], axis=0, weights=weights)
    return np.r_[0, rates], np.r_[0, mean]


def macro_estimate(value: float, resampled: Array, of_classes: Sequence[Estimate]) -> Estimate:
    """A mean over the classes, with the central 95% of its resamples, lowered where that is due.

    Near the top, resamples lack the errors that happened not to occur. So the lower end is at most
    that of a share with the same variance, and a class with a perfect score adds its own interval.
    """
    low, high = interval(resampled)
    if np.isnan(value + low):
        return Estimate(value, np.nan, np.nan)
    if 0 < value < 1 and (variance := np.nanvar(resampled)) > 1e-12:
        effective = value * (1 - value) / variance
        low = min(low, exact_interval(value * effective, effective)[0])
    defined = [found for found in of_classes if not np.isnan(found.value)]
    unseen = [(1 - found.low) / len(defined) for found in defined if found.value == 1]
    low = value - float(np.linalg.norm([max(value - low, 0), *unseen]))
    return Estimate(value, max(low, min(float(np.nanmin(resampled)), 0)), max(high, value))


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


def _area(scores: Array, present: Array, sites: Array | None = None) -> float:
    return float(auc(scores, present, np.ones((len(scores), 1), np.float32), sites).item())


def _newcombe_low(auc: float, with_it: float, without: float) -> float:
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
