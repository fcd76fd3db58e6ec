"""The clinical variables' weights: a ridge logistic regression on the training cases alone.

Trained along with the images' head, they would learn little, since that head soon fits every
training case by itself. Fitted first, they are an offset, and the head learns what they leave.
"""

import torch
from torch import Tensor

from anomexpert.data.clinical import IMAGES, VARIABLES
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.needs import labelled_for
from anomexpert.data.splits import SplitPlan, assign_splits
from anomexpert.data.variables import values_of
from anomexpert.errors import require, some
from anomexpert.inference.clinical import ClinicalTerm
from anomexpert.inference.diagnosing import diagnose
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.training.regression import logistic_regression

# From no weights at all, which is what variables that say nothing should get, to nearly free ones.
NO_WEIGHTS = 1e6
PENALTIES = (NO_WEIGHTS, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)
FOLDS = 5


def fit_clinical_term(model: TrainedModel, data: CaseBagDataModule, class_weights: Tensor) -> None:
    """Give the model the term that `data.clinical` asks for, if any."""
    require(
        data.clinical.columns or not model.clinical_variables,
        f"The model reads the variables {some(v.name for v in model.clinical_variables)}. "
        "List them in data.clinical.columns.",
    )
    model.clinical_term = None
    if not data.clinical.columns or data.clinical.use == IMAGES:
        return
    task, variables = model.diagnostic_task, data.clinical.variables(data.cases)
    cases = labelled_for(task, data.cases_in("train"))
    values, targets = values_of(variables, cases), task.targets([case.label for case in cases])
    assert values is not None
    term = ClinicalTerm(variables, model.num_classes, data.clinical.use == VARIABLES)
    design, weights = term.design(values).double(), task.case_weights(class_weights.cpu(), targets)
    dealt = (assign_splits(cases, SplitPlan(folds=FOLDS, fold=fold)) for fold in range(FOLDS))
    folds = [torch.tensor([case.split == "test" for case in fold]) for fold in dealt]

    def fitted(among: Tensor | slice, penalty: float) -> tuple[Tensor, Tensor]:
        return logistic_regression(task, design[among], targets[among], penalty, weights[among])

    def held_out_loss(held_out: Tensor, penalty: float) -> float:
        slopes, intercept = fitted(~held_out, penalty)
        losses = task.case_losses(design[held_out] @ slopes + intercept, targets[held_out])
        return (losses * weights[held_out]).sum().item()

    best = min(PENALTIES, key=lambda penalty: sum(held_out_loss(fold, penalty) for fold in folds))
    slopes, intercept = fitted(slice(None), best)
    term.weight.copy_(slopes * (best != NO_WEIGHTS))
    term.intercept.copy_(intercept)
    model.clinical_term = term.to(model.device)
    if type(model).forward is not TrainedModel.forward:
        _require_use(model, term, data)


def _require_use(model: TrainedModel, term: ClinicalTerm, data: CaseBagDataModule) -> None:
    calls = []
    with term.register_forward_hook(lambda *_: calls.append(True)):
        diagnose(model, data.loader(data.cases_in("train")[:1], model))
    require(
        calls,
        f"{type(model).__name__} has a forward of its own, which would ignore the clinical "
        "variables. Let it call super().forward(batch).",
    )
