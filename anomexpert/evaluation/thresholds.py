"""The rules by which an operating point is chosen on an ROC curve."""

import math
import re
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_curve

from anomexpert.errors import InputError
from anomexpert.evaluation.bootstrap import Array

SENSITIVITY, SPECIFICITY, YOUDEN = "sensitivity", "specificity", "youden"
FEWEST_CASES = 10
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

    def cases_needed(self) -> tuple[int, int]:
        """With and without the condition. Under 20 cases, 95% cannot be told from 100%."""
        if self.measure == YOUDEN:
            return FEWEST_CASES, FEWEST_CASES
        needed = max(FEWEST_CASES, math.ceil(1 / (1 - self.target) - _ROUNDING))
        return (needed, FEWEST_CASES) if self.measure == SENSITIVITY else (FEWEST_CASES, needed)

    def threshold(self, scores: Array, present: Array) -> float:
        """A case is positive if it reaches this score. There must be cases with and without.

        Of the points that reach the target, the best in the other measure wins, and then the best
        in the target's own. Youden's ties go to sensitivity.
        """
        false_alarms, sensitivity, levels = roc_curve(present, scores, drop_intermediate=False)
        specificity, levels = 1 - false_alarms, levels[1:]  # The first level is infinite.
        if self.measure == YOUDEN:
            merits = [sensitivity, (sensitivity + specificity).round(12)]
        else:
            aimed, other = sensitivity, specificity
            if self.measure == SPECIFICITY:
                aimed, other = other, aimed
            merits = [aimed, other, aimed >= self.target - _ROUNDING]
        best = np.lexsort(merits)[-1]
        # Halfway between two scores, so that rounding on another machine moves no case across.
        above, below = np.r_[1, levels][best], np.r_[levels, 0][best]
        is_everyone = best == len(levels)
        middle = (above + below) / 2
        return float(middle if is_everyone else max(middle, np.nextafter(below, 2)))


def threshold_text(value: float) -> str:
    """With enough digits to tell it from 0 and from 1."""
    return f"{value:.4g}" if value < 0.999 else f"{value:.12g}"
