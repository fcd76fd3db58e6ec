"""The errors of a model's estimates, in tables and in sentences."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from anomexpert.evaluation.accuracy import Estimate
from anomexpert.evaluation.bootstrap import Array
from anomexpert.evaluation.errors import agreement, error_difference
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import decimal, percent
from anomexpert.tasks import Task
from anomexpert_experiments.reports.accuracy.section import Yardstick
from anomexpert_experiments.reports.numbers.rivals import Rival
from anomexpert_experiments.reports.scored import ScoredCases

TITLES = {
    "mae": "Mean absolute error",
    "correlation": "Correlation",
    "bias": "Bias",
    "lower_limit": "Lower limit of agreement",
    "upper_limit": "Upper limit of agreement",
    "coverage": "Coverage, %",
}
UNITS = "in the label's unit, with 95% intervals over patients in brackets"


def written(task: Task, measure: str, value: float, sign: str = "") -> str:
    if pd.isna(value):
        return "–"
    if measure == "coverage":
        return percent(value, sign)
    return decimal(value, sign) if measure == "correlation" else task.amount(value, sign)


def with_ends(task: Task, measure: str, found: Estimate, before: str = " (") -> str:
    """Such as "6.8 (6.3 to 7.3)". `before` stands between the value and its interval."""
    sign = "+" if measure in ("bias", "difference") else ""
    value, low, high = (written(task, measure, part, sign) for part in found)
    return value if np.isnan(found.low) else f"{value}{before}{low} to {high})"


@dataclass(frozen=True)
class Errors:
    """Those of the model on some scored cases."""

    scored: ScoredCases

    @property
    def estimates(self) -> Array:
        return self.scored.probabilities[:, 0]

    @cached_property
    def measures(self) -> dict[str, Estimate]:
        scored = self.scored
        found = agreement(self.estimates, scored.labels, scored.sample.patients)
        everyone = np.ones(len(scored.table), bool)
        return found | {"coverage": scored.sample.share(scored.is_covered, everyone)}

    def in_sentence(self, measure: str, before: str = " (") -> str:
        return with_ends(self.scored.task, measure, self.measures[measure], before)

    def cell(self, measure: str) -> str:
        return self.in_sentence(measure, "\n(")


@dataclass(frozen=True)
class Comparison:
    """The model and a rival, on the cases that both have estimated."""

    name: str
    cases: int
    model: dict[str, Estimate]
    rival: dict[str, Estimate]
    difference: Estimate
    """The model's mean absolute error less the rival's."""

    @classmethod
    def of(cls, errors: Errors, rival: Rival) -> "Comparison":
        has = ~np.isnan(rival.estimates)
        truth, patients = errors.scored.labels[has], errors.scored.sample.patients[has]
        ours, theirs = errors.estimates[has], rival.estimates[has]
        return cls(
            rival.name,
            len(truth),
            agreement(ours, truth, patients),
            agreement(theirs, truth, patients),
            error_difference(ours, theirs, truth, patients),
        )

    def yardstick(self, task: Task) -> Yardstick:
        value, low, high = self.difference
        error = task.amount(self.rival["mae"].value)
        name = f"{self.name[0].lower()}{self.name[1:]} (off by {error})"
        return Yardstick(name, Estimate(-value, -high, -low))

    def in_words(self, task: Task, of_cases: int) -> str:
        text = f"{self.name} had a mean absolute error of "
        text += with_ends(task, "mae", self.rival["mae"])
        if self.cases < of_cases:
            text += f" on {self.cases:,} of the cases, where the model's was "
            text += task.amount(self.model["mae"].value)
        finding = "not clearly different"
        if self.difference.high < 0 or self.difference.low > 0:
            finding = "smaller" if self.difference.value < 0 else "larger"
        difference = with_ends(task, "difference", self.difference)
        return f"{text}. The model's error was {finding}, with a difference of {difference}."


def measures_table(by_split: Mapping[str, Errors]) -> TextTable:
    rows = [[title, *(e.cell(name) for e in by_split.values())] for name, title in TITLES.items()]
    return TextTable(
        f"The model's estimates against the labels, {UNITS}", ["Measure", *by_split], rows
    )


def comparisons_table(task: Task, comparisons: list[Comparison]) -> TextTable:
    def cells(found: dict[str, Estimate]) -> list[str]:
        return [with_ends(task, name, found[name], "\n(") for name in shown]

    shown, rows, above = ("mae", "correlation", "bias"), [], None
    for each in comparisons:
        if each.model["mae"] != above:
            rows.append(["The model", f"{each.cases:,}", *cells(each.model), ""])
        difference, above = with_ends(task, "difference", each.difference, "\n("), each.model["mae"]
        rows.append([each.name, f"{each.cases:,}", *cells(each.rival), difference])
    header = ["Estimates of", "Cases", *(TITLES[name] for name in shown), "Model's error less this"]
    return TextTable(f"The model beside other estimates of the same cases, {UNITS}", header, rows)


def groups_table(scored: ScoredCases, groups: Mapping[str, Array]) -> TextTable:
    shown = ("mae", "correlation", "bias", "coverage")
    rows = [
        [name, f"{chosen.sum():,}", *map(Errors(scored.part(chosen)).cell, shown)]
        for name, chosen in groups.items()
    ]
    return TextTable(
        f"Subgroups, {UNITS}", ["Subgroup", "Cases", *(TITLES[m] for m in shown)], rows
    )
