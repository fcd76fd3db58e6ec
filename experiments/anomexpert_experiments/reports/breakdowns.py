"""Results by class, by metadata column and by time taken. Seeds are averaged."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from anomexpert.data.cases import RARE
from anomexpert.data.metadata import as_numbers
from anomexpert.data.privacy import shown_metadata
from anomexpert.evaluation.accuracy import detection_metrics
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.prediction_files import is_our_column
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import counted, percent
from anomexpert_experiments.reports.accuracy.measure_tables import (
    UNITS,
    confusion_table,
    marked,
    with_conditions,
    with_interval,
)
from anomexpert_experiments.reports.over_seeds import OverSeeds
from anomexpert_experiments.reports.results import StudyResults

MOST_GROUPS = 30
MOST_NUMERIC_VALUES = 8
SMALLEST_GROUP = 5


def class_tables(method: str, seeds: OverSeeds) -> list[TextTable]:
    repeats, rows = seeds.seeds, []
    for questions in zip(*(repeat.questions for repeat in repeats), strict=True):
        first, found = questions[0], seeds.of_condition(questions[0].condition)
        means = pd.DataFrame(detection_metrics(q.present, q.called, q.scores) for q in questions)
        row = [marked(first), first.present.sum()]
        row += [with_interval(name, found[name]) for name in ("sensitivity", "specificity")]
        row += [percent(means[name].mean()) for name in ("ppv", "npv", "f1")]
        rows.append([*row, with_interval("accuracy", found["auc"])])  # In %, as all on this page.
    header = ["Class", "Cases", "Sensitivity", "Specificity", "PPV", "NPV", "F1", "AUC"]
    title = f"{method}: each class against the rest, in %, over {counted(len(repeats), 'seed')}"
    tables = [TextTable(with_conditions(title, repeats[0], repeats[0].questions), header, rows)]
    # Of one seed, since a mean would count parts of cases, and a sum each case many times.
    if (counts := repeats[0].confusion()) is not None:
        which = f", in the first of its {len(repeats)} seeds," if len(repeats) > 1 else ""
        tables.append(confusion_table(repeats[0], counts, f"Confusion matrix of {method}{which}"))
    return tables


def referral_table(results: StudyResults) -> TextTable:
    rows, reasons = [], (UNCERTAIN, NOVEL, UNFAMILIAR)
    for method, repeats in results.repeats.items():
        if results.has_classes and all(repeat.is_calibrated for repeat in repeats):
            refer = np.stack([repeat.table["refer"] for repeat in repeats])
            unnoticed = [~repeat.is_right & ~repeat.is_referred for repeat in repeats]
            shares = (*(refer == reason for reason in reasons), np.stack(unnoticed))
            rows.append([method, *(percent(share.mean()) for share in shares)])
    header = ["Method", *(f"Referred as {reason}" for reason in reasons), "Wrong, not referred"]
    return TextTable("Referral, in % of the cases", header, rows)


def metadata_tables(results: StudyResults) -> list[TextTable]:
    """These show accuracy, since a macro average says little if a group lacks most classes."""
    if not (results.repeats and results.has_classes):
        return []
    first = results.repeats.get(results.reference, next(iter(results.repeats.values())))[0].table
    tables = []
    metadata = shown_metadata(first, first[[n for n in first.columns if not is_our_column(n)]])
    for column in metadata.columns[metadata.nunique() > 1]:
        groups = groups_of(metadata[column], SMALLEST_GROUP).set_axis(first["case"])
        if groups.nunique() < 2:
            continue
        rows = []
        for group, cases in groups.cat.remove_unused_categories().value_counts(sort=False).items():
            members = groups.index[(groups == group) & (cases >= SMALLEST_GROUP)]
            found = (
                OverSeeds(repeats).accuracy(repeats[0].table["case"].isin(members).to_numpy())
                for repeats in results.repeats.values()
            )
            rows.append([group, cases, *(with_interval("accuracy", each) for each in found)])
        title = f"Accuracy (%) by {column}; {UNITS}"
        tables.append(TextTable(title, [column, "Cases", *results.repeats], rows))
    return tables


def groups_of(values: "pd.Series[str]", least: int = 1) -> "pd.Series[Any]":
    """Bands of a measurement; otherwise the commonest values, and the rest together.

    Each band, and each value that stands by itself, has `least` cases or more.
    """
    counts = values[values != ""].value_counts()
    numbers = as_numbers(values)
    if numbers is None:
        numbers = _whole_weeks_or_years(values)
    if numbers is not None and (numbers.nunique() > MOST_NUMERIC_VALUES or counts.min() < least):
        return _bands(numbers, least)
    common = [value for value in counts.index[counts >= least] if value != RARE]
    named = values.isin([*common[:MOST_GROUPS], ""])
    return values.where(named, RARE).replace("", "(empty)").astype("category")


def _whole_weeks_or_years(values: "pd.Series[str]") -> "pd.Series[float] | None":
    """Read ages that are all written as 20+3 or 20w3d, or all as 31 years or 031Y."""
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
            best = [run.of_one_model("best_epoch") for run in runs]
            rows.append([method, *(f"{np.mean(values):.1f}" for values in (seconds, epochs, best))])
    title = "Mean time per run: training and validation, without filling the cache"
    return TextTable(title, ["Method", "Seconds", "Epochs", "Kept epoch"], rows)
