"""The prediction interval around the estimate of a number."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from torch import Tensor

from anomexpert.evaluation.thresholds import conformal_cutoff, conformal_patients_needed
from anomexpert.tasks import Task

COVERAGE = 0.9
PATIENTS_NEEDED = conformal_patients_needed(COVERAGE)


@dataclass(frozen=True)
class NumberEstimate:
    """One case's estimate and the ends of its prediction interval, in the label's unit."""

    value: float
    low: float
    high: float
    """Both ends are NaN if the model has no interval."""
    logit_unit: float
    """What one unit of the case's logit, and of its signed evidence, adds to the estimate."""

    def in_words(self, task: Task) -> str:
        """Such as "54.3 (41.0 to 67.6)"."""
        value, low, high = map(task.amount, (self.value, self.low, self.high))
        return value if np.isnan(self.low) else f"{value} ({low} to {high})"


@dataclass(frozen=True)
class PredictionInterval:
    """The error that few new cases exceed, by split conformal prediction over patients."""

    half_width: float | None = None
    """In the label's unit. None for a model of classes, and before it is fitted."""
    patients: int = 0
    """How many set it. 0 unless it was set on this very model's errors."""

    @classmethod
    def fitted(
        cls, errors: Tensor, people: Sequence[str], has_offset: bool
    ) -> "PredictionInterval":
        """From the (cases,) errors of held-out cases, after any offset that was fitted on them."""
        count = len(set(people))
        half_width = -conformal_cutoff(-errors.abs().numpy(), np.array(people), COVERAGE)
        # Each patient has pulled the offset towards their own label. Without them, their error
        # would be larger by this factor.
        return cls(half_width * (count / max(count - 1, 1) if has_offset else 1), count)

    @classmethod
    def mean_of(cls, intervals: Sequence["PredictionInterval"]) -> "PredictionInterval":
        """It promises nothing, unless one of them is too rough for that: then it is rough too."""
        widths = [each.half_width for each in intervals if each.half_width is not None]
        rough = [each.patients for each in intervals if each.is_rough]
        return cls(fmean(widths), min(rough, default=0)) if widths else cls()

    @property
    def is_rough(self) -> bool:
        """Whether too few patients set it. Every case is then referred as uncertain."""
        return 0 < self.patients < PATIENTS_NEEDED

    def without_promise(self) -> "PredictionInterval":
        return self.mean_of([self])

    def around(self, value: float, task: Task) -> NumberEstimate:
        half = np.nan if self.half_width is None else self.half_width
        return NumberEstimate(value, value - half, value + half, task.logit_unit)

    def in_words(self) -> str:
        if self.half_width is None or self.is_rough:
            return ""
        text = f"The prediction interval is the estimate ± {self.half_width:.4g}."
        if not self.patients:
            return f"{text} It was set for other patients or other models, and promises nothing."
        return (
            f"{text} It was set on {self.patients:,} held-out patients, so that on average it "
            f"holds the label of {COVERAGE:.0%} of new patients of the same kind. It may hold less "
            "often for unusually low or high labels."
        )

    def caution(self) -> str:
        if not self.is_rough:
            return ""
        return (
            f"Too few cases for a {COVERAGE:.0%} prediction interval: that takes {PATIENTS_NEEDED} "
            f"held-out patients, and there are {self.patients}. The interval is their largest "
            "error and promises nothing, so every case is referred."
        )
