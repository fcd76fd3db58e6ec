"""One diagnosis a case."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from anomexpert.evaluation import calibration
from anomexpert.evaluation.bootstrap import Array
from anomexpert.tasks.task import UNKNOWN, Condition, Task, Thresholds

# A probability that was rounded to 0 has no logarithm.
SMALLEST_PROBABILITY = 1e-300


class SingleLabel(Task):
    """A target is a class index, and the probabilities are a softmax."""

    def classes_in(self, label: str) -> list[str]:
        return [label] if label else []

    def targets(self, labels: Sequence[str]) -> Tensor:
        return torch.tensor([self.class_names.index(name) if name else UNKNOWN for name in labels])

    def labels(self, targets: Tensor) -> list[str]:
        return ["" if index == UNKNOWN else self.class_names[index] for index in targets.tolist()]

    def indicators(self, targets: Array) -> Array:
        return np.asarray(targets[:, None] == np.arange(len(self.class_names)))

    def case_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction="none")

    def mixture_losses(self, shares: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        predicted = shares @ logits.softmax(dim=1)
        return -(predicted.gather(1, targets[:, None])[:, 0] + 1e-8).log()

    def case_weights(self, class_weights: Tensor, targets: Tensor) -> Tensor:
        return class_weights[targets]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=-1)

    def logits_of(self, probabilities: Tensor) -> Tensor:
        return probabilities.double().clamp(min=SMALLEST_PROBABILITY).log()

    def mean_logits(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(dim=2).logsumexp(dim=0) - math.log(logits.shape[0])

    def in_favour(self, logits: Tensor, index: int) -> Tensor:
        """Only the lead over the other classes changes a probability."""
        others = (logits.sum(dim=1) - logits[:, index]) / (len(self.class_names) - 1)
        return logits[:, index] - others

    def decisions(self, probabilities: Tensor, thresholds: Thresholds = None) -> Tensor:
        return (probabilities / probabilities.new_tensor(thresholds or 1)).argmax(dim=1)

    def decisions_given(
        self, probabilities: Tensor, thresholds: Thresholds, condition: Condition, has_it: Tensor
    ) -> Tensor:
        is_allowed = self._is_in(condition) == has_it[:, None]
        return self.decisions(torch.where(is_allowed, probabilities, -1), thresholds)

    def findings(self, targets: Tensor) -> Tensor:
        return targets[:, None] == torch.arange(len(self.class_names))

    def confidences(self, probabilities: Tensor, predicted: Tensor) -> Tensor:
        return probabilities.gather(1, predicted[:, None])[:, 0]

    def why_not_likeliest(
        self,
        probabilities: Mapping[str, float],
        thresholds: Thresholds,
        predicted: str,
        settled: Condition | None,
    ) -> str:
        rival = max(probabilities, key=probabilities.__getitem__)
        if probabilities[rival] <= probabilities[predicted]:
            return ""
        answer, other = map(self.label_in_words, (predicted, rival))
        start = f"The class '{other}' is more probable ({probabilities[rival]:.1%}), but"
        if settled and (predicted in settled.classes) != (rival in settled.classes):
            return f"{start} the answer follows the threshold of the operating point."
        given = np.array(thresholds or [1] * len(probabilities))
        limits = dict(zip(self.class_names, given / given.sum(), strict=True))
        if len(limits) == 2:
            return f"{start} the model's threshold for '{answer}' is {limits[predicted]:.1%}."
        own, rivals = (probabilities[name] / limits[name] for name in (predicted, rival))
        return (
            f"{start} each class is measured against its own threshold: '{answer}' has {own:.2f} "
            f"times its {limits[predicted]:.1%}, and '{other}' {rivals:.2f} times its "
            f"{limits[rival]:.1%}."
        )

    def calibration_metrics(self, probabilities: Tensor, targets: Tensor) -> dict[str, float]:
        return calibration.calibration_metrics(probabilities.numpy(), targets.numpy())

    def fit_calibration(self, logits: Tensor, targets: Tensor) -> tuple[float, list[float]]:
        temperature, intercepts = calibration.fit_calibration(logits.numpy(), targets.numpy())
        return temperature, intercepts.tolist()
