"""Results by class, by metadata column and by time taken. Seeds are averaged."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from anomexpert.data.metadata import as_numbers
from anomexpert.data.privacy import is_identifying, private_values
from anomexpert.evaluation.metrics import detection_metrics
from anomexpert.inference.tables import is_own_column
from anomexpert.pages.tables import Cell, TextTable
from anomexpert.pages.words import counted
from anomexpert.tasks import MultiLabel
from anomexpert_experiments.reports.results import Repeat, StudyResults
from anomexpert_experiments.reports.tables import percent

MOST_GROUPS = 30
MOST_NUMERIC_VALUES = 8
SMALLEST_GROUP = 5


def class_tables(method: str, repeats: list[Repeat]) -> list[TextTable]:
    """Diagnoses that can occur together have no confusion matrix."""
    scores = _class_scores(method, repeats)
    is_multi_label = isinstance(repeats[0].task, MultiLabel)
    return [scores] if is_multi_label else [scores, _confusion_table(method, repeats)]


def _confusion_table(method: str, repeats: list[Repeat]) -> TextTable:
    """Of one seed, since a mean would count parts of cases, and a sum each case many times."""
    first = repeats[0]
    identity = np.eye(len(first.classes), dtype=int)
    counts = identity[first.labels].T @ identity[first.predicted]
    rows = [
        [Cell(name), *(Cell(str(n or "·"), shade=n / max(own.sum(), 1)) for n in own)]
        for name, own in zip(first.classes, counts, strict=True)
    ]
    which = f", in the first of its {len(repeats)} seeds" if len(repeats) > 1 else ""
    return TextTable(
        f"What {method} called the cases of each class{which}",
        ["True class", *(f"Called {name}" for name in first.classes)],
        rows,
    )


def _class_scores(method: str, repeats: list[Repeat]) -> TextTable:
    rows = []
    for index, name in enumerate(repeats[0].classes):
        present = repeats[0].has(name)
        scores = pd.DataFrame(
            detection_metrics(r.probabilities[:, index], present, r.has(name, "predicted"))
            for r in repeats
        )
        means = (Cell(percent(mean)) for mean in scores.mean())
        rows.append([Cell(name), Cell(str(present.sum())), *means])
    header = ["Class", "Cases", "Sensitivity", "Specificity", "PPV", "NPV", "F1", "AUC"]
    title = f"{method}: each class against the rest, in %, over {counted(len(repeats), 'seed')}"
    return TextTable(title, header, rows)


def metadata_tables(results: StudyResults) -> list[TextTable]:
    """Accuracy, since a macro average says little in a group that lacks most classes."""
    predictions = {
        method: pd.concat([repeat.table for repeat in repeats], ignore_index=True)
        for method, repeats in results.repeats.items()
    }
    if not predictions:
        return []
    first = results.repeats.get(results.reference, next(iter(results.repeats.values())))[0].table
    tables = []
    for column in first.columns:
        if is_own_column(column) or first[column].nunique() < 2:
            continue
        values, patients = first[column].tolist(), first["patient"].tolist()
        if is_identifying(column, values, patients):
            continue
        private = private_values(column, values, patients)
        groups = groups_of(first[column], private, SMALLEST_GROUP).set_axis(first["case"])
        if groups.nunique() < 2:
            continue
        accuracy = {
            method: (table["label"] == table["predicted"]).groupby(table["case"].map(groups)).mean()
            for method, table in predictions.items()
        }
        rows = [
            [Cell(str(group)), Cell(str(cases))]
            + [
                Cell(percent(scores.get(group, np.nan) if cases >= SMALLEST_GROUP else np.nan))
                for scores in accuracy.values()
            ]
            for group, cases in groups.value_counts(sort=False).items()
            if cases
        ]
        tables.append(TextTable(f"Accuracy (%) by {column}", [column, "Cases", *accuracy], rows))
    return tables


def groups_of(values: "pd.Series[str]", private: set[str], least: int = 1) -> "pd.Series[Any]":
    """Bands of a measurement; otherwise the commonest values, and the rest together.

    Each band, and each value that stands by itself, has `least` cases or more.
    """
    counts = values[values != ""].value_counts()
    numbers = as_numbers(values)
    if numbers is None:
        numbers = _whole_weeks_or_years(values)
    if numbers is not None and (numbers.nunique() > MOST_NUMERIC_VALUES or counts.min() < least):
        return _bands(numbers, least)
    common = [value for value in counts.index[counts >= least] if value not in private]
    named = values.isin([*common[:MOST_GROUPS], ""])
    return values.where(named, "(other)").replace("", "(empty)").astype("category")


def _whole_weeks_or_years(values: "pd.Series[str]") -> "pd.Series[float] | None":
    """Of ages that are all written as 20+3 or 20w3d, or all as 31 years or 031Y."""
    for age in (r"(\d+) ?(?:\+ ?[0-6]|[wW].*)?", r"(\d+) ?(?:[yY][a-z]*)?"):
        if values.str.fullmatch(f"{age}|").all():
            return as_numbers(values.str.extract(age, expand=False).fillna(""))
    return None


def _bands(numbers: "pd.Series[float]", least: int) -> "pd.Series[Any]":
    """Quartiles, or the single values if they are few. One that is too small joins the next."""
    known = np.sort(numbers.dropna().to_numpy())
    tops = np.unique(known)
    if len(tops) > MOST_NUMERIC_VALUES:
        tops = np.quantile(known, [0.25, 0.5, 0.75], method="lower")
    ends = [0]
    for end in known.searchsorted(tops, side="right"):
        if min(end - ends[-1], len(known) - end) >= least:
            ends.append(end)
    spans = [(known[start], known[end - 1]) for start, end in pairwise([*ends, len(known)])]
    names = [" to ".join(f"{value:.15g}" for value in dict.fromkeys(span)) for span in spans]
    bands = pd.cut(numbers, [-np.inf, *(high for _, high in spans)], labels=names)
    return bands.cat.add_categories("(empty)").fillna("(empty)")


def time_table(results: StudyResults) -> TextTable:
    rows = []
    for method in results.variants:
        if runs := results.finished(method):
            seconds = [run.history["seconds"].sum() for run in runs]
            epochs = [len(run.history) for run in runs]
            best = [run.metrics["best_epoch"] for run in runs]
            means = (Cell(f"{np.mean(values):.1f}") for values in (seconds, epochs, best))
            rows.append([Cell(method), *means])
    return TextTable(
        "Mean time per run: training and validation, without filling the cache",
        ["Method", "Seconds", "Epochs", "Best epoch"],
        rows,
    )
