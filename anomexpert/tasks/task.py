"""All that depends on the kind of label, so that no method and no command has to."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from anomexpert.evaluation import calibration
from anomexpert.tasks.target import TargetFormat

UNKNOWN = -1
Thresholds = list[float] | None
"""For a task that decides on each class by itself: the probability from which up it is present."""


@dataclass(frozen=True)
class Task(ABC):
    """A label is a case's text, and a target is that label as a tensor.

    Logits and probabilities have the classes on their last axis, in the order of `class_names`.
    Losses and weights stay on their device; scores take tensors on the CPU.
    """

    class_names: Sequence[str]
    target: TargetFormat = field(default_factory=TargetFormat)

    def __post_init__(self) -> None:  # noqa: B027
        """A subclass's checks. A dataclass calls this only if its own class has it."""

    @abstractmethod
    def classes_in(self, label: str) -> list[str]:
        """The classes that a label names."""

    def knows(self, label: str) -> bool:
        """Whether the label has a target. The empty label, for "unknown", always has one."""
        return all(name in self.class_names for name in self.classes_in(label))

    @abstractmethod
    def targets(self, labels: Sequence[str]) -> Tensor:
        """One row for each label."""

    @abstractmethod
    def labels(self, targets: Tensor) -> list[str]:
        """The inverse of `targets`."""

    @abstractmethod
    def case_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """(cases,), before any weighting."""

    @abstractmethod
    def class_weights(self, training_targets: Tensor) -> Tensor:
        """(classes,) weights under which every class counts the same."""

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
    def decisions(self, probabilities: Tensor, thresholds: Thresholds = None) -> Tensor:
        """Each case's prediction, as a target."""

    @abstractmethod
    def confidences(self, probabilities: Tensor, predicted: Tensor) -> Tensor:
        """(cases,) probabilities that these decisions are right."""

    def decide(self, probabilities: Tensor, thresholds: Thresholds = None) -> tuple[str, float]:
        """One case's predicted label, and the confidence in it."""
        predicted = self.decisions(probabilities[None], thresholds)
        return self.labels(predicted)[0], self.confidences(probabilities[None], predicted).item()

    def as_choices(
        self, probabilities: Tensor, targets: Tensor, thresholds: Thresholds = None
    ) -> tuple[Tensor, Tensor]:
        """Probabilities whose largest is the confidence, and the index that would be right."""
        return probabilities, targets

    @abstractmethod
    def metrics(
        self, probabilities: Tensor, targets: Tensor, predicted: Tensor | None = None
    ) -> dict[str, float]:
        """`predicted` holds decisions that were made with thresholds, if the task has any."""

    @abstractmethod
    def calibration_metrics(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]: ...

    @abstractmethod
    def fit_temperature(self, logits: Tensor, targets: Tensor) -> float | list[float]:
        """The T for which logits / T have the least loss."""

    def fit_thresholds(self, probabilities: Tensor, targets: Tensor) -> Thresholds:
        return None

    def referral_threshold(
        self, probabilities: Tensor, targets: Tensor, accuracy: float, thresholds: Thresholds = None
    ) -> float:
        """The confidence from which up the decisions reach `accuracy`; above 1 if none does."""
        choices, right = self.as_choices(probabilities, targets, thresholds)
        return calibration.referral_threshold(choices.numpy(), right.numpy(), accuracy)
