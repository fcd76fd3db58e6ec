"""The one rule by which a model turns a case's logits into its result."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from pydantic import ConfigDict, with_config
from scipy.stats import gmean
from torch import Tensor

from anomexpert.bags import Diagnosis, features_of
from anomexpert.data.cases import Case
from anomexpert.evaluation.thresholds import ThresholdRule
from anomexpert.inference.interval import NumberEstimate, PredictionInterval
from anomexpert.inference.novelty import (
    NOVEL,
    NoveltyLimit,
    showing_novelty,
)
from anomexpert.inference.operating_point import Decision, OperatingPoint
from anomexpert.inference.referral import Referral
from anomexpert.inference.uncertainty import UNCALIBRATED, UNCERTAIN, UNFAMILIAR, Calibration
from anomexpert.tasks import Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """One case's result. Of an ensemble, the probabilities are means."""

    case: Case
    predicted: str
    """The model's answer. It follows the operating point, if there is one."""
    probabilities: dict[str, float]
    """As the model gives them."""
    calibrated: dict[str, float]
    """After its temperature and intercepts. Empty if the model has no calibration."""
    refer: str
    """Empty, "uncertain", "novel" or "unfamiliar"; "uncalibrated" if the model cannot tell."""
    diagnosis: Diagnosis
    """With its evidence as (images, classes)."""
    confidence: float
    """The probability that `predicted` is right; calibrated if the model is."""
    decision: Decision | None = None
    """At the model's operating point, if it has one."""
    not_ruled_out: tuple[str, ...] = ()
    """The other findings that stay possible. With any, the case is referred."""
    impossible_values: tuple[str, ...] = ()
    """The clinical variables whose values no patient could have. With any, it is unfamiliar."""
    estimate: NumberEstimate | None = None
    """If the label is a number. `predicted` is then its text, and there are no probabilities."""

    @property
    def novelty(self) -> float | None:
        """Higher is less like the normal training cases. None if the model remembers none."""
        return self.diagnosis.novelty

    @property
    def misses_label(self) -> bool:
        """Whether a known label is another than the answer, or lies outside its interval."""
        if self.estimate is None or not self.case.label:
            return self.case.label not in ("", self.predicted)
        label = float(self.case.label)
        return label < self.estimate.low or label > self.estimate.high

    def without_features(self) -> "Prediction":
        return replace(self, diagnosis=self.diagnosis.without_features())


class Decided(NamedTuple):
    """What a rule makes of the logits of several cases. Each tensor has a row for each."""

    calibrated: Tensor
    predicted: Tensor
    """As targets."""
    confidence: Tensor
    not_ruled_out: Tensor
    is_uncertain: Tensor


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class DecisionRule:
    """Calibration, thresholds and referral. Every field is stored with the model."""

    calibration: Calibration | None = None
    """None until it is fitted for the present weights."""
    operating_point: OperatingPoint = field(default_factory=OperatingPoint)
    referral_accuracy: float = 0.95
    """The least share of each class's cases that are to be called rightly or referred."""
    referral: Referral = field(default_factory=Referral)
    novelty_limit: NoveltyLimit = field(default_factory=NoveltyLimit)
    prediction_interval: PredictionInterval = field(default_factory=PredictionInterval)

    def apply(self, task: Task, logits: Tensor) -> Decided:
        """From (cases, classes) logits. An ONNX file holds these same steps."""
        calibration, point = self.calibration or Calibration.neutral(), self.operating_point
        calibrated = calibration.probabilities(task, logits)
        condition, thresholds = point.condition(task), calibration.thresholds
        predicted = task.decisions(calibrated, thresholds)
        # Before the operating point: its answer is meant to be the less probable one at times.
        least = logits.new_tensor(calibration.confidence_threshold)
        is_unsure = task.confidences(calibrated, predicted) < least
        if condition is not None and point.threshold is not None:
            score = task.probability_of(condition, calibrated)
            has_it = score >= logits.new_tensor(point.threshold)
            predicted = task.decisions_given(calibrated, thresholds, condition, has_it)
        confidence = task.confidences(calibrated, predicted)
        if not task.has_classes:
            nothing = task.findings(predicted)
            is_unsure = torch.full_like(is_unsure, self.prediction_interval.is_rough)
            return Decided(calibrated, predicted, confidence, nothing, is_unsure)
        others = self.referral.not_ruled_out(task, calibrated, predicted)
        return Decided(calibrated, predicted, confidence, others, others.any(dim=1) | is_unsure)

    def decide(
        self, task: Task, case: Case, diagnosis: Diagnosis, distance: Tensor | None = None
    ) -> Prediction:
        """The case's `distance` from the training images is by default that of its features."""

        def by_class(values: Tensor) -> dict[str, float]:
            return dict(zip(task.probability_names, values.tolist(), strict=False))

        found = self.apply(task, diagnosis.logits[None])
        (label,), confidence = task.labels(found.predicted), found.confidence.item()
        plain = by_class(task.probabilities(diagnosis.logits))
        estimate = None if task.has_classes else self.prediction_interval.around(float(label), task)
        if self.calibration is None:
            return Prediction(
                case, label, plain, {}, UNCALIBRATED, diagnosis, confidence, estimate=estimate
            )
        refer = UNCERTAIN if found.is_uncertain else ""
        if distance is None:
            distance = self.calibration.distance(features_of(diagnosis))
        if distance > self.calibration.distance_threshold:
            refer = UNFAMILIAR
        elif self.novelty_limit.refers(task, found.predicted, torch.tensor(diagnosis.novelty or 0)):
            refer, diagnosis = NOVEL, showing_novelty(diagnosis)
        return Prediction(
            case,
            label,
            plain,
            by_class(found.calibrated[0]),
            refer,
            diagnosis,
            confidence,
            self.operating_point.decide(task, found.calibrated[0]),
            tuple(compress(task.finding_names, found.not_ruled_out[0])),
            estimate=estimate,
        )

    def unfitted(self) -> "DecisionRule":
        return DecisionRule(None, self.operating_point.unfixed(), self.referral_accuracy)

    def without_promises(self) -> "DecisionRule":
        """The same thresholds, for patients unlike those on whom they were fitted."""
        point = replace(self.operating_point.unfixed(), threshold=self.operating_point.threshold)
        return replace(
            self,
            operating_point=point,
            referral=Referral(self.referral.cutoffs),
            prediction_interval=self.prediction_interval.without_promise(),
        )

    def promises(self, task: Task) -> list[str]:
        """What the rule promises, or that it promises nothing, in sentences."""
        if self.calibration is None:
            return []
        texts = (
            self.operating_point.in_words(task),
            self.referral.in_words(task, self.referral_accuracy),
            self.novelty_limit.in_words(),
            self.prediction_interval.in_words(),
        )
        return [text for text in texts if text]

    def cautions(self, task: Task) -> list[str]:
        """Where the held-out patients were too few for a promise."""
        referral = self.referral.caution(task, self.referral_accuracy)
        texts = self.operating_point.caution(task), referral, self.prediction_interval.caution()
        return [text for text in texts if text]


