"""The one rule by which a model turns a case's logits into its result."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np
from pydantic import ConfigDict, with_config
from torch import Tensor

from anomexpert.bags import Diagnosis
from anomexpert.data.cases import Case
from anomexpert.evaluation.thresholds import ThresholdRule
from anomexpert.inference.operating_point import Decision, OperatingPoint
from anomexpert.inference.uncertainty import UNCALIBRATED, UNCERTAIN, UNFAMILIAR, Calibration
from anomexpert.tasks import Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """One case's result. Of an ensemble, the probabilities are means."""

    case: Case
    predicted: str
    probabilities: dict[str, float]
    """As the model gives them."""
    calibrated: dict[str, float]
    """After its temperature. Empty if the model has no calibration."""
    refer: str
    """Empty, "uncertain" or "unfamiliar"; "uncalibrated" from a model that cannot tell."""
    diagnosis: Diagnosis
    """With its evidence as (images, classes)."""
    confidence: float
    """The probability that `predicted` is right; calibrated if the model is."""
    decision: Decision | None = None
    """At the model's operating point, if it has one."""


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class DecisionRule:
    """Calibration, thresholds and referral. Every field is stored with the model."""

    calibration: Calibration | None = None
    """None until it is fitted for the present weights."""
    operating_point: OperatingPoint = field(default_factory=OperatingPoint)
    referral_accuracy: float = 0.95
    """How accurate the validation cases that are not referred have to be."""

    def decide(self, task: Task, case: Case, diagnosis: Diagnosis) -> Prediction:
        def by_class(values: Tensor) -> dict[str, float]:
            return dict(zip(task.class_names, values.tolist(), strict=True))

        plain, calibration = task.probabilities(diagnosis.logits), self.calibration
        if calibration is None:
            label, confidence = task.decide(plain)
            return Prediction(case, label, by_class(plain), {}, UNCALIBRATED, diagnosis, confidence)
        calibrated = calibration.probabilities(task, diagnosis.logits)
        label, confidence = task.decide(calibrated, calibration.thresholds)
        refer = "" if confidence >= calibration.confidence_threshold else UNCERTAIN
        if calibration.distance(diagnosis) > calibration.distance_threshold:
            refer = UNFAMILIAR
        decision = self.operating_point.decide(task, calibrated)
        return Prediction(
            case,
            label,
            by_class(plain),
            by_class(calibrated),
            refer,
            diagnosis,
            confidence,
            decision,
        )

    def fitted(
        self, task: Task, images: Calibration, logits: Tensor, targets: Tensor, repeats: int = 1
    ) -> "DecisionRule":
        """Fit on cases that did not train the model. Each is among them `repeats` times.

        `images` says what is familiar.
        """
        calibration = images.with_confidence(task, logits, targets, self.referral_accuracy)
        calibrated = calibration.probabilities(task, logits)
        point = self.operating_point.fixed(task, calibrated, targets, repeats)
        return replace(self, calibration=calibration, operating_point=point)

    def unfitted(self) -> "DecisionRule":
        return replace(self, calibration=None, operating_point=self.operating_point.unfixed())


def mean_rule(task: Task, rules: Sequence[DecisionRule]) -> DecisionRule:
    """For an ensemble that has no cases to fit a rule on. What is familiar is the first rule's."""
    calibrations = [rule.calibration for rule in rules if rule.calibration]
    if len(calibrations) < len(rules):
        return DecisionRule()
    # A model that refers every case has no threshold to average with those of the others.
    confidences = [c.confidence_threshold for c in calibrations if c.confidence_threshold <= 1]
    calibration = replace(
        calibrations[0],
        temperature=np.exp(np.log([c.temperature for c in calibrations]).mean(axis=0)).tolist(),
        confidence_threshold=fmean(confidences or [calibrations[0].confidence_threshold]),
    )
    if each := [c.thresholds for c in calibrations if c.thresholds]:
        calibration = replace(calibration, thresholds=np.mean(each, axis=0).tolist())
    point = _mean_point(task, [rule.operating_point for rule in rules])
    return replace(rules[0], calibration=calibration, operating_point=point)


def _mean_point(task: Task, points: Sequence[OperatingPoint]) -> OperatingPoint:
    aims = {(p.condition(task), p.rule and str(ThresholdRule.parse(p.rule))) for p in points}
    thresholds = [point.threshold for point in points if point.threshold is not None]
    if len(aims) == 1 and len(thresholds) == len(points):
        return replace(points[0], threshold=fmean(thresholds))
    if len(aims) > 1 and any(point.rule for point in points):
        logger.warning("The models differ in their operating points, so none is applied.")
    return OperatingPoint()
