"""The measures of accuracy, as tables for people."""

from collections.abc import Sequence
from itertools import starmap

import numpy as np
import pandas as pd

from anomexpert.evaluation.accuracy import MEASURES, Estimate
from anomexpert.evaluation.bootstrap import Array
from anomexpert.pages.text_table import Cell, TextTable
from anomexpert.pages.words import decimal, percent
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.over_seeds import OverSeeds
from anomexpert_experiments.reports.scored import Question, ScoredCases

HEADERS = dict(zip(MEASURES, ("Sensitivity", "Specificity", "PPV", "NPV", "AUC"), strict=True))
OVERALL = {
    "accuracy": "Accuracy",
    "precision": "Macro precision",
    "recall": "Macro recall",
    "f1": "Macro F1",
    "auc": "Macro AUC",
    "kappa": "Quadratic kappa",
    "mae": "Mean error in grades",
    "ece": "Calibration error",
    "brier": "Brier score",
}
IN_PERCENT = ("accuracy", "precision", "recall", "f1", *MEASURES[:4])
UNITS = "95% intervals in brackets"
LONGEST_CLASS_HEADER = 60


def number(measure: str, value: float, sign: str = "") -> str:
    return percent(value, sign) if measure in IN_PERCENT else decimal(value, sign)


def in_sentence(measure: str, found: Estimate, label: str = "") -> str:
    """Such as "88.6% (73.3 to 96.8)". The label stands before the interval."""
    value, low, high = (number(measure, part) for part in found)
    return f"{value}{'%' if measure in IN_PERCENT else ''} ({label}{low} to {high})"


def with_interval(measure: str, found: Estimate) -> str:
    """On two lines, so that five measures fit across a page."""
    if np.isnan(found.value):
        return "–"
    value, low, high = (number(measure, part) for part in found)
    between = " to " if found.low < 0 else "–"
    return f"{value}\n({low}{between}{high})" if found.low < found.high else value


def header_of(measure: str) -> str:
    name = HEADERS.get(measure) or OVERALL[measure]
    return f"{name}, %" if measure in IN_PERCENT else name


def accuracy_table(scored: ScoredCases, questions: Sequence[Question], title: str) -> TextTable:
    rows = [[marked(q), *starmap(with_interval, scored.estimates(q).items())] for q in questions]
    title = with_conditions(title, scored, questions)
    return TextTable(title, ["Condition", *map(header_of, MEASURES)], rows)


def with_conditions(title: str, scored: ScoredCases, questions: Sequence[Question]) -> str:
    """The title of a table of these questions, and under which conditions its figures hold."""
    if any(q.at_operating_point for q in questions):
        title += " († at the operating point)"
    shares = ", ".join(f"{q.name} {q.present.mean():.1%}" for q in questions)
    return f"{title}; {_units(scored)}. PPV and NPV hold for these cases' prevalence: {shares}"


def _units(scored: ScoredCases) -> str:
    return UNITS if scored.sites is None else f"AUC within each {scored.site_noun}; {UNITS}"


def counts_table(questions: Sequence[Question]) -> TextTable:
    return TextTable(
        "Cases behind each figure: true and false positives (TP, FP) and negatives (TN, FN)",
        ["Condition", "With", "Without", "TP", "FN", "FP", "TN"],
        [[marked(q), q.present.sum(), (~q.present).sum(), *q.counts] for q in questions],
    )


def marked(question: Question) -> str:
    return f"{question.name} †" if question.at_operating_point else question.name


def confusion_table(
    scored: ScoredCases, counts: Array, subject: str = "Confusion matrix"
) -> TextTable:
    names = header = list(scored.task.class_names)
    if len("".join(names)) > LONGEST_CLASS_HEADER:
        header = [str(index + 1) for index in range(len(names))]
        names = [f"{index}. {name}" for index, name in zip(header, names, strict=True)]
    rows = [
        [name, *(Cell(str(n), shade=n / max(row.sum(), 1)) for n in row)]
        for name, row in zip(names, counts, strict=True)
    ]
    rule = ", at the operating point" if scored.at_operating_point else ""
    title = f"{subject} in cases{rule}: rows are the reference, columns the model"
    return TextTable(title, ["Reference", *header], rows)


def overall_table(stored: Stored) -> TextTable:
    columns: dict[str, dict[str, str]] = {}
    for split, scored in stored.predictions.items():
        found = OverSeeds([scored]).overall()
        for name in ("ece", "brier"):
            if (value := stored.results[split].get(name)) is not None:
                found[name] = Estimate(value, np.nan, np.nan)
        columns[stored.split_name(split)] = {
            OVERALL[name] + (", %" if name in IN_PERCENT else ""): with_interval(name, estimate)
            for name, estimate in found.items()
        }
    rows = pd.DataFrame(columns).reset_index().to_numpy().tolist()
    title = f"All classes together; {_units(stored.scored)}"
    return TextTable(title, ["Measure", *columns], rows)


def higher_or_lower(measure: str, difference: Estimate) -> str:
    word = "higher" if difference.low > 0 else "lower"
    if difference.low <= 0 <= difference.high:
        word = "not clearly different"
    value, low, high = (number(measure, part, "+") for part in difference)
    unit = "" if measure == "auc" else " points"
    return f"{word} (difference {value}{unit}, {low} to {high})"
