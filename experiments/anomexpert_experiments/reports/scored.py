"""A table of predictions with labels, from which every figure of accuracy is computed.

It may hold one split of a run, an external test, or the folds of a study's method.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from anomexpert import upgrade
from anomexpert.data.variables import column_named
from anomexpert.errors import require
from anomexpert.evaluation.accuracy import Estimate, Sample
from anomexpert.evaluation.bootstrap import Array, macro_auc, patient_weights
from anomexpert.evaluation.errors import coverage
from anomexpert.files.storage import read_table
from anomexpert.inference.fitting import HeldOut
from anomexpert.inference.operating_point import POSITIVE, OperatingPoint
from anomexpert.inference.outcomes import Outcomes
from anomexpert.inference.prediction_files import (
    CALIBRATED_PREFIX,
    DECISION,
    HIGH,
    LOW,
    NOVELTY,
    output_columns,
    probabilities_in,
)
from anomexpert.tasks.task import Condition, Task
from anomexpert_experiments.records.names import COHORT, PREDICTION_FILES, TIED_TO
from anomexpert_experiments.records.notes import REFERRAL_REASONS
from anomexpert_experiments.records.reading import task_of
from anomexpert_experiments.reports.sites import LEAST_INFLATION, are_sites, site_columns

LARGEST_TIED_SHARE = 0.2


@dataclass(frozen=True)
class Question:
    """A condition as a yes-or-no question. The arrays have one entry for each case."""

    condition: Condition
    present: Array
    called: Array
    scores: Array
    """Uncalibrated, like those of the AUC in `metrics.json`."""
    calibrated: Array
    at_operating_point: bool = False

    @property
    def name(self) -> str:
        return self.condition.name

    @property
    def described(self) -> str:
        return self.condition.described

    @property
    def counts(self) -> list[int]:
        """True positives, false negatives, false positives and true negatives."""
        return list(map(int, np.bincount(2 * ~self.present + ~self.called, minlength=4)))

    @property
    def has_both(self) -> bool:
        return bool(self.present.any() and not self.present.all())


@dataclass(frozen=True)
class ScoredCases:
    table: pd.DataFrame
    task: Task
    point: OperatingPoint = OperatingPoint()
    sites: Array | None = None
    """Each case's site, if AUCs are to compare cases within a site."""
    site_noun: str = "site"
    tied_to: Mapping[str, str] = field(default_factory=dict)
    """Patients who share an image count as one in the intervals: as the one that this names."""
    possible_sites: Mapping[str, float] = field(default_factory=dict)
    """The AUC within each column that inflates it, but may hold a finding rather than sites."""

    @classmethod
    def read(cls, folder: Path, results: dict[str, Any], split: str) -> "ScoredCases":
        """One split of a run or a test, whose `metrics.json` is `results`."""
        file, task = folder / PREDICTION_FILES[split], task_of(results)
        point = OperatingPoint(**results["operating_point"])
        probabilities = output_columns(task)
        needed = ["case", "patient", "label", "predicted", *probabilities]
        table = read_table(file, needed if point.threshold is None else [*needed, DECISION])
        if not task.learns_from_normal_alone:
            table = table[~table["label"].isin(results.get("never_seen", ()))].reset_index(
                drop=True
            )
        numbers = table[probabilities].apply(pd.to_numeric, errors="coerce").dropna()
        count = results["cases"][split]
        require(
            len(numbers) == len(table) == count
            and all(label and task.knows(label) for label in set(table["label"])),
            f"{file} is damaged: it does not hold the {count} cases that the run scored.",
        )
        table = upgrade.predictions(table, results, task, point.condition(task))
        scored = cls(table, task, point, tied_to=_ties(folder, table["patient"]))
        if not task.has_classes:
            # The stored results do not need the model's scale, only one for rounding.
            return replace(scored, task=task.with_scale_of(torch.from_numpy(scored.labels)))
        if results.get("site_column") and split == results["out_of_fold"]:
            sites = table["fold"].to_numpy(str)
            scored = replace(scored, sites=sites, site_noun=results["site_column"])
        return scored.within_telling_sites(site_columns(folder, task, results.get("variables", ())))

    def within_telling_sites(self, columns: Mapping[str, "pd.Series[str]"]) -> "ScoredCases":
        """These cases within the sites of the column that inflates their AUC most, if any does.

        Folds that are such sites stay. Other folds may be random, and then hide no site's effect.
        """
        if self.sites is not None and column_named(self.site_noun, columns):
            return self
        each = [
            replace(self, sites=sites[self.table["case"]].to_numpy(str), site_noun=name)
            for name, sites in columns.items()
        ]
        telling = [within for within in each if self.auc - within.auc >= LEAST_INFLATION]
        if sure := [s for s in telling if are_sites(s.site_noun, self.auc, s.auc, s.patient_count)]:
            return min(sure, key=lambda scored: scored.auc)
        return replace(self, possible_sites={within.site_noun: within.auc for within in telling})

    @property
    def cases(self) -> tuple[tuple[str, ...], ...]:
        """Two tables can be paired if this is equal."""
        return tuple(tuple(self.table[column]) for column in ("case", "patient", "label"))

    @cached_property
    def sample(self) -> Sample:
        patients = self.table["patient"].map(lambda name: self.tied_to.get(name, name))
        return Sample(patients.to_numpy(str), self.sites)

    @property
    def patient_count(self) -> int:
        """Patients who are tied count as one."""
        return len(set(self.sample.patients))

    def with_sites_of(self, other: "ScoredCases") -> "ScoredCases":
        possible = self.possible_sites if other.sites is None else {}
        return replace(self, sites=other.sites, site_noun=other.site_noun, possible_sites=possible)

    def part(self, chosen: Array) -> "ScoredCases":
        sites = None if self.sites is None else self.sites[chosen]
        return replace(self, table=self.table[chosen].reset_index(drop=True), sites=sites)

    @cached_property
    def weights(self) -> Array:
        """The resamples of the patients. The fixed seed gives equal cases equal ones."""
        return patient_weights(self.sample.patients.tolist(), np.random.default_rng(0))

    @cached_property
    def probabilities(self) -> Array:
        return self.table[output_columns(self.task)].to_numpy(float)

    @cached_property
    def calibrated(self) -> Array:
        """Without a calibration, the probabilities as they are."""
        columns = [CALIBRATED_PREFIX + name for name in self.task.class_names]
        return self.table[columns].to_numpy(float) if self.is_calibrated else self.probabilities

    @property
    def confidences(self) -> Array:
        """The probability that each answer is right."""
        return self.task.confidences(*map(torch.tensor, (self.calibrated, self.predicted))).numpy()

    @cached_property
    def labels(self) -> Array:
        if not self.task.has_classes:
            return self.table["label"].to_numpy(float)  # More exact than a model's targets.
        return self.task.targets(self.table["label"].tolist()).numpy()

    @cached_property
    def predicted(self) -> Array:
        return self.task.targets(self.table["predicted"].tolist()).numpy()

    @cached_property
    def auc(self) -> float:
        return self.scores()["auc"]

    def scores(self) -> dict[str, float]:
        """The task's metrics. Where `auc` is within sites, `pooled_auc` is that of all cases."""
        once = np.ones((len(self.table), 1))
        scores = {name: values.item() for name, values in self.resampled_scores(once).items()}
        if self.sites is not None:
            scores["pooled_auc"] = replace(self, sites=None).auc
        return scores

    def resampled_scores(self, weights: Array) -> dict[str, Array]:
        """For each column of `weights`. Only the AUC depends on the sites."""
        task, probabilities = self.task, self.probabilities
        scores = task.resampled_metrics(probabilities, self.labels, self.predicted, weights)
        if not task.has_classes:
            low, high = self.ends.T
            scores["coverage"] = coverage(low, high, self.labels, weights)
        if self.sites is not None:
            truth = task.indicators(self.labels)
            scores["auc"] = macro_auc(probabilities, truth, weights, self.sites)
        return scores

    @cached_property
    def ends(self) -> Array:
        """(cases, 2): those of each estimate's prediction interval, or NaN if it has none."""
        return np.asarray(self.table.reindex(columns=[LOW, HIGH]).apply(pd.to_numeric), float)

    @property
    def is_covered(self) -> Array:
        return np.asarray((self.ends[:, 0] <= self.labels) & (self.labels <= self.ends[:, 1]))

    @property
    def is_referred(self) -> Array:
        return self.table["refer"].isin(REFERRAL_REASONS).to_numpy()

    @property
    def is_right(self) -> Array:
        return (self.table["label"] == self.table["predicted"]).to_numpy()

    @property
    def accuracy(self) -> Estimate:
        return self.sample.share(self.is_right, np.ones(len(self.table), bool))

    @cached_property
    def outcomes(self) -> Outcomes:
        refer = self.table.get("refer", [""] * len(self.table))
        return Outcomes.count(self.task, self.table["label"], self.table["predicted"], refer)

    @property
    def is_calibrated(self) -> bool:
        task = self.task
        return (CALIBRATED_PREFIX + task.class_names[0] if task.has_classes else LOW) in self.table

    @property
    def is_binary(self) -> bool:
        return len(self.task.class_names) == 2 and self.task.has_one_class_a_case

    @cached_property
    def as_predicted(self) -> list[Question]:
        """Called as the column `predicted` says."""
        task = self.task
        if not task.conditions():
            return []
        return [
            Question(
                condition,
                task.has(condition, self.table["label"]),
                task.has(condition, self.table["predicted"]),
                task.probability_of(condition, self.probabilities),
                task.probability_of(condition, self.calibrated),
            )
            for condition in task.conditions()
        ]

    @cached_property
    def questions(self) -> list[Question]:
        """The operating point, if all cases have one, calls its condition and the opposite."""
        task, decided = self.task, self.point.condition(self.task)
        if decided is None or DECISION not in self.table or self.table[DECISION].isna().any():
            return self.as_predicted
        is_positive = (self.table[DECISION] == POSITIVE).to_numpy()
        calls = {decided.classes: is_positive}
        if task.has_one_class_a_case:
            calls[tuple(c for c in task.class_names if c not in decided.classes)] = ~is_positive
        return [
            replace(q, called=calls[q.condition.classes], at_operating_point=True)
            if q.condition.classes in calls
            else q
            for q in self.as_predicted
        ]

    @property
    def of_each_class(self) -> list[Question]:
        names = self.task.class_names if self.task.has_classes else ()
        return [self.question(Condition(name, (name,))) for name in names]

    @cached_property
    def at_operating_point(self) -> list[Question]:
        """The questions that the operating point answers."""
        return [question for question in self.questions if question.at_operating_point]

    def question(self, condition: Condition) -> Question:
        return next(q for q in self.questions if q.condition.classes == condition.classes)

    def estimates(self, question: Question, among: Array | None = None) -> dict[str, Estimate]:
        """Its measures with their intervals, in all cases or in those `among`."""
        among = np.ones(len(self.table), bool) if among is None else among
        answers = (question.present[among], question.called[among], question.scores[among])
        return self.sample.part(among).accuracy(*answers)

    def confusion(self) -> Array | None:
        """Cases by (true class, called class). Diagnoses that occur together have none."""
        if not self.task.has_one_class_a_case:
            return None
        # With two classes the operating point, if there is one, names the class.
        called = self.of_each_class[1].called.astype(int) if self.is_binary else self.predicted
        return np.asarray(self.task.indicators(self.labels).T @ (1 * self.task.indicators(called)))

    def accuracy_table(self, further: Iterable[tuple[str, str, Estimate]] = ()) -> pd.DataFrame:
        """`accuracy.csv`. A `further` row is a condition, a measure and its estimate."""
        rows = [
            (q.name, m, *found) for q in self.questions for m, found in self.estimates(q).items()
        ]
        rows += [(name, measure, *found) for name, measure, found in further]
        return pd.DataFrame(rows, columns=["class", "measure", "value", "low", "high"])


