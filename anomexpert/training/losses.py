"""An epoch's losses, read once it ends: reading each step's would make the host wait for a GPU."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from anomexpert.errors import InputError, some


class EpochLosses:
    def __init__(self) -> None:
        self._steps: list[tuple[dict[str, Tensor], Sequence[str]]] = []

    def add(self, terms: dict[str, Tensor], case_ids: Sequence[str]) -> Tensor:
        """Note one step's named terms, and return their sum."""
        loss = torch.stack(list(terms.values())).sum()
        named = {"loss": loss} | {f"{name}_loss": term for name, term in terms.items()}
        self._steps.append(({name: term.detach() for name, term in named.items()}, case_ids))
        return loss

    def require_finite(self, epoch: int) -> None:
        for terms, case_ids in self._steps:
            if not math.isfinite(loss := terms["loss"].item()):
                raise InputError(
                    f"The loss is {loss} in epoch {epoch}, on cases {some(case_ids, limit=8)}. "
                    "Earlier checkpoints are untouched. "
                    "Try a lower --model.lr, or --trainer.precision 32-true."
                )

    def take_means(self) -> dict[str, Tensor]:
        """Each term's mean over the steps, which are then forgotten."""
        steps, self._steps = [terms for terms, _ in self._steps], []
        names = steps[0] if steps else ()
        return {name: torch.stack([step[name] for step in steps]).mean() for name in names}
