"""What is asked of a model: its targets, loss, probabilities, decision and metrics."""

from anomexpert.tasks.single_label import SingleLabel
from anomexpert.tasks.task import Task

__all__ = ["SingleLabel", "Task"]
