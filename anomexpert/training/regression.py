"""The clinical variables' weights: a ridge logistic regression on the training cases alone.

Trained along with the images' head, they would learn little, since that head soon fits every
training case by itself. Fitted first, they are an offset, and the head learns what they leave.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from anomexpert.data.cases import Case
from anomexpert.data.clinical import IMAGES, VARIABLES
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.needs import labelled_for
from anomexpert.data.splits import SplitPlan, assign_splits
from anomexpert.data.variables import values_of
from anomexpert.errors import require, some
from anomexpert.inference.clinical import ClinicalTerm
from anomexpert.inference.diagnoser import Diagnoser
from anomexpert.inference.predictions import diagnose

# From no weights at all, which is what variables that say nothing should get, to nearly free ones.
NO_WEIGHTS = 1e6
PENALTIES = (NO_WEIGHTS, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)
FOLDS = 5
# Keeps the intercept of a class finite in a fold that lacks it.
INTERCEPT_PENALTY = 1e-3

Losses = Callable[[Tensor, Tensor], Tensor]
"""From the logits of some training cases, and the mask of those cases, to their summed loss."""


def fit_clinical_term(model: Diagnoser, data: CaseBagDataModule, class_weights: Tensor) -> None:
    """Give the model the term that `data.clinical` asks for, if any."""
    require(
        data.clinical.columns or not model.clinical_variables,
        f"The model reads the variables {some(own.name for own in model.clinical_variables)}. "
        "List them in data.clinical.columns.",
    )
    model.clinical_term = None
    if not data.clinical.columns or data.clinical.use == IMAGES:
        return
    task, variables = model.diagnostic_task, data.clinical.variables(data.cases)
    cases = labelled_for(task, data.cases_in("train"))
    values, targets = values_of(variables, cases), task.targets([case.label for case in cases])
    assert values is not None
    weights = task.case_weights(class_weights.cpu(), targets)

    def losses(logits: Tensor, among: Tensor) -> Tensor:
        return (task.case_losses(logits, targets[among]) * weights[among]).sum()

    term = ClinicalTerm(variables, model.num_classes, data.clinical.use == VARIABLES)
    design = torch.cat([term.design(values), torch.ones(len(cases), 1)], dim=1).double()
    solution = _cross_validated(design, losses, cases, model.num_classes)
    term.weight.copy_(solution[:-1])
    term.intercept.copy_(solution[-1])
    model.clinical_term = term.to(model.device)
    if type(model).forward is not Diagnoser.forward:
        _require_use(model, term, data)


def _cross_validated(design: Tensor, losses: Losses, cases: Sequence[Case], classes: int) -> Tensor:
    """(columns, classes), under the penalty that predicts held-out training patients best."""
    start = design.new_zeros(design.shape[1], classes)
    errors = torch.zeros(len(PENALTIES))
    for fold in range(FOLDS):
        dealt = assign_splits(cases, SplitPlan(folds=FOLDS, fold=fold))
        held_out, solution = torch.tensor([case.split == "test" for case in dealt]), start
        for index, penalty in enumerate(PENALTIES):
            solution = _fitted(design, losses, ~held_out, penalty, solution)
            errors[index] += losses(design[held_out] @ solution, held_out)
    best = PENALTIES[int(errors.argmin())]
    solution = _fitted(design, losses, torch.ones(len(cases), dtype=torch.bool), best, start)
    if best == NO_WEIGHTS:
        solution[:-1] = 0
    return solution


def _fitted(design: Tensor, losses: Losses, among: Tensor, penalty: float, start: Tensor) -> Tensor:
    """The least of Σ loss + penalty / 2 · ‖W‖². The last column of the design is the intercept."""
    rows = design[among]
    penalties = rows.new_tensor([penalty] * (rows.shape[1] - 1) + [INTERCEPT_PENALTY])[:, None]
    # In these units the curvature is alike in all directions, and few steps are needed.
    scale = (penalties + rows.square().sum(dim=0)[:, None] / 4).rsqrt()
    scaled = (start / scale).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [scaled], max_iter=100, tolerance_change=1e-7, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        solution = scaled * scale
        total = losses(rows @ solution, among) + (penalties * solution.square()).sum() / 2
        total.backward()
        return total.detach()

    optimizer.step(objective)
    return scaled.detach() * scale


def _require_use(model: Diagnoser, term: ClinicalTerm, data: CaseBagDataModule) -> None:
    calls = []
    with term.register_forward_hook(lambda *_: calls.append(True)):
        diagnose(model, data.loader(data.cases_in("train")[:1], model))
    require(
        calls,
        f"{type(model).__name__} has a forward of its own, which would ignore the clinical "
        "variables. Let it call super().forward(batch).",
    )
