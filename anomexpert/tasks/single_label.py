"""One diagnosis a case."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from anomexpert.evaluation import calibration
from anomexpert.evaluation.metrics import classification_metrics
from anomexpert.tasks.task import Task

UNKNOWN = -1


class SingleLabel(Task):
    """A target is a class index, and the probabilities are a softmax."""

    def knows(self, label: str) -> bool:
        return not label or label in self.class_names

    def targets(self, labels: Sequence[str]) -> Tensor:
        return torch.tensor([self.class_names.index(name) if name else UNKNOWN for name in labels])

    def labels(self, targets: Tensor) -> list[str]:
        return ["" if index == UNKNOWN else self.class_names[index] for index in targets.tolist()]

    def case_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction="none")

    def class_weights(self, training_targets: Tensor) -> Tensor:
        counts = training_targets.bincount(minlength=len(self.class_names))
        return counts.sum() / (len(counts) * counts.clamp(min=1))

    def case_weights(self, class_weights: Tensor, targets: Tensor) -> Tensor:
        return class_weights[targets]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=-1)

    def decide(self, probabilities: Tensor) -> tuple[str, float]:
        return self.class_names[int(probabilities.argmax())], probabilities.max().item()

    def metrics(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]:
        return classification_metrics(probabilities.numpy(), targets.numpy())

    def calibration_metrics(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]:
        return calibration.calibration_metrics(probabilities.numpy(), targets.numpy())

    def fit_temperature(self, logits: Tensor, targets: Tensor) -> float:
        return calibration.fit_temperature(logits.numpy(), targets.numpy())

    def referral_threshold(self, probabilities: Tensor, targets: Tensor, accuracy: float) -> float:
        return calibration.referral_threshold(probabilities.numpy(), targets.numpy(), accuracy)
