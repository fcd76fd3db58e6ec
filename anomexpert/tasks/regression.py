"""A number for each case, such as an ejection fraction, a gestational age or a weight."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from anomexpert.errors import require
from anomexpert.evaluation.bootstrap import Array
from anomexpert.evaluation.errors import NUMBER_METRICS, error_metrics
from anomexpert.tasks.task import Condition, Scale, Task, Thresholds

CLEAR_OFFSET = 3.0
"""In standard errors. A smaller mean error on the held-out cases is taken to be chance."""


class Regression(Task):
    """The one logit is the standardised number, and a target is the number itself.

        estimate = mean + spread · logit,  loss = ½ (logit − (label − mean) / spread)²

    The mean and the spread are those of the training cases. Where other tasks have probabilities,
    this one has the (cases, 1) estimates in the label's unit. It has no classes, so there is no
    condition to find and no finding to rule out.
    """

    has_classes = False
    metric_names = NUMBER_METRICS
    ranking_metric = ("correlation", 0.0)
    class_noun = "Output"
    answer_noun = "estimate"
    sureness_noun = "prediction interval"
    linear_model = "Linear regression"
    deletion_measure = ("Mean change of the estimate", None)
    answer = "an estimate of a number, with a 90% prediction interval"
    notes = (
        "The mean absolute error (mae) is in the label's unit. The coverage is the share of the "
        "labels that lie within their case's 90% prediction interval.",
    )

    def __post_init__(self) -> None:
        require(len(self.class_names) == 1, "A model that estimates a number has one output.")

    @property
    def _scale(self) -> Scale:
        return self.scale or Scale()

    @property
    def needs_scale(self) -> bool:
        return self.scale is None

    def with_scale_of(self, training_targets: Tensor) -> Self:
        spread, mean = torch.std_mean(training_targets.double(), correction=0)
        return replace(self, scale=Scale(mean.item(), spread.item() or 1.0))

    @property
    def probability_names(self) -> Sequence[str]:
        return ()

    @property
    def logit_unit(self) -> float:
        return self._scale.spread

    def logits_from(self, other: Task, logits: Tensor) -> Tensor:
        return self.logits_of(other.probabilities(logits))

    def classes_in(self, label: str) -> list[str]:
        return []

    def label_in_words(self, label: str) -> str:
        return label

    def output_in_words(self, name: str) -> str:
        return f"the {name}"

    def knows(self, label: str) -> bool:
        try:
            return not label or math.isfinite(float(label))
        except ValueError:
            return False

    def is_normal(self, label: str) -> bool:
        return False

    def are_normal(self, targets: Tensor) -> Tensor:
        return torch.zeros_like(targets, dtype=torch.bool)

    def example_labels(self) -> list[str]:
        return ["0", "1"]

    def targets(self, labels: Sequence[str]) -> Tensor:
        """An unknown label is NaN."""
        return torch.tensor([float(label or "nan") for label in labels])

    def labels(self, targets: Tensor) -> list[str]:
        values = targets.float().cpu().numpy()
        return ["" if np.isnan(v) else np.format_float_positional(v, trim="-") for v in values]

    def indicators(self, targets: Array) -> Array:
        """(cases, 2): the lower and the upper half of these cases, for what needs classes."""
        median = np.median(targets)
        is_high = targets > median if targets.max() > median else targets >= median
        return np.column_stack([~is_high, is_high])

    def regressands(self, targets: Tensor) -> Tensor:
        return self.logits_of(targets.double())[:, None]

    def for_criterion(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return logits[:, 0], self.logits_of(targets.to(logits.dtype))

    def case_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Half the squared error: up to a constant, −log of a normal density around the logit."""
        estimated, true = self.for_criterion(logits, targets)
        return (estimated - true).square() / 2

    def mixture_losses(self, shares: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        log_densities = -(logits.T - self.logits_of(targets)[:, None]).square() / 2
        return -((shares + 1e-12).log() + log_densities).logsumexp(dim=1)

    def class_weights(self, training_targets: Tensor) -> Tensor:
        return torch.ones(1)

    def case_weights(self, class_weights: Tensor, targets: Tensor) -> Tensor:
        return torch.ones_like(targets)

    def probabilities(self, logits: Tensor) -> Tensor:
        return self._scale.mean + self._scale.spread * logits

    def logits_of(self, probabilities: Tensor) -> Tensor:
        return (probabilities - self._scale.mean) / self._scale.spread

    def mean_logits(self, logits: Tensor) -> Tensor:
        return logits.mean(dim=0)

    def in_favour(self, logits: Tensor, index: int) -> Tensor:
        """How much each part raises the estimate, in the label's unit."""
        return logits[:, 0] * self.logit_unit

    def after_deletion(self, probabilities: Tensor, of_whole_exams: Tensor) -> Tensor:
        return (probabilities - of_whole_exams).abs()

    def decisions(self, probabilities: Tensor, thresholds: Thresholds = None) -> Tensor:
        return probabilities[:, 0]

    def decisions_given(
        self, probabilities: Tensor, thresholds: Thresholds, condition: Condition, has_it: Tensor
    ) -> Tensor:
        return self.decisions(probabilities)

    def confidences(self, probabilities: Tensor, predicted: Tensor) -> Tensor:
        """No estimate is referred for a low confidence. Its interval says how far off it may be."""
        return torch.ones_like(predicted)

    @property
    def finding_names(self) -> list[str]:
        return []

    def findings(self, targets: Tensor) -> Tensor:
        return torch.zeros(len(targets), 0, dtype=torch.bool)

    def finding_probabilities(self, probabilities: Tensor) -> Tensor:
        return probabilities[:, :0]

    def resampled_metrics(
        self, probabilities: Array, targets: Array, predicted: Array, weights: Array
    ) -> dict[str, Array]:
        """Without the coverage, which takes each case's interval."""
        return error_metrics(probabilities[:, 0], targets, weights)

    def calibration_metrics(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]:
        return {}

    def fit_calibration(self, logits: Tensor, targets: Tensor) -> tuple[float, list[float]]:
        """Only a clear offset is corrected, such as that of another site's measurements."""
        estimated, true = self.for_criterion(logits, targets)
        errors = true - estimated
        standard_error = errors.std() / len(errors) ** 0.5 if len(errors) > 1 else math.inf
        return 1.0, [
            errors.mean().item() * bool(errors.mean().abs() > CLEAR_OFFSET * standard_error)
        ]

    def any_anomaly(self) -> None:
        return None

    def conditions(self) -> list[Condition]:
        return []
