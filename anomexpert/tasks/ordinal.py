"""One grade a case, on a scale with a stated order."""

import numpy as np
import torch
from torch import Tensor

from anomexpert.errors import require, some
from anomexpert.evaluation.bootstrap import weighted_grade_metrics
from anomexpert.tasks.single_label import SingleLabel


class Ordinal(SingleLabel):
    """A softmax over the grades, trained on every question "is it worse than grade k?".

        loss = −Σ_k log P(the grade lies on the true grade's side of the cut between k and k + 1)

    A grade that is two steps off is wrong at two cuts. With two grades this is cross-entropy.
    """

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

    def metrics(
        self, probabilities: Tensor, targets: Tensor, predicted: Tensor | None = None
    ) -> dict[str, float]:
        once = np.ones((len(targets), 1))
        graded = weighted_grade_metrics(probabilities.numpy(), targets.numpy(), once)
        return super().metrics(probabilities, targets) | {n: v.item() for n, v in graded.items()}
