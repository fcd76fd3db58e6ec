"""Stored predictions at another operating point, decided as `fit` would have decided them."""

from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from anomexpert.errors import require
from anomexpert.evaluation.bootstrap import Array
from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.fitting import fit_decision
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.operating_point import NEGATIVE, POSITIVE, OperatingPoint
from anomexpert.inference.prediction_files import CALIBRATED_PREFIX, DECISION, NOVELTY, SCORE
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.development import Development
from anomexpert_experiments.reports.scored import ScoredCases, held_out_of

FOLDS = 5
"""Into which the scored patients are dealt, if no other cases can set a threshold."""


def at_operating_point(stored: Stored, rule: str, positive: str | None = None) -> "Moved":
    """By default for the condition that `stored` leads with. No file changes."""
    point = OperatingPoint(positive or stored.positive or stored.scored.point.positive, rule)
    point.condition(stored.task)  # It refuses a rule that this kind of label cannot have.
    asked = {field.name: getattr(stored, field.name) for field in fields(Stored)}
    moved = Moved(**asked, unmoved=stored, point=point)
    _ = moved.predictions  # So do these, if the cases cannot set a threshold.
    return moved


@dataclass(frozen=True, kw_only=True)
class Moved(Stored):
    """No reported case has a part in the threshold that decides it."""

    unmoved: Stored
    point: OperatingPoint

    @property
    def original(self) -> Stored:
        return self.unmoved

    @property
    def out(self) -> Path:
        return self.unmoved.out

    @cached_property
    def cohort(self) -> pd.DataFrame:
        return self.unmoved.cohort

    @cached_property
    def development(self) -> Development:
        return self.unmoved.development

    @cached_property
    def rule(self) -> DecisionRule:
        """That of all held-out cases together, which `export` gives the model."""
        return self._fitted_on(self.unmoved.held_out or self.unmoved.scored)

    @property
    def has_thresholds_by_fold(self) -> bool:
        held_out = self.unmoved.held_out
        return held_out is None or held_out is self.unmoved.scored

    @property
    def is_set_on_scored_cohort(self) -> bool:
        """Whether the report's own patients had to stand in for held-out ones."""
        return self.has_thresholds_by_fold and not self.unmoved.is_out_of_fold

    @property
    def threshold_cases(self) -> str:
        if self.is_set_on_scored_cohort:
            return f"other scored patients, in {FOLDS} folds"
        return self.unmoved.threshold_cases

    @cached_property
    def predictions(self) -> dict[str, ScoredCases]:
        return {split: self._decided(split) for split in self.unmoved.predictions}

    @cached_property
    def results(self) -> dict[str, Any]:
        results, rule = dict(self.unmoved.results), self.rule
        for split, scored in self.predictions.items():
            results[split] = results[split] | scored.scores()
            if "ece" in results[split]:
                pair = map(torch.tensor, (scored.calibrated, scored.labels))
                results[split] |= scored.task.calibration_metrics(*pair)
        parts = ("operating_point", "referral", "novelty_limit")
        results |= {name: asdict(getattr(rule, name)) for name in parts}
        return results | {"thresholds": rule.calibration and rule.calibration.thresholds}

    def _decided(self, split: str) -> ScoredCases:
        own = self.unmoved
        scored, folds = own.predictions[split], None
        if "folds" in own.results and split == own.results["out_of_fold"]:
            folds = scored.table["fold"].to_numpy(str)
        elif split == own.split and self.has_thresholds_by_fold:
            folds = _dealt(scored)
        if folds is None:
            table = _decided_by(self.rule, scored)
        else:
            each = [folds == name for name in np.unique(folds)]
            parts = [_decided_by(self._fitted_on(scored.part(~f)), scored.part(f)) for f in each]
            table = pd.concat(parts).set_axis(np.concatenate([*map(np.flatnonzero, each)]))
        return replace(scored, table=table.sort_index(), point=self.rule.operating_point)

    def _fitted_on(self, scored: ScoredCases) -> DecisionRule:
        own, task = self.unmoved, scored.task
        aims = DecisionRule(None, self.point, own.results["referral_accuracy"])
        rule = fit_decision(task, held_out_of(task, [scored], own.has_rule_from_folds), aims)
        require(
            rule.operating_point.threshold is not None,
            "A threshold takes held-out patients with and without the condition, and "
            f"{own.folder} has too few.",
        )
        return rule


def _dealt(scored: ScoredCases) -> Array:
    """Each case's fold. The patients of each label are dealt in turn."""
    patients = pd.Series(scored.sample.patients)
    in_turn = patients[scored.table["label"].argsort(kind="stable")].unique()
    return patients.map({name: turn % FOLDS for turn, name in enumerate(in_turn)}).to_numpy()


def _decided_by(rule: DecisionRule, scored: ScoredCases) -> pd.DataFrame:
    """As `DecisionRule.decide`. Which cases are unfamiliar does not depend on a threshold."""
    task, table, point = scored.task, scored.table, rule.operating_point
    condition = point.condition(task)
    assert condition is not None and point.threshold is not None
    found = rule.apply(task, task.logits_of(torch.tensor(scored.probabilities)))
    novelty = torch.tensor(pd.to_numeric(table.reindex(columns=[NOVELTY])[NOVELTY]).to_numpy())
    reasons = {
        UNFAMILIAR: (table["refer"] == UNFAMILIAR).to_numpy(),
        NOVEL: rule.novelty_limit.refers(task, found.predicted, novelty).numpy(),
        UNCERTAIN: found.is_uncertain.numpy(),
    }
    score = task.probability_of(condition, found.calibrated).numpy()
    names = [CALIBRATED_PREFIX + name for name in task.class_names]
    columns = dict(zip(names, found.calibrated.numpy().T, strict=True))
    columns |= {SCORE: score, DECISION: np.where(score >= point.threshold, POSITIVE, NEGATIVE)}
    refer = np.select(list(reasons.values()), list(reasons), "")
    return table.assign(predicted=task.labels(found.predicted), refer=refer, **columns)
