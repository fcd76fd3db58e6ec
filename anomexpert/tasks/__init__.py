"""What is asked of a model: its targets, loss, probabilities, decision and metrics."""

from collections.abc import Sequence

from anomexpert.tasks.multi_label import MultiLabel
from anomexpert.tasks.novelty import Novelty
from anomexpert.tasks.ordinal import Ordinal
from anomexpert.tasks.regression import Regression
from anomexpert.tasks.single_label import SingleLabel
from anomexpert.tasks.target import MULTILABEL, NOVELTY, ORDINAL, REGRESSION, SINGLE, TargetFormat
from anomexpert.tasks.task import Scale, Task

__all__ = ["TargetFormat", "Task", "task_for"]

_KINDS: dict[str, type[Task]] = {
    SINGLE: SingleLabel,
    MULTILABEL: MultiLabel,
    ORDINAL: Ordinal,
    NOVELTY: Novelty,
    REGRESSION: Regression,
}


def task_for(target: TargetFormat, class_names: Sequence[str], scale: Scale | None = None) -> Task:
    return _KINDS[target.kind](class_names, target, scale)
