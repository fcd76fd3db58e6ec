"""All that depends on the kind of label, so that no method and no command has to."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from anomexpert.evaluation.bootstrap import Array, macro_metrics
from anomexpert.evaluation.metrics import METRICS
from anomexpert.tasks.target import TargetFormat

UNKNOWN = -1
ANY_ANOMALY = "any anomaly"
Thresholds = list[float] | None
"""One probability for each class. A diagnosis of its own is made if it reaches its threshold. Of
classes that exclude each other, that one is called which has the highest multiple of its own."""
Probabilities = TypeVar("Probabilities", Array, Tensor)


@dataclass(frozen=True)
class Condition:
    """A class, a grade or worse, or any anomaly. A case has it if it has any of `classes`."""

    name: str
    classes: tuple[str, ...]

    @property
    def described(self) -> str:
        """To follow "cases". A class's name is quoted, since it can be any kind of word."""
        return f"with {self.name}" if self.name == ANY_ANOMALY else f"labelled '{self.name}'"


@dataclass(frozen=True)
class Scale:
    """The mean and the standard deviation of the training labels, if those are numbers."""

    mean: float = 0.0
    spread: float = 1.0


@dataclass(frozen=True)
class Task(ABC):
    """A label is a case's text, and a target is that label as a tensor.

    Logits and probabilities have the classes on their last axis, in the order of `class_names`.
    Losses and weights stay on their device; scores take tensors on the CPU.
    """

    class_names: Sequence[str]
    target: TargetFormat = field(default_factory=TargetFormat)
    scale: Scale | None = field(default=None, repr=False)

    has_classes: ClassVar[bool] = True
    """If not, the label is a number, and a model gives an estimate with an interval."""
    has_one_class_a_case: ClassVar[bool] = True
    """Whether the classes exclude each other, as a confusion matrix or a softmax assumes."""
    learns_from_normal_alone: ClassVar[bool] = False
    metric_names: ClassVar[tuple[str, ...]] = METRICS
    ranking_metric: ClassVar[tuple[str, float]] = ("auc", 0.5)
    """The metric that no shift of the logits changes, and its value by chance."""
    class_noun: ClassVar[str] = "Class"
    answer_noun: ClassVar[str] = "diagnosis"
    sureness_noun: ClassVar[str] = "confidence"
    linear_model: ClassVar[str] = "Logistic regression"
    """The name of a model whose logits are linear in its inputs."""
    deletion_measure: ClassVar[tuple[str, float | None]] = ("Probability of the predicted class", 1)
    """What `after_deletion` gives, and its highest value if it has one."""
    answer: ClassVar[str] = "one of {} classes"
    """What a model gives a case, with a place for the number of classes."""
    notes: ClassVar[tuple[str, ...]] = ()
    """What a reader of the scores has to know."""

    def __post_init__(self) -> None:  # noqa: B027
        """A subclass's checks. A dataclass calls this only if its own class has it."""

    @property
    def needs_scale(self) -> bool:
        """Whether a model has to call `with_scale_of` before it trains."""
        return False

    def with_scale_of(self, training_targets: Tensor) -> Self:
        return self

    @property
    def probability_names(self) -> Sequence[str]:
        """The outputs that a prediction gives a probability."""
        return self.class_names

    @property
    def logit_unit(self) -> float:
        """What one unit of a logit is in the label's unit, if the label has one."""
        return 1.0

    def logits_from(self, other: "Task", logits: Tensor) -> Tensor:
        """Those of a model whose task may have another scale, in the scale of this one."""
        return logits

    @abstractmethod
    def classes_in(self, label: str) -> list[str]:
        """The classes that a label names."""

    def label_in_words(self, label: str) -> str:
        """A label that starts with a digit gets its noun: "2" becomes "Grade 2"."""
        is_bare = self.has_one_class_a_case and label[:1].isdigit()
        return f"{self.class_noun} {label}" if is_bare else label

    def output_in_words(self, name: str) -> str:
        """One of `class_names`, as it follows "the evidence for"."""
        return self.label_in_words(name)

    def amount(self, value: float, sign: str = "", digits: int = 3) -> str:
        """A value of `in_favour` or of the label, with so many digits of `logit_unit`."""
        decimals = max(0, digits - 1 - math.floor(math.log10(self.logit_unit)))
        return "–" if math.isnan(value) else f"{value:{sign}z.{decimals}f}".replace("-", "−")

    def example_labels(self) -> list[str]:
        """More labels than there are logits, on which a method's losses can be tried."""
        return [*self.class_names, self.class_names[0]]

    def knows(self, label: str) -> bool:
        """Whether the label has a target. The empty label, for "unknown", always has one."""
        return all(name in self.class_names for name in self.classes_in(label))

    def is_normal(self, label: str) -> bool:
        return self.target.is_normal(label)

    def learns_from(self, label: str) -> bool:
        """Whether a case with this label may shape a model, or is only ever scored."""
        return not self.learns_from_normal_alone or self.is_normal(label)

    def are_normal(self, targets: Tensor) -> Tensor:
        """(cases,): whether each has no anomaly. Without a normal class, none is."""
        is_anomaly = torch.tensor([not self.is_normal(name) for name in self.class_names])
        return ~(self.findings(targets)[:, : len(is_anomaly)] & is_anomaly).any(dim=1)

    @abstractmethod
    def targets(self, labels: Sequence[str]) -> Tensor:
        """One row for each label."""

    @abstractmethod
    def labels(self, targets: Tensor) -> list[str]:
        """The inverse of `targets`."""

    @abstractmethod
    def indicators(self, targets: Array) -> Array:
        """(cases, classes): whether each case has each class."""

    def regressands(self, targets: Tensor) -> Tensor:
        """(cases, classes) in float64: what a linear regression on the labels should predict."""
        return torch.from_numpy(self.indicators(targets.numpy())).double()

    def for_criterion(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """In the form in which torch's loss functions for this kind of label take them."""
        return logits, targets.float() if targets.ndim == 2 else targets

    @abstractmethod
    def case_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """(cases,), before any weighting."""

    @abstractmethod
    def mixture_losses(self, shares: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        """−log Σ_k shares_ik P(target_i | logits_k), of (rows, parts) and (parts, classes)."""

    def class_weights(self, training_targets: Tensor) -> Tensor:
        """(classes,) weights under which every class counts the same."""
        counts = torch.from_numpy(self.indicators(training_targets.cpu().numpy())).sum(dim=0)
        return counts.sum() / (len(counts) * counts.clamp(min=1))

    @abstractmethod
    def case_weights(self, class_weights: Tensor, targets: Tensor) -> Tensor:
        """(cases,)."""

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def logits_of(self, probabilities: Tensor) -> Tensor:
        """Finite logits that give these probabilities."""

    @abstractmethod
    def mean_logits(self, logits: Tensor) -> Tensor:
        """(models, cases, classes) → the logits of the models' mean probabilities."""

    @abstractmethod
    def in_favour(self, logits: Tensor, index: int) -> Tensor:
        """(parts, classes) parts of the logits → how much each speaks for one class."""

    def after_deletion(self, probabilities: Tensor, of_whole_exams: Tensor) -> Tensor:
        """(cases, classes): what a deletion curve shows, once some images have been removed."""
        return probabilities

    @abstractmethod
    def decisions(self, probabilities: Tensor, thresholds: Thresholds = None) -> Tensor:
        """Each case's prediction, as a target."""

    @abstractmethod
    def decisions_given(
        self, probabilities: Tensor, thresholds: Thresholds, condition: Condition, has_it: Tensor
    ) -> Tensor:
        """The predictions, once it is settled for each case whether it has the condition."""

    @abstractmethod
    def confidences(self, probabilities: Tensor, predicted: Tensor) -> Tensor:
        """(cases,) probabilities that these decisions are right."""

    @property
    def finding_names(self) -> list[str]:
        """What a case can truly have, and a model can miss."""
        return list(self.class_names)

    @abstractmethod
    def findings(self, targets: Tensor) -> Tensor:
        """(cases, findings): whether each target has each of `finding_names`."""

    def finding_probabilities(self, probabilities: Tensor) -> Tensor:
        """(cases, classes) → (cases, findings)."""
        return probabilities

    def metrics(self, probabilities: Array, targets: Array, predicted: Array) -> dict[str, float]:
        once = np.ones((len(targets), 1))
        scores = self.resampled_metrics(probabilities, targets, predicted, once)
        return {name: values.item() for name, values in scores.items()}

    def resampled_metrics(
        self, probabilities: Array, targets: Array, predicted: Array, weights: Array
    ) -> dict[str, Array]:
        """`metric_names`, for each column of (cases, resamples) weights."""
        truth, calls = self.indicators(targets), self.indicators(predicted)
        return macro_metrics(probabilities, truth, calls, weights)

    @abstractmethod
    def calibration_metrics(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]: ...

    @abstractmethod
    def fit_calibration(
        self, logits: Tensor, targets: Tensor
    ) -> tuple[float | list[float], list[float]]:
        """The T and b for which logits / T + b give the best probabilities."""

    def fit_thresholds(self, probabilities: Tensor, targets: Tensor) -> Thresholds:
        """None if the class with the highest logit is to be called."""
        return None

    def probability_rows(
        self, probabilities: Mapping[str, float], thresholds: Thresholds, predicted: str
    ) -> dict[str, dict[str, str]]:
        """For a case's page: the classes in the order shown, each with any further columns."""
        return {name: {} for name in sorted(probabilities, key=lambda name: -probabilities[name])}

    def why_not_likeliest(
        self,
        probabilities: Mapping[str, float],
        thresholds: Thresholds,
        predicted: str,
        settled: Condition | None,
    ) -> str:
        """How the thresholds led to an answer that is not the most probable. Otherwise empty.

        `settled` is the condition that an operating point has decided before them.
        """
        return ""

    def any_anomaly(self) -> Condition | None:
        """None without a normal class. A single anomaly goes by its own name."""
        anomalies = tuple(name for name in self.class_names if not self.target.is_normal(name))
        if len(anomalies) == len(self.class_names) and self.has_one_class_a_case:
            return None
        return Condition(anomalies[0] if len(anomalies) == 1 else ANY_ANOMALY, anomalies)

    def conditions(self) -> list[Condition]:
        """Any anomaly, and each class. No two have the same classes."""
        anomaly = self.any_anomaly()
        each = [Condition(name, (name,)) for name in self.class_names]
        return [anomaly, *(c for c in each if c != anomaly)] if anomaly else each

    def condition_named(self, class_name: str) -> Condition:
        """What the setting `positive` means by this class."""
        return Condition(class_name, (class_name,))

    def has(self, condition: Condition, labels: Iterable[str]) -> Array:
        """Whether each label names one of the condition's classes."""
        return np.array(
            [bool({*self.classes_in(label)} & {*condition.classes}) for label in labels]
        )

    def probability_of(self, condition: Condition, probabilities: Probabilities) -> Probabilities:
        """(cases, classes) → (cases,)."""
        columns = [self.class_names.index(name) for name in condition.classes]
        return self._probability_of_any(probabilities[:, columns])

    def _probability_of_any(self, probabilities: Probabilities) -> Probabilities:
        total: Probabilities = probabilities.sum(1).clip(max=1)
        return total

    def _is_in(self, condition: Condition) -> Tensor:
        return torch.tensor([name in condition.classes for name in self.class_names])
