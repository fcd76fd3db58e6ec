"""A clinical variable as a model knows it: its statistics in training, and how to read it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from anomexpert.data.cases import Case, some_cases
from anomexpert.data.identity import folded
from anomexpert.data.metadata import MISSING, NUMBER, SEVERAL, plain_number
from anomexpert.data.missing_codes import looks_like_a_code
from anomexpert.errors import InputError, require, some

FARTHEST = 5.0
"""In standard deviations. A number that is further from the mean is clipped to this distance."""
# A category's name is stored with the model, and must not be that of one patient.
FEWEST_PATIENTS = 3


@dataclass(frozen=True)
class Variable:
    """A number or a category. Every statistic is that of the training cases."""

    name: str
    sentinels: list[str]
    """The values that mean "missing", besides an empty cell and NA."""
    missing_share: float
    mean: float = 0.0
    std: float = 1.0
    categories: list[str] | None = None
    """None for a number."""
    shares: list[float] = field(default_factory=list)
    """The share of each category, among the cases that have one."""
    true_codes: list[float] = field(default_factory=list)
    """The numbers that look like a code for "missing", such as 999, and were true in training."""
    may_be_negative: bool = True
    """False if it is known that no training case had a negative value."""

    @classmethod
    def of_training(
        cls, name: str, sentinels: list[str], is_number: bool, training: Sequence[Case]
    ) -> "Variable":
        blank = cls(name, sentinels, 1.0, categories=None if is_number else [])
        if is_number:
            numbers = np.array([blank.value_of(case) for case in training])
            given = numbers[~np.isnan(numbers)]
            if not len(given):
                return blank
            missing_share = 1 - len(given) / len(training)
            mean, std = float(given.mean()), float(given.std())
            true_codes = list(filter(looks_like_a_code, np.unique(given).tolist()))
            found = cls(name, sentinels, missing_share, mean, std, true_codes=true_codes)
            return replace(found, may_be_negative=bool(given.min() < 0))
        texts = [(blank.text_of(case), case.patient) for case in training]
        patients = Counter(text for text, _ in set(texts))
        counts = Counter(text for text, _ in texts if text and patients[text] >= FEWEST_PATIENTS)
        categories = sorted(counts)
        shares = [counts[category] / counts.total() for category in categories]
        missing_share = 1 - counts.total() / len(training)
        return cls(name, sentinels, missing_share, categories=categories, shares=shares)

    def text_of(self, case: Case) -> str:
        """The case's value in lower case, or "" if it is missing."""
        column = column_named(self.name, case.metadata)
        if column is None:
            raise InputError(lacking([self.name], f"Case {case.cited}"))
        values = given_values(case.metadata[column], self.sentinels)
        require(len(values) < 2, f"Case {case.cited} has more than one {self.name!r}.")
        return folded(values[0]) if values else ""

    def value_of(self, case: Case) -> float:
        """The number, or the category's index. NaN if it is missing, or an unknown category.

        A code such as -99 is missing too, if it is unlike every value in training.
        """
        text = self.text_of(case)
        if self.categories is not None:
            return self.categories.index(text) if text in self.categories else math.nan
        number = plain_number(text) if text else math.nan
        if number is None:
            raise InputError(
                f"The clinical variable {self.name!r} is a number, and case {case.cited} has "
                f"{text!r}. Correct it, or list it in --data.clinical.missing."
            )
        is_code = self._is_far(number) and looks_like_a_code(number)
        return math.nan if is_code and number not in self.true_codes else number

    def is_impossible(self, case: Case) -> bool:
        """Whether the case has a number that is far from training, or the first negative one."""
        number = plain_number(self.text_of(case)) if self.categories is None else None
        if number is None or number in self.true_codes:
            return False
        return self._is_far(number) or (number < 0 and not self.may_be_negative)

    def _is_far(self, number: float) -> bool:
        has_spread = self.std > 0 and self.missing_share < 1
        return has_spread and abs(number - self.mean) > FARTHEST * self.std

    def doubts(self, cases: Sequence[Case]) -> list[str]:
        """Warnings about values that are unlike anything in training."""
        given = [(case, self.value_of(case)) for case in cases if self.text_of(case)]
        unusable = f"that under {FEWEST_PATIENTS} training patients had"
        if self.categories is None:
            unusable = "that looks like a code for a missing value"
        odd = {f"{unusable}. It counts as missing.": [c for c, value in given if math.isnan(value)]}
        if self.categories is None:
            why = (
                f"over {FARTHEST:g} standard deviations from the training mean of {self.mean:.4g}. "
                "Check its unit, and whether it stands for a missing value."
            )
            odd[why] = [case for case, value in given if self._is_far(value)]
        return [
            f"Cases {some_cases(found)} have a value of {self.name!r} {why}"
            for why, found in odd.items()
            if found
        ]


def values_of(variables: Sequence[Variable], cases: Sequence[Case]) -> Tensor | None:
    """(cases, variables), or None if there are no variables."""
    if not variables:
        return None
    return torch.tensor([[float(v.value_of(case)) for v in variables] for case in cases])


def given_values(cell: str, sentinels: Iterable[str]) -> list[str]:
    """The distinct values of a case's rows, without those that mean "missing"."""
    absent = {"", *MISSING, *map(_identity, sentinels)}
    values = {_identity(part): part for part in cell.split(SEVERAL)}
    return [value for identity, value in values.items() if identity not in absent]


def column_named(name: str, columns: Iterable[str]) -> str | None:
    return next((column for column in columns if folded(column) == folded(name)), None)


def lacking(names: Sequence[str], who: str) -> str:
    return (
        f"{who} lacks the clinical variable{'s' if names[1:] else ''} {some(names, 20)}. Give each "
        "as a column of the sheet, or of a second one (--data.clinical.sheet), with an empty cell "
        "where it is unknown."
    )


def _identity(text: str) -> str | float:
    """-99, -99.0 and -99,000 are one sentinel."""
    plain = folded(text)
    return float(plain.replace(",", ".")) if NUMBER.fullmatch(plain) else plain
