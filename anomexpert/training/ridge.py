"""A ridge regression for many columns and few cases. Cross-validation chooses its penalty."""

from typing import NamedTuple

import torch
from torch import Tensor

from anomexpert.linear import product

PENALTIES = (0.1, 0.3, 1.0, 2.0, 4.0, 10.0, 30.0)
"""In units of a standardised case's mean squared length."""


class Ridge(NamedTuple):
    """prediction = (inputs − mean) · slopes, as a deviation from the mean of what is wanted."""

    mean: Tensor
    slopes: Tensor
    held_out: Tensor
    """Each case's prediction from the other folds."""
    explained: float
    """The share of the variance that those predictions explain."""


def ridge(inputs: Tensor, wanted: Tensor, folds: Tensor) -> Ridge:
    """From (cases, columns) to (cases, outputs). A row of NaN counts as the mean of the others.

    With G = (K + penalty)⁻¹, a fold f's residuals are (G_ff)⁻¹ (G y)_f, so nothing is fitted twice.
    """
    spread, mean = torch.std_mean(inputs[~inputs[:, 0].isnan()], dim=0, correction=0)
    spread = torch.where(spread > 1e-6, spread, 1.0)
    rows, wanted = ((inputs - mean) / spread).nan_to_num(), (wanted - wanted.mean(dim=0)).double()
    kernel = product(rows, rows.T).double()
    unit = kernel.diagonal().mean().clamp(min=1e-12)
    # The constant is an intercept with almost no penalty.
    values, axes = torch.linalg.eigh(kernel / unit + 100)
    coordinates = axes.T @ wanted
    parts = [(fold, axes[fold]) for fold in (folds == number for number in folds.unique())]

    def solved(penalty: float) -> tuple[Tensor, Tensor]:
        duals = axes @ (coordinates / (values + penalty)[:, None])
        residuals = torch.zeros_like(wanted)
        for fold, part in parts:
            residuals[fold] = torch.linalg.solve((part / (values + penalty)) @ part.T, duals[fold])
        return duals, residuals

    duals, residuals = min(map(solved, PENALTIES), key=lambda pair: pair[1].square().sum().item())
    slopes = rows.T @ (duals / unit).float() / spread[:, None]
    explained = 1 - residuals.square().sum() / wanted.square().sum().clamp(min=1e-12)
    return Ridge(mean, slopes, wanted - residuals, explained.item())
