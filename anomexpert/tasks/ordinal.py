"""One grade a case, on a scale with a stated order."""

from collections.abc import Mapping

import torch
from torch import Tensor

from anomexpert.errors import require, some
from anomexpert.evaluation.bootstrap import Array, grade_metrics
from anomexpert.evaluation.metrics import GRADE_METRICS, METRICS
from anomexpert.tasks.single_label import SingleLabel
from anomexpert.tasks.task import Condition, Thresholds


class Ordinal(SingleLabel):
    """A softmax over the grades, trained on every question "is it worse than grade k?".

        loss = −Σ_k log P(the grade lies on the true grade's side of the cut between k and k + 1)

    A grade that is two steps off is wrong at two cuts. With two grades this is cross-entropy.
    """

    metric_names = (*METRICS, *GRADE_METRICS)
    class_noun = "Grade"
    answer = "one of {} grades"

    def __post_init__(self) -> None:
        require(
            list(self.class_names) == self.target.grades,
            f"The model's classes are {some(self.class_names, 20)}, and target.order is "
            f"{some(self.target.grades, 20)}. They must be the same, in the same order.",
        )

    def case_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        grades = torch.arange(len(self.class_names), device=logits.device)
        cuts = grades[:-1, None]
        other_side = (grades > cuts) != (targets[:, None, None] > cuts)  # (cases, cuts, grades)
        true_side = torch.where(other_side, -torch.inf, logits.log_softmax(dim=1)[:, None])
        return -true_side.logsumexp(dim=2).sum(dim=1)

    def resampled_metrics(
        self, probabilities: Array, targets: Array, predicted: Array, weights: Array
    ) -> dict[str, Array]:
        scores = super().resampled_metrics(probabilities, targets, predicted, weights)
        return scores | grade_metrics(targets, predicted, len(self.class_names), weights)

    def probability_rows(
        self, probabilities: Mapping[str, float], thresholds: Thresholds, predicted: str
    ) -> dict[str, dict[str, str]]:
        values = list(probabilities.values())
        return {
            grade: {"This or worse": f"{sum(values[index:]):.1%}"}
            for index, grade in enumerate(probabilities)
        }

    def conditions(self) -> list[Condition]:
        """Those of a single label, and each grade or worse."""
        found = {condition.classes: condition for condition in super().conditions()}
        for index, grade in enumerate(self.class_names[1:], 1):
            classes = tuple(self.class_names[index:])
            found.setdefault(classes, Condition(f"{grade} or worse", classes))
        return list(found.values())

    def condition_named(self, class_name: str) -> Condition:
        index = self.class_names.index(class_name)
        require(index, f"positive is a grade or worse, and every case is {class_name!r} or worse.")
        classes = tuple(self.class_names[index:])
        return next(condition for condition in self.conditions() if condition.classes == classes)