def mean_rule(task: Task, rules: Sequence[DecisionRule]) -> DecisionRule:
    """For an ensemble that has no cases to fit a rule on. Such a rule promises nothing.

    What is familiar is the first rule's.
    """
    calibrations = [rule.calibration for rule in rules if rule.calibration]
    if len(calibrations) < len(rules):
        return DecisionRule()
    classes = len(task.class_names)
    if not task.has_classes:
        # Offsets are in each model's own scale. Those scales are alike, and so the mean is close.
        offset = fmean((calibration.intercepts or [0])[0] for calibration in calibrations)
        interval = PredictionInterval.mean_of([rule.prediction_interval for rule in rules])
        calibration = replace(calibrations[0], intercepts=[offset])
        return replace(rules[0], calibration=calibration, prediction_interval=interval)
    # A model that refers every case has no threshold to average with those of the others.
    confidences = [c.confidence_threshold for c in calibrations if c.confidence_threshold <= 1]
    calibration = replace(
        calibrations[0],
        temperature=gmean([c.temperature for c in calibrations]).tolist(),
        intercepts=np.mean([c.intercepts or [0] * classes for c in calibrations], axis=0).tolist(),
        thresholds=gmean([c.thresholds or [0.5] * classes for c in calibrations]).tolist(),
        confidence_threshold=fmean(confidences or [calibrations[0].confidence_threshold]),
    )
    cutoffs = [rule.referral.cutoffs for rule in rules if rule.referral.cutoffs]
    limits = [rule.novelty_limit for rule in rules if rule.novelty_limit.threshold is not None]
    return replace(
        rules[0],
        novelty_limit=NoveltyLimit(fmean(x.threshold or 0 for x in limits) if limits else None),
        calibration=calibration,
        operating_point=_mean_point(task, [rule.operating_point for rule in rules]),
        referral=Referral(np.mean(cutoffs, axis=0).tolist() if cutoffs else []),
    )


def _mean_point(task: Task, points: Sequence[OperatingPoint]) -> OperatingPoint:
    aims = {(p.condition(task), p.rule and str(ThresholdRule.parse(p.rule))) for p in points}
    thresholds = [point.threshold for point in points if point.threshold is not None]
    if len(aims) == 1:
        threshold = fmean(thresholds) if len(thresholds) == len(points) else None
        return replace(points[0].unfixed(), threshold=threshold)
    if any(point.rule for point in points):
        logger.warning("The models differ in their operating points, so none is applied.")
    return OperatingPoint()
