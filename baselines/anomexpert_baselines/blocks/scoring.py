"""The attention scorer that several baselines share."""

from torch import nn


def tanh_scorer(width: int, hidden: int) -> nn.Sequential:
    """One score per token: (..., width) → (..., 1)."""
    return nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, 1))
