"""What is asked of a model: its targets, loss, probabilities, decision and metrics."""

from collections.abc import Sequence

from anomexpert.tasks.multi_label import MultiLabel
from anomexpert.tasks.novelty import Novelty
from anomexpert.tasks.ordinal import Ordinal
from anomexpert.tasks.single_label import SingleLabel
from anomexpert.tasks.target import MULTILABEL, NOVELTY, ORDINAL, SINGLE, TargetFormat
from anomexpert.tasks.task import Task

__all__ = ["TargetFormat", "Task", "task_for"]

_KINDS: dict[str, type[Task]] = {
    SINGLE: SingleLabel,
    MULTILABEL: MultiLabel,
    ORDINAL: Ordinal,
    NOVELTY: Novelty,
}


def task_for(target: TargetFormat, class_names: Sequence[str]) -> Task:
    return _KINDS[target.kind](class_names, target)
