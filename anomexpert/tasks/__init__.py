"""What is asked of a model: its targets, loss, probabilities, decision and metrics."""

from collections.abc import Sequence

from anomexpert.tasks.multi_label import MultiLabel
from anomexpert.tasks.ordinal import Ordinal
from anomexpert.tasks.single_label import SingleLabel
from anomexpert.tasks.target import MULTILABEL, SINGLE, TargetFormat
from anomexpert.tasks.task import Task

__all__ = ["MultiLabel", "Ordinal", "SingleLabel", "TargetFormat", "Task", "task_for"]


def task_for(target: TargetFormat, class_names: Sequence[str]) -> Task:
    if target.kind == SINGLE:
        return SingleLabel(class_names, target)
    return (MultiLabel if target.kind == MULTILABEL else Ordinal)(class_names, target)
