"""When a case that a model would call normal is too unlike the normal cases to go unread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from anomexpert.bags import Diagnosis
from anomexpert.encoders.localiser import around_the_peak
from anomexpert.evaluation.thresholds import conformal_cutoff, conformal_patients_needed
from anomexpert.tasks import Task

NOVEL = "novel"
"""A reason to refer. Unlike "unfamiliar", it is about one part of one image."""
DEFAULT_OPERATING_POINT = "specificity=0.9"
"""Of a model that learns from normal cases alone."""
SPECIFICITY = 0.95
"""Of the referral by a model that knows its anomalies."""


@dataclass(frozen=True)
class NoveltyLimit:
    """The novelty that few normal cases exceed, by split conformal prediction over patients."""

    threshold: float | None = None
    """None without a memory of normal patches, or without held-out normal cases."""
    patients: int = 0
    """0 unless the threshold was set on this very model's scores."""

    @classmethod
    def fitted(cls, novelty: Tensor, patients: Sequence[str]) -> "NoveltyLimit":
        """From the (cases,) novelty of held-out normal cases."""
        limit = -conformal_cutoff(-novelty.numpy(), np.array(patients), SPECIFICITY)
        return cls(limit, len(set(patients)))

    def refers(self, task: Task, predicted: Tensor, novelty: Tensor) -> Tensor:
        """(cases,), from their predicted targets and their novelty."""
        if self.threshold is None:
            return torch.zeros_like(novelty, dtype=torch.bool)
        return task.are_normal(predicted) & (novelty > self.threshold)

    def in_words(self) -> str:
        if self.threshold is None:
            return ""
        needed = conformal_patients_needed(SPECIFICITY)
        how_many = f"On average, at most {1 - SPECIFICITY:.0%} of normal cases exceed that."
        if not self.patients:
            how_many = "That promises nothing about how many normal cases exceed it."
        elif self.patients < needed:
            how_many = (
                f"That is the highest of only {self.patients} held-out normal patients, so about 1 "
                f"in {self.patients + 1} will exceed it. It takes {needed} for 1 in {needed + 1}."
            )
        return (
            "A case that the model would call normal is referred as novel if its novelty is above "
            f"{self.threshold:.3f}. {how_many}"
        )


def showing_novelty(diagnosis: Diagnosis) -> Diagnosis:
    """With heat maps that show where each image is least like the normal ones."""
    maps = diagnosis.novelty_maps
    assert maps is not None
    return replace(diagnosis, heat_maps=around_the_peak(maps.flatten(1)).view_as(maps))
