"""All that depends on the kind of label, so that no method and no command has to."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Task(ABC):
    """A label is a case's text, and a target is that label as a tensor.

    Logits and probabilities have the classes on their last axis, in the order of `class_names`.
    Losses and weights stay on their device; scores take tensors on the CPU.
    """

    class_names: Sequence[str]

    @abstractmethod
    def knows(self, label: str) -> bool:
        """Whether the label has a target. The empty label, for "unknown", always has one."""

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
    def decide(self, probabilities: Tensor) -> tuple[str, float]:
        """One case's predicted label, and the confidence in it."""

    @abstractmethod
    def metrics(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]: ...

    @abstractmethod
    def calibration_metrics(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]: ...

    @abstractmethod
    def fit_temperature(self, logits: Tensor, targets: Tensor) -> float:
        """The T for which logits / T have the least loss."""

    @abstractmethod
    def referral_threshold(self, probabilities: Tensor, targets: Tensor, accuracy: float) -> float:
        """The confidence from which up the decisions reach `accuracy`; above 1 if none does."""
