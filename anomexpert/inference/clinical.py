"""What a case's clinical variables add to its logits."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from anomexpert.bags import Diagnosis
from anomexpert.data.identity import folded
from anomexpert.data.variables import FARTHEST, Variable, lacking
from anomexpert.errors import InputError, require
from anomexpert.tasks import Task

# Above zero, so that the evidence still ranks the images.
LEAST_IMAGE_WEIGHT = 0.01


class ClinicalTerm(nn.Module):
    """logits = α · the images' logits + (1 − α) b + Σ_v x_v W_v.

    x_v is a standardised number or a centred one-hot category, zero if it is missing, and then a
    centred flag for "missing". So a variable's part is zero on average over the training cases.
    W and b are fitted before the images' head trains, and are stored beside the weights.
    α is 1 in training and is then set on validation cases. For the variables alone it is 0.

    Args:
        variables: With their training statistics.
        alone: Whether the images are ignored.
    """

    weight: Tensor
    intercept: Tensor

    def __init__(self, variables: Sequence[Variable], classes: int, alone: bool) -> None:
        super().__init__()
        self.variables, self.alone = list(variables), alone
        self.image_weight = 0.0 if alone else 1.0
        self.read_as = self.variables
        """What the columns of the values are. In an ensemble, the variables of all members."""
        self._widths = [2 if v.categories is None else len(v.categories) + 1 for v in variables]
        self.register_buffer("weight", torch.zeros(sum(self._widths), classes), persistent=False)
        self.register_buffer("intercept", torch.zeros(classes), persistent=False)

    def forward(self, diagnosis: Diagnosis, values: Tensor | None, signed: bool) -> Diagnosis:
        """`signed` evidence is in logits, and is scaled with them."""
        if values is None:
            raise InputError(lacking([v.name for v in self.variables], "The batch"))
        share = self.image_weight
        offset = (1 - share) * self.intercept + self.design(values) @ self.weight
        evidence = share * diagnosis.evidence if signed or self.alone else diagnosis.evidence
        pairs = None if diagnosis.pair_evidence is None else share * diagnosis.pair_evidence
        logits = share * diagnosis.logits + offset
        return replace(diagnosis, logits=logits, evidence=evidence, pair_evidence=pairs)

    def weigh_images(self, task: Task, logits: Tensor, values: Tensor, targets: Tensor) -> None:
        """Set the α of least loss, from these cases' logits at α = 1.

        A head that has memorised its training cases is sure of itself on new ones too, and at
        full weight it would drown variables that know better.
        """
        alone = (self.design(values.to(self.weight.device)) @ self.weight + self.intercept).cpu()

        def loss(share: float) -> float:
            return task.case_losses(alone + share * (logits - alone), targets).mean().item()

        self.image_weight = float(minimize_scalar(loss, bounds=(LEAST_IMAGE_WEIGHT, 1)).x)

    def design(self, values: Tensor) -> Tensor:
        """(cases, variables) → x (cases, columns)."""
        columns = []
        for variable, index in zip(self.variables, self._places(), strict=True):
            value, numbered = values[:, index], self.read_as[index].categories
            if variable.categories is None or numbered is None:
                is_known = ~value.isnan()
                standard = (value - variable.mean) / (variable.std or 1)
                centred = [standard.clamp(-FARTHEST, FARTHEST)]
            else:
                matches = [(value == numbered.index(name)).float() for name in variable.categories]
                is_known = sum(matches, torch.zeros_like(value)) > 0
                centred = [m - share for m, share in zip(matches, variable.shares, strict=True)]
            columns += [torch.where(is_known, column, 0.0) for column in centred]
            columns.append((~is_known).float() - variable.missing_share)
        return torch.stack(columns, dim=1)

    def parts(self, values: Tensor) -> Tensor:
        """(cases, variables, classes): what each variable adds to each logit."""
        each = (self.design(values.to(self.weight.device))[:, :, None] * self.weight).cpu()
        parts = each.new_zeros(*values.shape, len(self.intercept))
        for index, columns in zip(self._places(), each.split(self._widths, dim=1), strict=True):
            parts[:, index] = columns.sum(dim=1)
        return parts

    def _places(self) -> list[int]:
        names = [folded(variable.name) for variable in self.read_as]
        return [names.index(folded(variable.name)) for variable in self.variables]

    def description(self) -> dict[str, Any]:
        return {
            "variables": list(map(asdict, self.variables)),
            "alone": self.alone,
            "image_weight": self.image_weight,
            "weight": self.weight.tolist(),
            "intercept": self.intercept.tolist(),
        }

    @classmethod
    def from_description(cls, saved: Mapping[str, Any]) -> "ClinicalTerm":
        variables = [Variable(**fields) for fields in saved["variables"]]
        term = cls(variables, len(saved["intercept"]), saved["alone"])
        term.image_weight = saved["image_weight"]
        term.weight.copy_(torch.tensor(saved["weight"]))
        term.intercept.copy_(torch.tensor(saved["intercept"]))
        return term


def read_alike(terms: Sequence[ClinicalTerm]) -> None:
    """List the variables of several models, and their categories, in one way for all of them."""
    joint: dict[str, Variable] = {}
    for variable in (variable for term in terms for variable in term.variables):
        first = joint.setdefault(folded(variable.name), variable)
        require(
            (first.categories is None) == (variable.categories is None),
            f"One model reads {variable.name!r} as a number, and another as a category.",
        )
        if first.categories is not None:
            names = sorted({*first.categories, *(variable.categories or ())})
            first = replace(first, categories=names, shares=[])
        sentinels = list(dict.fromkeys(first.sentinels + variable.sentinels))
        joint[folded(variable.name)] = replace(first, sentinels=sentinels)
    for term in terms:
        term.read_as = list(joint.values())
