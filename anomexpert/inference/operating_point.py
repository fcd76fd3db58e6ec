"""A threshold for one condition. It is fixed on held-out cases, and stored with the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from anomexpert.data.identity import folded
from anomexpert.errors import InputError, require, some
from anomexpert.evaluation.thresholds import (
    CONFIDENCE,
    SPECIFICITY,
    YOUDEN,
    ThresholdRule,
    threshold_text,
)
from anomexpert.tasks.task import ANY_ANOMALY, Condition, Task

POSITIVE, NEGATIVE = "positive", "negative"


@dataclass(frozen=True)
class Decision:
    """One case at the operating point. The case's predicted label agrees with it."""

    condition: str
    score: float
    """The calibrated probability of the condition."""
    threshold: float

    @property
    def result(self) -> str:
        return POSITIVE if self.score >= self.threshold else NEGATIVE

    def __str__(self) -> str:
        score, threshold = self.score, self.threshold
        digits = next((d for d in range(1, 8) if f"{score:.{d}%}" != f"{threshold:.{d}%}"), 1)
        return (
            f"{self.result} for {self.condition} "
            f"({score:.{digits}%}, threshold {threshold:.{digits}%})"
        )


@dataclass(frozen=True)
class OperatingPoint:
    """The settings `positive` and `operating_point`, and what the validation cases made of them."""

    positive: str | None = None
    rule: str | None = None
    threshold: float | None = None
    """None without a rule, before calibration, or if validation lacked one of the two groups."""
    cases_with: int = 0
    cases_without: int = 0
    sensitivity: float | None = None
    specificity: float | None = None
    """On the cases that set the threshold. Both are too good, so no page shows them."""
    out_of_fold: bool = False
    patients_with: int = 0
    patients_without: int = 0
    """Both are 0 unless the threshold was fixed on this very model's scores, by today's method."""
    confidence: float | None = None
    """With which the target holds for new patients. None if nothing is promised."""

    def __post_init__(self) -> None:
        if self.rule is not None:
            ThresholdRule.parse(self.rule)

    def condition(self, task: Task) -> Condition | None:
        found = positive_condition(task, self.positive)
        require(
            task.has_classes or self.rule is None,
            "operating_point has no meaning for a label that is a number. Leave it unset.",
        )
        if found is None and self.rule is not None:
            raise InputError(
                "operating_point needs to know which class is to be found. Name it as positive, "
                "or name the normal class as data.target.normal."
            )
        if task.learns_from_normal_alone:
            is_specificity = not self.rule or ThresholdRule.parse(self.rule).measure == SPECIFICITY
            require(
                is_specificity and found == task.any_anomaly(),
                "A novelty model's threshold comes from normal cases alone. Leave positive unset, "
                "and give operating_point as a specificity, such as specificity=0.95.",
            )
        return found

    def unfixed(self) -> "OperatingPoint":
        return OperatingPoint(self.positive, self.rule)

    def counted(
        self, task: Task, labels: Sequence[str], patients: Sequence[str]
    ) -> "OperatingPoint":
        """With the counts of the validation cases."""
        condition = self.condition(task)
        if condition is None or self.rule is None:
            return self.unfixed()
        kept = np.array(list(map(task.learns_from, labels)), bool)
        present, people = task.has(condition, labels).astype(bool)[kept], np.array(patients)[kept]
        return replace(
            self.unfixed(),
            cases_with=int(present.sum()),
            cases_without=int((~present).sum()),
            patients_with=len(set(people[present])),
            patients_without=len(set(people[~present])),
        )

    def fixed(
        self, task: Task, calibrated: Tensor, labels: Sequence[str], patients: Sequence[str]
    ) -> "OperatingPoint":
        point, condition = self.counted(task, labels, patients), self.condition(task)
        if not (condition and self.rule and point._has_the_groups(task)):
            return point
        scores = task.probability_of(condition, calibrated).numpy()
        rule, present = ThresholdRule.parse(self.rule), task.has(condition, labels)
        if task.learns_from_normal_alone:
            threshold = rule.threshold_above(scores[~present], np.array(patients)[~present])
        else:
            threshold = rule.threshold(scores, present, np.array(patients))
        is_promised = rule.measure != YOUDEN and point._has_enough(task, rule)
        return replace(
            point,
            threshold=threshold,
            sensitivity=float((scores[present] >= threshold).mean()) if point.cases_with else None,
            specificity=float((scores[~present] < threshold).mean()),
            confidence=CONFIDENCE if is_promised else None,
        )

    def decide(self, task: Task, calibrated: Tensor) -> Decision | None:
        """From one case's probabilities. None without a threshold."""
        condition = self.condition(task)
        if condition is None or self.threshold is None:
            return None
        score = task.probability_of(condition, calibrated[None]).item()
        return Decision(condition.name, score, self.threshold)

    def in_words(self, task: Task) -> str:
        """Empty without a threshold."""
        condition = self.condition(task)
        if condition is None or self.rule is None or self.threshold is None:
            return ""
        rule = ThresholdRule.parse(self.rule)
        cases = "out-of-fold predictions" if self.out_of_fold else "held-out cases"
        score = "score" if task.learns_from_normal_alone else "probability"
        sentences = [
            f"A case is positive for {condition.name} if its calibrated {score} is at least "
            f"{threshold_text(self.threshold)}."
        ]
        if self._has_the_groups(task):
            aim = f" for {rule}" if self.confidence or rule.measure == YOUDEN else ""
            sentences.append(
                f"This operating point was fixed{aim} on the {cases} ({self.cases_with:,} with "
                f"the condition, {self.cases_without:,} without)."
            )
        if self.confidence:
            sentences.append(
                f"That aim holds for new patients of the same kind with {self.confidence:.0%} "
                "confidence."
            )
        else:
            sentences.append("It promises no sensitivity or specificity for new patients.")
        return " ".join(sentences)

    def caution(self, task: Task) -> str:
        """What to say if the validation patients are too few for the rule. Otherwise empty."""
        condition = self.condition(task)
        if condition is None or self.rule is None:
            return ""
        rule = ThresholdRule.parse(self.rule)
        if self._has_enough(task, rule):
            return ""
        if task.learns_from_normal_alone and self.patients_without:
            return (
                f"Too few cases for the operating point: {self.patients_without} held-out patients "
                f"have normal cases, and {rule} takes {rule.patients_needed()[1]}. The threshold "
                "is a rough one, and promises nothing."
            )
        if self.patients_with or self.patients_without:
            counts = f"{self.patients_with} patients {condition.described}", self.patients_without
        elif self.threshold is None:
            counts = f"{self.cases_with} {condition.described}", self.cases_without
        else:
            return ""  # `in_words` says that such a threshold promises nothing.
        outcome = "The threshold is a rough one, and promises nothing."
        if not (self.cases_with and self.cases_without):
            outcome = "There is no threshold, and the model's own predictions stand."
        needed_with, needed_without = rule.patients_needed()
        return (
            f"Too few cases for the operating point: the held-out cases have {counts[0]} and "
            f"{counts[1]} others, and {rule} takes {needed_with} and {needed_without}, or more. "
            f"{outcome}"
        )

    def _has_the_groups(self, task: Task) -> bool:
        return bool(self.cases_without and (self.cases_with or task.learns_from_normal_alone))

    def _has_enough(self, task: Task, rule: ThresholdRule) -> bool:
        needed_with, needed_without = rule.patients_needed()
        needed_with *= not task.learns_from_normal_alone
        return self.patients_with >= needed_with and self.patients_without >= needed_without


def positive_condition(task: Task, positive: str | None) -> Condition | None:
    """What `positive` names. By default any anomaly, which takes a normal class."""
    names, anomaly = task.class_names, task.any_anomaly()
    if positive is None:
        return anomaly
    require(task.has_classes, "positive has no meaning for a label that is a number.")
    named = [name for name in names if name == positive]
    named = named or [name for name in names if folded(name) == folded(positive)]
    if not named and folded(positive) == ANY_ANOMALY:
        require(
            anomaly, f"positive is {ANY_ANOMALY!r}: name the normal class as data.target.normal."
        )
        return anomaly
    require(
        len(named) == 1,
        f"positive is {positive!r}. Give one of the classes {some(names, 20)}"
        + (f", or {ANY_ANOMALY!r}." if anomaly else "."),
    )
    return task.condition_named(named[0])