def held_out_of(task: Task, scores: Sequence[ScoredCases], out_of_fold: bool) -> HeldOut:
    """For `fit_decision`: the mean of these predictions, which are all of the same cases."""
    probabilities = torch.stack([probabilities_in(each.table, task) for each in scores])
    # An ensemble averages the maps of the members that have any. The peak of that mean is at most
    # the mean of their peaks, so this limit refers no more normal cases than it says.
    peaks = [
        pd.to_numeric(each.table[NOVELTY]).to_numpy() for each in scores if NOVELTY in each.table
    ]
    mean = pd.DataFrame(peaks).mean()
    novelty = None if mean.empty or mean.isna().any() else torch.tensor(mean.to_numpy())
    logits, labels = task.logits_of(probabilities.mean(dim=0)), scores[0].table["label"].tolist()
    return HeldOut(logits, labels, scores[0].sample.patients.tolist(), novelty, None, out_of_fold)


def rescored(folder: Path, results: dict[str, Any]) -> dict[str, Any]:
    """A `metrics.json` with the scores that a report computes from the tables that are there."""
    scored = {
        split: ScoredCases.read(folder, results, split)
        for split, file in PREDICTION_FILES.items()
        if split in results and (folder / file).is_file()
    }
    within = {split: cases.site_noun for split, cases in scored.items() if cases.sites is not None}
    scores = {split: results[split] | cases.scores() for split, cases in scored.items()}
    return results | scores | {"auc_within": within}


def _ties(folder: Path, patients: "pd.Series[str]") -> dict[str, str]:
    """Empty also if they are not recorded, or tie so many cases that no interval would be left."""
    if not (folder / COHORT).exists():
        return {}
    cohort = read_table(folder / COHORT, ["patient"])
    if TIED_TO not in cohort:
        return {}
    pairs = zip(cohort["patient"], cohort[TIED_TO], strict=True)
    tied_to = {patient: first for patient, first in pairs if patient != first}
    groups = patients.map(lambda name: tied_to.get(name, name))
    largest = max(groups[groups.isin(tied_to.values())].value_counts(), default=0)
    return tied_to if largest <= LARGEST_TIED_SHARE * len(patients) else {}
