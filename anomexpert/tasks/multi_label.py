"""Any number of diagnoses a case. A normal case has none."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from anomexpert.errors import require
from anomexpert.evaluation import calibration
from anomexpert.evaluation.bootstrap import Array
from anomexpert.tasks.task import UNKNOWN, Condition, Probabilities, Task, Thresholds


class MultiLabel(Task):
    """A target is a row of 0 and 1, and each diagnosis has a sigmoid of its own.

    Targets are int8. torch takes those neither as indices nor as soft labels, so a loss that was
    written for one label a case fails on them, and does not compute something else.
    """

    has_one_class_a_case = False
    class_noun = "Diagnosis"
    answer = "any of {} diagnoses, or none"
    notes = (
        "A case is accurate if all of its diagnoses are right. The other scores are means over the "
        "diagnoses, whose thresholds were set on the validation cases.",
    )

    def __post_init__(self) -> None:
        require(
            not any(map(self.target.is_normal, self.class_names)),
            f"{self.target.normal_name!r} means no diagnosis, so it is not one of the classes.",
        )

    def classes_in(self, label: str) -> list[str]:
        return [name for name in self.target.names_in(label) if not self.target.is_normal(name)]

    def targets(self, labels: Sequence[str]) -> Tensor:
        targets = torch.zeros(len(labels), len(self.class_names), dtype=torch.int8)
        for row, label in zip(targets, labels, strict=True):
            row[[self.class_names.index(name) for name in self.classes_in(label)]] = 1
            if not label:
                row[:] = UNKNOWN
        return targets

    def labels(self, targets: Tensor) -> list[str]:
        def label(row: list[int]) -> str:
            present = [name for name, has in zip(self.class_names, row, strict=True) if has]
            return "" if UNKNOWN in row else self.target.label_of(present)

        return [label(row) for row in targets.tolist()]

    def indicators(self, targets: Array) -> Array:
        return targets > 0

    def case_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The sum over the diagnoses: −log P(the whole answer), as with cross-entropy."""
        return functional.binary_cross_entropy_with_logits(
            logits, targets.to(logits.dtype), reduction="none"
        ).sum(dim=1)

    def mixture_losses(self, shares: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        has, logsigmoid = targets.float(), functional.logsigmoid
        likelihoods = has @ logsigmoid(logits).T + (1 - has) @ logsigmoid(-logits).T
        return -((shares + 1e-12).log() + likelihoods).logsumexp(dim=1)

    def case_weights(self, class_weights: Tensor, targets: Tensor) -> Tensor:
        """The mean weight of a case's diagnoses, and 1 for a normal case."""
        counts = targets.sum(dim=1)
        return torch.where(counts > 0, (targets * class_weights).sum(1) / counts.clamp(min=1), 1.0)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def logits_of(self, probabilities: Tensor) -> Tensor:
        return probabilities.double().logit(eps=1e-15)

    def mean_logits(self, logits: Tensor) -> Tensor:
        present, absent = -functional.softplus(-logits), -functional.softplus(logits)
        return present.logsumexp(dim=0) - absent.logsumexp(dim=0)

    def in_favour(self, logits: Tensor, index: int) -> Tensor:
        """Diagnoses that can occur together do not compete."""
        return logits[:, index]

    def decisions(self, probabilities: Tensor, thresholds: Thresholds = None) -> Tensor:
        return (probabilities >= probabilities.new_tensor(thresholds or 0.5)).to(torch.int8)

    def decisions_given(
        self, probabilities: Tensor, thresholds: Thresholds, condition: Condition, has_it: Tensor
    ) -> Tensor:
        """A positive case gets at least the diagnosis that is nearest to its threshold."""
        is_asked = self._is_in(condition)
        multiples = probabilities / probabilities.new_tensor(thresholds or 0.5)
        nearest = torch.where(is_asked, multiples, -1).argmax(dim=1, keepdim=True)
        made = (multiples >= 1) | (nearest == torch.arange(len(is_asked)))
        return (made & (has_it[:, None] | ~is_asked)).to(torch.int8)

    @property
    def finding_names(self) -> list[str]:
        return [*self.class_names, *(f"no {name}" for name in self.class_names)]

    def findings(self, targets: Tensor) -> Tensor:
        is_present = targets.bool()
        return torch.cat([is_present, ~is_present], dim=1)

    def finding_probabilities(self, probabilities: Tensor) -> Tensor:
        return torch.cat([probabilities, 1 - probabilities], dim=1)

    def confidences(self, probabilities: Tensor, predicted: Tensor) -> Tensor:
        """The probability that every decision is right, if the diagnoses are independent."""
        return torch.where(predicted.bool(), probabilities, 1 - probabilities).prod(dim=1)

    def calibration_metrics(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]:
        """Means over the diagnoses."""
        errors = [
            calibration.calibration_metrics(np.column_stack([1 - column, column]), truth)["ece"]
            for column, truth in zip(probabilities.numpy().T, targets.numpy().T, strict=True)
        ]
        return {"ece": fmean(errors), "brier": (probabilities - targets).square().mean().item()}

    def fit_calibration(self, logits: Tensor, targets: Tensor) -> tuple[list[float], list[float]]:
        """One of each for each diagnosis that has cases both with and without."""
        fitted = [
            calibration.fit_calibration(np.column_stack([np.zeros_like(column), column]), truth)
            for column, truth in zip(logits.numpy().T, targets.numpy().T, strict=True)
        ]
        return [temperature for temperature, _ in fitted], [float(b[1] - b[0]) for _, b in fitted]

    def fit_thresholds(self, probabilities: Tensor, targets: Tensor) -> list[float]:
        return [
            calibration.best_f1_threshold(column, truth > 0)
            for column, truth in zip(probabilities.numpy().T, targets.numpy().T, strict=True)
        ]

    def probability_rows(
        self, probabilities: Mapping[str, float], thresholds: Thresholds, predicted: str
    ) -> dict[str, dict[str, str]]:
        rows = super().probability_rows(probabilities, thresholds, predicted)
        for name, least in zip(self.class_names, thresholds or [0.5] * len(rows), strict=True):
            is_found = name in self.classes_in(predicted)
            is_overruled = is_found != (probabilities[name] >= least)
            rows[name] = {
                "Threshold": "the operating point's" if is_overruled else f"{least:.1%}",
                "Found": "yes" if is_found else "no",
            }
        return rows

    def why_not_likeliest(
        self,
        probabilities: Mapping[str, float],
        thresholds: Thresholds,
        predicted: str,
        settled: Condition | None,
    ) -> str:
        found = self.classes_in(predicted)
        parts = [
            f"'{name}' is {'found' if name in found else 'not found'} at {probabilities[name]:.1%} "
            f"(threshold: {row['Threshold']})"
            for name, row in self.probability_rows(probabilities, thresholds, predicted).items()
            if (name in found) != (probabilities[name] >= 0.5)
        ]
        return f"Each diagnosis has its own threshold: {'; '.join(parts)}." if parts else ""

    def _probability_of_any(self, probabilities: Probabilities) -> Probabilities:
        """Several diagnoses count as independent."""
        if probabilities.shape[1] == 1:
            return probabilities[:, 0]
        none: Probabilities = (1 - probabilities).prod(1)
        return 1 - none
