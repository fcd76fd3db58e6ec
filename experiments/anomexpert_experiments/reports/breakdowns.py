"""Results by class, by metadata column and by time taken. Seeds are averaged."""

from typing import Any

import numpy as np
import pandas as pd

from anomexpert.data.metadata import as_numbers
from anomexpert.data.privacy import is_identifying, private_values
from anomexpert.evaluation.bootstrap import Array
from anomexpert.evaluation.metrics import detection_metrics
from anomexpert.inference.tables import is_own_column
from anomexpert.pages.tables import Cell, TextTable
from anomexpert.tasks import MultiLabel
from anomexpert_experiments.reports.results import Repeat, StudyResults
from anomexpert_experiments.reports.tables import percent

MOST_GROUPS = 30
MOST_NUMERIC_VALUES = 8


def confusion(repeats: list[Repeat]) -> Array:
    """Cases by (true class, predicted class)."""
    identity = np.eye(len(repeats[0].classes))
    counts = [identity[r.labels].T @ identity[r.probabilities.argmax(axis=1)] for r in repeats]
    return np.asarray(np.mean(counts, axis=0))


def confusion_table(method: str, repeats: list[Repeat]) -> TextTable:
    """With each class's sensitivity and specificity beside its row."""
    if isinstance(repeats[0].task, MultiLabel):
        return _diagnoses_table(method, repeats)
    counts, classes = confusion(repeats), repeats[0].classes
    true, hits = counts.sum(axis=1), counts.diagonal()
    with np.errstate(invalid="ignore"):
        sensitivity = hits / true
        specificity = 1 - (counts.sum(axis=0) - hits) / (true.sum() - true)
    rows = [
        [
            Cell(f"{index + 1}. {name}"),
            *(Cell(f"{n:.1f}" if n else "·", shade=n / max(true[index], 1)) for n in counts[index]),
            Cell(f"{true[index]:.0f}"),
            Cell(percent(sensitivity[index])),
            Cell(percent(specificity[index])),
        ]
        for index, name in enumerate(classes)
    ]
    predicted = [f"→ {index + 1}" for index in range(len(classes))]
    return TextTable(
        method, ["True class", *predicted, "Cases", "Sensitivity", "Specificity"], rows
    )


def _diagnoses_table(method: str, repeats: list[Repeat]) -> TextTable:
    """Diagnoses that can occur together have no confusion matrix."""
    rows = []
    for index, name in enumerate(repeats[0].classes):
        scores = pd.DataFrame(
            detection_metrics(r.probabilities[:, index], r.labels[:, index], r.predicted[:, index])
            for r in repeats
        )
        cases = repeats[0].has(name).sum()
        rows.append([Cell(name), Cell(str(cases)), *(Cell(percent(m)) for m in scores.mean())])
    header = ["Diagnosis", "Cases", "Sensitivity", "Specificity", "PPV", "NPV", "F1", "AUC"]
    return TextTable(method, header, rows)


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
        groups = _groups(first[column], private).set_axis(first["case"])
        accuracy = {
            method: (table["label"] == table["predicted"]).groupby(table["case"].map(groups)).mean()
            for method, table in predictions.items()
        }
        rows = [
            [Cell(str(group)), Cell(str(cases))]
            + [Cell(percent(scores.get(group, np.nan))) for scores in accuracy.values()]
            for group, cases in groups.value_counts(sort=False).items()
            if cases
        ]
        tables.append(TextTable(f"Accuracy (%) by {column}", [column, "Cases", *accuracy], rows))
    return tables


def _groups(values: "pd.Series[str]", private: set[str]) -> "pd.Series[Any]":
    """Quartiles of a measurement; otherwise the commonest values, and the rest together."""
    if (numbers := as_numbers(values)) is not None and numbers.nunique() > MOST_NUMERIC_VALUES:
        quartiles = pd.qcut(numbers, 4, duplicates="drop").cat.remove_unused_categories()
        ranges = numbers.groupby(quartiles, observed=True).agg(["min", "max"])
        names = {key: f"{row['min']:.15g} to {row['max']:.15g}" for key, row in ranges.iterrows()}
        return (
            quartiles.cat.rename_categories(names).cat.add_categories("(empty)").fillna("(empty)")
        )
    common = values[~values.isin(private)].value_counts().index[:MOST_GROUPS]
    return values.where(values.isin(common), "(other)").replace("", "(empty)").astype("category")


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
