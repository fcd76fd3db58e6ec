"""Which cases go to a person because the model cannot rule out another answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from anomexpert.evaluation.thresholds import (
    conformal_cutoff,
    conformal_patients_needed,
    threshold_text,
)
from anomexpert.tasks import Task
from anomexpert.tasks.target import ABNORMAL

# No probability is below the first cutoff, and none reaches the second.
_ALWAYS_POSSIBLE, _NEVER_POSSIBLE = 0.0, 2.0
# Rounding on another machine must not rule out a finding whose score ties with its cutoff.
_MARGIN = 1 - 1e-6


@dataclass(frozen=True)
class Referral:
    """Class-conditional conformal sets (Vovk 2012). The lists follow `Task.finding_names`.

    A finding stays possible if its calibrated probability reaches its cutoff, which nearly all
    held-out cases with that finding did. A case is referred if a possible finding is not in its
    answer. So a rare finding is missed without a referral as seldom as a common one. With too
    few held-out patients to set its cutoff, a finding can never be ruled out.
    """

    cutoffs: list[float] = field(default_factory=list)
    patients: list[int] = field(default_factory=list)
    """How many set each cutoff. Empty unless they were set on this very model's scores."""

    @classmethod
    def fitted(
        cls,
        task: Task,
        calibrated: Tensor,
        targets: Tensor,
        patients: Sequence[str],
        coverage: float,
    ) -> "Referral":
        people, cutoffs, counts = np.array(patients), [], []
        columns = task.finding_probabilities(calibrated).numpy().T, task.findings(targets).numpy().T
        for scores, has_it in zip(*columns, strict=True):
            count, cutoff = len(set(people[has_it])), _ALWAYS_POSSIBLE
            if count and count >= conformal_patients_needed(coverage):
                cutoff = _MARGIN * conformal_cutoff(scores[has_it], people[has_it], coverage)
            cutoffs.append(cutoff)
            counts.append(count)
        return cls(cutoffs, counts)

    @classmethod
    def above_normal_cases(cls, task: Task, calibrated: Tensor, specificity: float) -> "Referral":
        """For a novelty model, from the probabilities of its held-out normal cases.

        Its threshold is strict, in order to promise a specificity on new patients. A case below
        that threshold is referred if it scores higher than that share of the normal cases.
        """
        scores = calibrated[:, task.class_names.index(ABNORMAL)]
        plain = scores.quantile(specificity, interpolation="lower").item() / _MARGIN
        return cls([plain if name == ABNORMAL else _NEVER_POSSIBLE for name in task.class_names])

    def not_ruled_out(self, task: Task, calibrated: Tensor, predicted: Tensor) -> Tensor:
        """(cases, findings): those that stay possible, and that the answer lacks."""
        probabilities = task.finding_probabilities(calibrated)
        is_possible = probabilities >= probabilities.new_tensor(self.cutoffs or torch.inf)
        return is_possible & ~task.findings(predicted)

    def in_words(self, task: Task, coverage: float) -> str:
        """The promise, as far as there is one."""
        if task.learns_from_normal_alone and self.cutoffs:
            return (
                "A case below the threshold is referred as uncertain if its score is at least "
                f"{threshold_text(min(self.cutoffs))}. Referral promises nothing about how many "
                "abnormal cases this model misses."
            )
        if task.finding_names and not self.patients:
            return "Referral promises nothing about how many cases of a class this model misses."
        short = self._too_few(task, coverage)
        if len(short) == len(self.patients):
            return ""
        others = f" other than {', '.join(short)}" if short else ""
        return (
            f"For each {task.class_noun.lower()}{others}, referral is set so that on average at "
            f"most {100 * (1 - coverage):.3g}% of its cases are missed and not referred, in new "
            "patients of the same kind."
        )

    def caution(self, task: Task, coverage: float) -> str:
        """What to say if some findings had too few patients. Otherwise empty."""
        if not (short := self._too_few(task, coverage)):
            return ""
        counts = ", ".join(f"{count} labelled '{name}'" for name, count in short.items())
        needed = f"{conformal_patients_needed(coverage)} held-out patients of a class"
        text = (
            f"Too few cases for referral to promise that at most {100 * (1 - coverage):.3g}% are "
            f"missed: that takes {needed}, and there are {counts}."
        )
        if _ALWAYS_POSSIBLE in self.cutoffs:
            text += (
                " So the model never rules such a class out, and refers every case that it gives "
                "another answer."
            )
        return text

    def _too_few(self, task: Task, coverage: float) -> dict[str, int]:
        counts = zip(task.finding_names, self.patients, strict=False)
        needed = conformal_patients_needed(coverage)
        return {name: count for name, count in counts if count < needed}
