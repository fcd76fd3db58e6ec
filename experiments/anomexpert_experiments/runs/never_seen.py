"""How a model fares with classes that it was never trained on."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sklearn.metrics import roc_auc_score

from anomexpert import Prediction
from anomexpert.data.cases import Case
from anomexpert.data.identity import folded
from anomexpert.data.sources.labels import ANOMALY_COLUMN
from anomexpert.tasks import Task
from anomexpert_experiments.records.notes import REFERRAL_REASONS


def is_never_seen(task: Task, case: Case) -> bool:
    """A class of the model's in another letter case is a slip, and no new class."""
    known = {folded(name) for name in task.class_names}
    return any(folded(name) not in known for name in task.classes_in(case.label))


def never_seen_counts(task: Task, predictions: Sequence[Prediction]) -> dict[str, dict[str, Any]]:
    """For each such label. To a novelty model, every anomaly is one."""
    by_label: dict[str, list[Prediction]] = defaultdict(list)
    for found in predictions:
        label = found.case.label
        if task.learns_from_normal_alone and not task.is_normal(label):
            by_label[found.case.metadata.get(ANOMALY_COLUMN, label)].append(found)
        elif not task.knows(label):
            by_label[label].append(found)
    normal = [p for p in predictions if task.is_normal(p.case.label)]
    return {label: _counts(task, by_label[label], normal) for label in sorted(by_label)}


def _counts(
    task: Task, predictions: Sequence[Prediction], normal: Sequence[Prediction]
) -> dict[str, Any]:
    """A case is flagged if it is referred or, by a novelty model, called abnormal."""
    answers = [p.predicted for p in predictions if not p.refer]
    called_normal = sum(map(task.is_normal, answers))
    unflagged = called_normal if task.learns_from_normal_alone else len(answers)
    scores = [p.novelty for p in (*normal, *predictions)]
    is_new = [False] * len(normal) + [True] * len(predictions)
    return {
        "cases": len(predictions),
        "flagged": len(predictions) - unflagged,
        **{reason: sum(p.refer == reason for p in predictions) for reason in REFERRAL_REASONS},
        "called_normal": called_normal,
        "called_another_class": unflagged - called_normal,
        "normal_cases": len(normal),
        "normal_referred": sum(bool(p.refer) for p in normal),
        "novelty_auc": roc_auc_score(is_new, scores) if normal and None not in scores else None,
    }
