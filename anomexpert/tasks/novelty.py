"""Normal or not, for a model that has only ever learned what is normal."""

import math

from torch import Tensor

from anomexpert.tasks.single_label import SingleLabel
from anomexpert.tasks.target import ABNORMAL

FEWEST_PATIENTS = 3
"""With normal training cases, for a memory of their patches."""


class Novelty(SingleLabel):
    """Abnormal cases are only ever scored: they set no weight, no calibration and no threshold."""

    learns_from_normal_alone = True
    answer = "a novelty score, and by that one of {} classes"
    notes = (
        "This model learned from normal cases alone, so it gives no probability of disease. Its "
        "calibrated score is about the share of normal cases that are less novel.",
    )

    def fit_calibration(self, logits: Tensor, targets: Tensor) -> tuple[float, list[float]]:
        """The logistic distribution with the mean and the variance of these normal cases."""
        abnormal = self.class_names.index(ABNORMAL)
        scores = self.in_favour(logits, abnormal)
        scale = scores.std(correction=0).item() * math.sqrt(3) / math.pi or 1.0
        intercepts = [0.0, 0.0]
        intercepts[abnormal] = -scores.mean().item() / scale
        return scale, intercepts

    def fit_thresholds(self, probabilities: Tensor, targets: Tensor) -> list[float]:
        """The operating point decides. These refer no case as uncertain."""
        return [0.5, 0.5]
