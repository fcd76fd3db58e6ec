"""A threshold for one condition. It is fixed on validation cases, and stored with the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from anomexpert.data.identity import folded
from anomexpert.errors import InputError, require, some
from anomexpert.evaluation.thresholds import ThresholdRule, threshold_text
from anomexpert.tasks.task import ANY_ANOMALY, Condition, Task

POSITIVE, NEGATIVE = "positive", "negative"


@dataclass(frozen=True)
class Decision:
    """One case at the operating point. It can differ from the most probable class."""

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
    out_of_fold: bool = False

    def __post_init__(self) -> None:
        if self.rule is not None:
            ThresholdRule.parse(self.rule)

    def condition(self, task: Task) -> Condition | None:
        found = positive_condition(task, self.positive)
        if found is None and self.rule is not None:
            raise InputError(
                "operating_point needs to know which class is to be found. Name it as positive, "
                "or name the normal class as data.target.normal."
            )
        return found

    def unfixed(self) -> "OperatingPoint":
        return OperatingPoint(self.positive, self.rule)

    def counted(self, task: Task, labels: Sequence[str], repeats: int = 1) -> "OperatingPoint":
        """With the counts of the validation cases, each of which is in `labels` `repeats` times."""
        condition = self.condition(task)
        if condition is None or self.rule is None:
            return self.unfixed()
        having = int(task.has(condition, labels).sum()) // repeats
        lacking = len(labels) // repeats - having
        return replace(self.unfixed(), cases_with=having, cases_without=lacking)

    def fixed(
        self, task: Task, calibrated: Tensor, targets: Tensor, repeats: int = 1
    ) -> "OperatingPoint":
        labels = task.labels(targets)
        point, condition = self.counted(task, labels, repeats), self.condition(task)
        if not (condition and self.rule and point.cases_with and point.cases_without):
            return point
        scores, present = (
            task.probability_of(condition, calibrated.numpy()),
            task.has(condition, labels),
        )
        threshold = ThresholdRule.parse(self.rule).threshold(scores, present)
        return replace(
            point,
            threshold=threshold,
            sensitivity=float((scores[present] >= threshold).mean()),
            specificity=float((scores[~present] < threshold).mean()),
        )

    def decide(self, task: Task, calibrated: Tensor) -> Decision | None:
        """From one case's probabilities. None without a threshold."""
        condition = self.condition(task)
        if condition is None or self.threshold is None:
            return None
        score = task.probability_of(condition, calibrated[None].numpy()).item()
        return Decision(condition.name, score, self.threshold)

    def in_words(self, task: Task) -> str:
        """Empty without a threshold."""
        condition = self.condition(task)
        if condition is None or self.rule is None or self.threshold is None:
            return ""
        cases = "out-of-fold predictions" if self.out_of_fold else "validation cases"
        return (
            f"A case is positive for {condition.name} if its calibrated probability is at least "
            f"{threshold_text(self.threshold)}. This operating point was fixed for "
            f"{ThresholdRule.parse(self.rule)} on the {cases} ({self.cases_with:,} with the "
            f"condition, {self.cases_without:,} without), where sensitivity was "
            f"{self.sensitivity:.1%} and specificity {self.specificity:.1%}."
        )

    def caution(self, task: Task) -> str:
        """What to say if the validation cases are too few for the rule. Otherwise empty."""
        condition = self.condition(task)
        if condition is None or self.rule is None:
            return ""
        rule = ThresholdRule.parse(self.rule)
        needed_with, needed_without = rule.cases_needed()
        if self.cases_with >= needed_with and self.cases_without >= needed_without:
            return ""
        outcome = "The threshold is a rough one, and may well miss its aim on other cases."
        if not (self.cases_with and self.cases_without):
            outcome = "There is no threshold, and the model's own predictions stand."
        return (
            f"TOO FEW CASES for the operating point: validation has {self.cases_with} with "
            f"{condition.name} and {self.cases_without} without, and {rule} takes {needed_with} "
            f"and {needed_without}, or more. {outcome}"
        )


def positive_condition(task: Task, positive: str | None) -> Condition | None:
    """What `positive` names. By default any anomaly, which takes a normal class."""
    names, anomaly = task.class_names, task.any_anomaly()
    if positive is None:
        return anomaly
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
