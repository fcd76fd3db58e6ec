"""Ridge logistic regressions under any task's loss.

scikit-learn's has no loss for grades, and none for a fold that lacks a class.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from anomexpert.tasks import Task

# Keeps the intercept of a class finite where no case has it.
INTERCEPT_PENALTY = 1e-3
# Keeps the weight of a source finite where it makes no mistake.
MIXTURE_PENALTY = 0.1


def logistic_regression(
    task: Task, inputs: Tensor, targets: Tensor, penalty: float, weights: Tensor | float = 1.0
) -> tuple[Tensor, Tensor]:
    """The W (columns, classes) and b with the least Σ weight · loss + penalty / 2 · ‖W‖²."""
    rows = torch.cat([inputs, inputs.new_ones(len(inputs), 1)], dim=1).double()
    penalties = rows.new_tensor([penalty] * inputs.shape[1] + [INTERCEPT_PENALTY])[:, None]
    # In these units the curvature is alike in all directions, and few steps are needed.
    scale = (penalties + rows.square().sum(dim=0)[:, None] / 4).rsqrt()

    def objective(scaled: Tensor) -> Tensor:
        solution = scaled * scale
        losses = task.case_losses(rows @ solution, targets) * weights
        return losses.sum() + (penalties * solution.square()).sum() / 2

    solution = _minimum(objective, rows.shape[1], len(task.class_names)) * scale
    return solution[:-1], solution[-1]


class Mixture(NamedTuple):
    """logits = Σ_s weights_s · source_s + intercept."""

    weights: Tensor
    intercept: Tensor
    logits: Tensor


def best_mixture(
    task: Task, sources: Sequence[Tensor], targets: Tensor, weights: Tensor
) -> Mixture:
    """Of several (cases, classes) scores, with the least Σ weight · loss."""
    stacked = torch.stack(list(sources), dim=2).double()
    spreads = stacked.std(dim=0).mean(dim=0).clamp(min=1e-9)

    def mixture(values: Tensor) -> Mixture:
        slopes, intercept = values[: len(sources)] / spreads, values[len(sources) :]
        return Mixture(slopes, intercept, stacked @ slopes + intercept)

    def objective(values: Tensor) -> Tensor:
        losses = task.case_losses(mixture(values).logits, targets) * weights
        return (losses.sum() + MIXTURE_PENALTY * values.square().sum() / 2) / len(losses)

    return mixture(_minimum(objective, len(sources) + stacked.shape[1]))


def _minimum(objective: Callable[[Tensor], Tensor], *shape: int) -> Tensor:
    """The float64 values of this shape at which a convex objective is least."""
    values = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [values],
        max_iter=200,
        tolerance_change=1e-7,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def step() -> Tensor:
        optimizer.zero_grad()
        total = objective(values)
        total.backward()
        return total.detach()

    optimizer.step(step)
    return values.detach()
