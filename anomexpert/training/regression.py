"""A ridge logistic regression under any task's loss.

scikit-learn's has no loss for grades, and none for a fold that lacks a class.
"""

import torch
from torch import Tensor

from anomexpert.tasks import Task

# Keeps the intercept of a class finite where no case has it.
INTERCEPT_PENALTY = 1e-3


def logistic_regression(
    task: Task, inputs: Tensor, targets: Tensor, penalty: float, weights: Tensor | float = 1.0
) -> tuple[Tensor, Tensor]:
    """The W (columns, classes) and b with the least Σ weight · loss + penalty / 2 · ‖W‖²."""
    rows = torch.cat([inputs, inputs.new_ones(len(inputs), 1)], dim=1).double()
    penalties = rows.new_tensor([penalty] * inputs.shape[1] + [INTERCEPT_PENALTY])[:, None]
    # In these units the curvature is alike in all directions, and few steps are needed.
    scale = (penalties + rows.square().sum(dim=0)[:, None] / 4).rsqrt()
    scaled = rows.new_zeros(rows.shape[1], len(task.class_names), requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [scaled],
        max_iter=200,
        tolerance_change=1e-7,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        solution = scaled * scale
        losses = task.case_losses(rows @ solution, targets) * weights
        total = losses.sum() + (penalties * solution.square()).sum() / 2
        total.backward()
        return total.detach()

    optimizer.step(objective)
    solution = scaled.detach() * scale
    return solution[:-1], solution[-1]
