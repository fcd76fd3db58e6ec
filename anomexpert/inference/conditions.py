"""What a case can have or lack: a class, a grade or worse, or any anomaly."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from anomexpert.data.identity import folded
from anomexpert.errors import require, some
from anomexpert.evaluation.bootstrap import Array
from anomexpert.tasks import MultiLabel, Ordinal, Task

ANY_ANOMALY = "any anomaly"


@dataclass(frozen=True)
class Condition:
    """A case has it if it has any of `classes`."""

    name: str
    classes: tuple[str, ...]

    def is_in(self, task: Task, labels: Iterable[str]) -> Array:
        return np.array([not set(task.classes_in(own)).isdisjoint(self.classes) for own in labels])

    def scores(self, task: Task, probabilities: Array) -> Array:
        """(cases, classes) → its probability. Several diagnoses count as independent."""
        own = probabilities[:, [task.class_names.index(name) for name in self.classes]]
        if isinstance(task, MultiLabel) and len(self.classes) > 1:
            return np.asarray(1 - (1 - own).prod(axis=1))
        return np.asarray(own.sum(axis=1).clip(max=1))


def conditions(task: Task) -> list[Condition]:
    """Any anomaly, each class, and each grade or worse. No two have the same classes."""
    names = tuple(task.class_names)
    anomaly = _any_anomaly(task)
    found = [anomaly] if anomaly else []
    found += [Condition(name, (name,)) for name in names]
    if isinstance(task, Ordinal):
        found += [_or_worse(names, index) for index in range(1, len(names))]
    distinct: dict[tuple[str, ...], Condition] = {}
    for condition in found:
        distinct.setdefault(condition.classes, condition)
    return list(distinct.values())


def positive_condition(task: Task, positive: str | None) -> Condition | None:
    """What `positive` names. By default any anomaly, which takes a normal class."""
    names, anomaly = tuple(task.class_names), _any_anomaly(task)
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
    if not isinstance(task, Ordinal):
        return Condition(named[0], (named[0],))
    index = names.index(named[0])
    require(index, f"positive is a grade or worse, and every case is {positive!r} or worse.")
    worse = _or_worse(names, index)
    return next(own for own in conditions(task) if own.classes == worse.classes)


def _any_anomaly(task: Task) -> Condition | None:
    """With one anomaly, it goes by that name."""
    anomalies = tuple(name for name in task.class_names if not task.target.is_normal(name))
    if len(anomalies) == len(task.class_names) and not isinstance(task, MultiLabel):
        return None
    return Condition(anomalies[0] if len(anomalies) == 1 else ANY_ANOMALY, anomalies)


def _or_worse(grades: tuple[str, ...], index: int) -> Condition:
    return Condition(f"{grades[index]} or worse", grades[index:])
