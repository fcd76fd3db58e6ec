"""Thresholds that keep a promise on new patients: order statistics of held-out scores."""

import math
import re
from dataclasses import dataclass

import numpy as np
from scipy import stats
from sklearn.metrics import roc_curve

from anomexpert.errors import InputError
from anomexpert.evaluation.bootstrap import Array

SENSITIVITY, SPECIFICITY, YOUDEN = "sensitivity", "specificity", "youden"
FEWEST_CASES = 10
CONFIDENCE = 0.8
"""The least share of validation sets whose threshold reaches its target on new patients."""
_TARGET = re.compile(rf"({SENSITIVITY}|{SPECIFICITY}) ?= ?(\d*[.,]?\d+) ?(%?)")
_ROUNDING = 1e-9


@dataclass(frozen=True)
class ThresholdRule:
    measure: str
    target: float = math.nan

    @classmethod
    def parse(cls, text: str) -> "ThresholdRule":
        plain = " ".join(text.casefold().split())
        if plain == YOUDEN:
            return cls(YOUDEN)
        if found := _TARGET.fullmatch(plain):
            target = float(found[2].replace(",", ".")) / (100 if found[3] else 1)
            if 0 < target < 1:
                return cls(found[1], target)
        raise InputError(
            f"operating_point is {text!r}. Give youden, or a target above 0 and below 1, as in "
            "sensitivity=0.95 or specificity=0.9."
        )

    def __str__(self) -> str:
        if self.measure == YOUDEN:
            return "the largest sum of sensitivity and specificity (Youden's index)"
        return f"a {self.measure} of at least {100 * self.target:g}%"

    def patients_needed(self) -> tuple[int, int]:
        """With and without the condition. A target t needs an n for which 1 − tⁿ ≥ CONFIDENCE."""
        if self.measure == YOUDEN:
            return FEWEST_CASES, FEWEST_CASES
        needed = math.ceil(math.log(1 - CONFIDENCE) / math.log(self.target))
        return (needed, 1) if self.measure == SENSITIVITY else (1, needed)

    def threshold(self, scores: Array, present: Array, patients: Array) -> float:
        """A case is positive if it reaches this score. There must be cases with and without.

        A target may get only so many patients wrong that it holds with `CONFIDENCE`: the umbrella
        algorithm of Tong, Feng and Li (2018). With too few patients, it gets none wrong. Of the
        points that do so, the best in the other measure wins, and then the best in the target's
        own. Youden's ties go to sensitivity.
        """
        false_alarms, sensitivity, levels = roc_curve(present, scores, drop_intermediate=False)
        specificity, levels = 1 - false_alarms, levels[1:]  # The first level is infinite.
        if self.measure == YOUDEN:
            merits = [sensitivity, (sensitivity + specificity).round(12)]
        elif self.measure == SENSITIVITY:
            lowest = self._lowest_kept(scores[present], patients[present])
            merits = [sensitivity, specificity, np.r_[np.inf, levels] <= lowest]
        else:
            highest = -self._lowest_kept(-scores[~present], patients[~present])
            merits = [specificity, sensitivity, np.r_[np.inf, levels] > highest]
        best = np.lexsort(merits)[-1]
        # Halfway between two scores, so that rounding on another machine moves no case across.
        above, below = np.r_[1, levels][best], np.r_[levels, 0][best]
        is_everyone = best == len(levels)
        middle = (above + below) / 2
        return float(middle if is_everyone else max(middle, np.nextafter(below, 2)))

    def threshold_above(self, scores: Array, patients: Array) -> float:
        """For a target specificity, from the scores of cases without the condition alone."""
        return _ROUNDING - self._lowest_kept(-scores, patients)

    def _lowest_kept(self, scores: Array, patients: Array) -> float:
        rank = stats.binom.isf(CONFIDENCE, len(set(patients)), 1 - self.target)
        return order_statistic(scores, patients, rank)


def conformal_patients_needed(coverage: float) -> int:
    """The fewest patients for which `conformal_cutoff` keeps its promise."""
    return math.ceil(coverage / max(1 - coverage, _ROUNDING) - _ROUNDING)


def conformal_cutoff(scores: Array, patients: Array, coverage: float) -> float:
    """The score that a new patient's case reaches with a probability of at least `coverage`.

    This is split conformal prediction over patients. With too few, it is the lowest score.
    """
    rank = math.floor((1 - coverage) * (len(set(patients)) + 1) + _ROUNDING)
    return order_statistic(scores, patients, rank)


def order_statistic(scores: Array, patients: Array, rank: float) -> float:
    """With one case a patient, the rank-th lowest score, counted from 1.

    A patient's cases may all go together, so they count as one. At most rank − 1 patients' worth
    of cases lie below the result, whether each patient or each case has the same weight.
    """
    order = scores.argsort()
    _, patient_of, sizes = np.unique(patients[order], return_inverse=True, return_counts=True)
    by_patients = (1 / sizes[patient_of]).cumsum()
    by_cases = np.arange(1, len(scores) + 1) / sizes.mean()
    below = (np.maximum(by_patients, by_cases) <= rank - 1 + _ROUNDING).sum()
    return float(scores[order[below]]) if below < len(scores) else 2.0  # Above any probability.


def threshold_text(value: float) -> str:
    """With enough digits to tell it from 0 and from 1."""
    return f"{value:.4g}" if value < 0.999 else f"{value:.12g}"
