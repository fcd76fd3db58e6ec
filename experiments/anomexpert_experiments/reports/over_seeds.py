"""Estimates for the mean over one or more seeds, which were all scored on the same cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import harmonic_mean

import numpy as np
import pandas as pd

from anomexpert.evaluation.accuracy import Estimate, macro_estimate
from anomexpert.evaluation.bootstrap import Array, interval
from anomexpert.evaluation.errors import resampled_estimate
from anomexpert.tasks.task import Condition
from anomexpert_experiments.reports.scored import ScoredCases


@dataclass(frozen=True)
class OverSeeds:
    """The intervals cover the choice of the patients, and not the luck of training."""

    seeds: Sequence[ScoredCases]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each seed, and a column for each of the task's metrics."""
        names = list(self.seeds[0].task.metric_names)
        return pd.DataFrame([seed.scores() for seed in self.seeds], columns=names, dtype=float)

    @cached_property
    def resampled(self) -> dict[str, Array]:
        """Each metric as (seeds, resamples)."""
        each = [seed.resampled_scores(self.seeds[0].weights) for seed in self.seeds]
        return {metric: np.stack([scores[metric] for scores in each]) for metric in each[0]}

    @cached_property
    def of_each_class(self) -> list[dict[str, Estimate]]:
        return [self.of_condition(question.condition) for question in self.seeds[0].of_each_class]

    @cached_property
    def patients_of_a_class(self) -> float:
        """Their harmonic mean, since a macro average rests mostly on its rarest classes."""
        first = self.seeds[0]
        if not first.task.has_classes:
            return first.patient_count
        counts = [first.sample.count_patients(question.present) for question in first.of_each_class]
        return float(harmonic_mean([count for count in counts if count] or [1]))

    def of_condition(self, condition: Condition) -> dict[str, Estimate]:
        """Its `ppv` is among the cases that any seed called."""
        sample, questions = self.seeds[0].sample, [s.question(condition) for s in self.seeds]
        present, called = questions[0].present, np.stack([q.called for q in questions])
        return {
            "sensitivity": sample.share(called, present),
            "specificity": sample.share(~called, ~present),
            "ppv": sample.share(present, called.max(axis=0)),
            "auc": sample.auc(np.stack([q.scores for q in questions]), present),
        }

    def is_paired_with(self, other: "OverSeeds") -> bool:
        return self.seeds[0].cases == other.seeds[0].cases

    @cached_property
    def by_site(self) -> dict[str, "OverSeeds"]:
        """Empty unless the AUC is computed within sites."""
        sites = self.seeds[0].sites
        return {
            str(name): OverSeeds([seed.part(sites == name) for seed in self.seeds])
            for name in (() if sites is None else np.unique(sites))
        }

    def accuracy(self, among: Array | None = None) -> Estimate:
        is_right = np.stack([seed.is_right for seed in self.seeds])
        among = np.ones(is_right.shape[1], bool) if among is None else among
        return self.seeds[0].sample.share(is_right, among)

    def overall(self) -> dict[str, Estimate]:
        """The task's metrics."""
        return {metric: self.estimate(metric) for metric in self.scores.columns}

    def estimate(self, metric: str) -> Estimate:
        value = float(self.scores[metric].mean())
        if not (first := self.seeds[0]).task.has_classes:
            if metric == "coverage" and not np.isnan(value):
                is_covered = np.stack([seed.is_covered for seed in self.seeds])
                return first.sample.share(is_covered, np.ones(len(first.table), bool))
            resampled = self.resampled[metric].mean(axis=0)
            return resampled_estimate(metric, value, resampled, first.patient_count)
        if metric == "accuracy":
            return self.accuracy()
        if metric == "auc" and self.seeds[0].is_binary:
            return self.of_each_class[1]["auc"]._replace(value=value)
        resampled = self.resampled[metric].mean(axis=0)
        if metric == "mae":
            low, high = interval(resampled)
            # Every wrong grade is at least one step off.
            return Estimate(value, low, max(high, 1 - self.accuracy().low))
        measure = {"precision": "ppv", "auc": "auc"}.get(metric, "sensitivity")
        return macro_estimate(value, resampled, [found[measure] for found in self.of_each_class])
