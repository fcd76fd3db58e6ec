"""Fitting a decision rule on held-out cases. Every command that makes a rule comes through here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import torch
from torch import Tensor

from anomexpert.bags import Diagnosis
from anomexpert.errors import require
from anomexpert.evaluation.thresholds import ThresholdRule
from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.interval import PredictionInterval
from anomexpert.inference.novelty import DEFAULT_OPERATING_POINT, NoveltyLimit
from anomexpert.inference.referral import Referral
from anomexpert.inference.uncertainty import UNFAMILIAR_DEVIATIONS, Calibration
from anomexpert.tasks import Task


@dataclass(frozen=True)
class HeldOut:
    """What a model made of cases that it did not train on. Each field has an entry for each case.

    Args:
        logits: (cases, classes), before any calibration.
        labels: The true labels. A case without one only helps to set the limit of the familiar.
        people: Who counts for each case in a promise. The cases of one person count once.
        novelty: (cases,), or None if the model has no memory of normal patches.
        distances: (cases,), from the training images. With None, the rule keeps its limit.
        out_of_fold: Whether the cases were scored by the models of several folds.
    """

    logits: Tensor
    labels: Sequence[str]
    people: Sequence[str]
    novelty: Tensor | None = None
    distances: Tensor | None = None
    out_of_fold: bool = False

    @classmethod
    def of(
        cls,
        diagnoses: Sequence[Diagnosis],
        labels: Sequence[str],
        people: Sequence[str],
        distances: Tensor,
        out_of_fold: bool = False,
    ) -> Self:
        logits = torch.stack([diagnosis.logits for diagnosis in diagnoses])
        scores = [diagnosis.novelty for diagnosis in diagnoses]
        novelty = None if None in scores else torch.tensor(scores, dtype=torch.float64)
        return cls(logits, labels, people, novelty, distances, out_of_fold)

    def part(self, chosen: Sequence[bool]) -> "HeldOut":
        rows = torch.tensor(chosen, dtype=torch.bool)
        return HeldOut(
            self.logits[rows],
            list(compress(self.labels, chosen)),
            list(compress(self.people, chosen)),
            None if self.novelty is None else self.novelty[rows],
            None if self.distances is None else self.distances[rows],
            self.out_of_fold,
        )


def fit_decision(
    task: Task, held_out: HeldOut, like: DecisionRule = DecisionRule()
) -> DecisionRule:
    """Fit the calibration, the thresholds, the operating point and every reason to refer.

    For a number, fit its prediction interval in place of the thresholds.

    The result has the aims of `like`, and its description of the training images. If no case has
    a label, it also keeps the thresholds of `like`, and promises nothing.
    """
    point, calibration = like.operating_point, like.calibration or Calibration.neutral()
    if task.learns_from_normal_alone:
        held_out = held_out.part(list(map(task.is_normal, held_out.labels)))
        require(held_out.labels, "A novelty model's threshold needs held-out normal cases.")
        point = replace(point, rule=point.rule or DEFAULT_OPERATING_POINT)
    if (distances := held_out.distances) is not None:
        limit = distances.mean() + UNFAMILIAR_DEVIATIONS * distances.std(correction=0)
        calibration = replace(calibration, distance_threshold=limit.item())
    like = replace(like, calibration=calibration)
    like = replace(like, novelty_limit=_novelty_limit(task, held_out, like))

    labelled = held_out.part(list(map(bool, held_out.labels)))
    if not labelled.labels:
        return like.without_promises()
    targets = task.targets(labelled.labels)
    calibration = calibration.fitted(task, labelled.logits, targets)
    calibrated = calibration.probabilities(task, labelled.logits)
    if not task.has_classes:
        errors, has_offset = calibrated[:, 0] - targets, any(calibration.intercepts or ())
        interval = PredictionInterval.fitted(errors, labelled.people, has_offset)
        return replace(like, calibration=calibration, prediction_interval=interval)
    point = point.fixed(task, calibrated, labelled.labels, labelled.people)
    if task.learns_from_normal_alone:
        specificity = ThresholdRule.parse(str(point.rule)).target
        referral = Referral.above_normal_cases(task, calibrated, specificity)
    else:
        coverage = like.referral_accuracy
        referral = Referral.fitted(task, calibrated, targets, labelled.people, coverage)
    point = replace(point, out_of_fold=held_out.out_of_fold)
    return replace(like, calibration=calibration, operating_point=point, referral=referral)


def _novelty_limit(task: Task, held_out: HeldOut, like: DecisionRule) -> NoveltyLimit:
    """Another scanner makes every patch more novel, so a limit is set anew wherever it can be.

    Without a case that is known to be normal, the unlabelled cases that `like` calls normal stand
    in. Such a limit promises nothing.
    """
    if held_out.novelty is None or task.learns_from_normal_alone:
        return NoveltyLimit()
    known = held_out.part([bool(label) and task.is_normal(label) for label in held_out.labels])
    if known.novelty is not None and known.people:
        return NoveltyLimit.fitted(known.novelty, known.people)
    answers = task.labels(like.apply(task, held_out.logits).predicted)
    pairs = zip(held_out.labels, answers, strict=True)
    presumed = held_out.part([not label and task.is_normal(answer) for label, answer in pairs])
    if presumed.novelty is not None and presumed.people:
        return replace(NoveltyLimit.fitted(presumed.novelty, presumed.people), patients=0)
    return replace(like.novelty_limit, patients=0)
