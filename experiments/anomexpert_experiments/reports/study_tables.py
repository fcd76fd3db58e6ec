"""The summary's numbers as tables for people."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from anomexpert.evaluation.metrics import GRADE_METRICS, METRICS
from anomexpert.pages.text_table import Cell, TextTable
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.summary import SIGNIFICANCE, claims_significance

TITLES = dict(zip(METRICS, ("Accuracy", "Precision", "Recall", "F1", "AUC"), strict=True))
COMPARED_TITLES = TITLES | {"kappa": "Quadratic kappa"}
Row = Mapping[Hashable, Any]


def percent(fraction: float, sign: str = "") -> str:
    return "–" if pd.isna(fraction) else f"{100 * fraction:{sign}.1f}".replace("-", "−")


def paper_table(results: StudyResults, summary: pd.DataFrame) -> TextTable:
    def score(row: Row, metric: str) -> Cell:
        # Ranked as printed, so that equal figures get equal marks.
        printed = summary[f"{metric}_mean"].dropna().map(percent).astype(float)
        shown = float(f"{100 * row[f'{metric}_mean']:.1f}")
        place = int((printed > shown).sum()) + 1
        rank = place if place <= 2 and (printed < shown).any() else 0
        return Cell(spread(row, metric), rank)

    rows = [
        [
            Cell(row["method"]),
            Cell("–" if pd.isna(row["parameters"]) else f"{row['parameters'] / 1e6:.2f}"),
            *(score(row, metric) for metric in METRICS),
            Cell(_runs(row)),
        ]
        for row in summary.to_dict("records")
    ]
    has_spread = summary["seeds"].max() > 1
    unit = "%, mean ± sample standard deviation over seeds" if has_spread else "%"
    return TextTable(
        f"{results.name}{qualifier(results)}: {unit}",
        ["Method", "Params (M)", *TITLES.values(), "Runs"],
        rows,
    )


def differences_table(results: StudyResults, summary: pd.DataFrame) -> TextTable:
    """Where no two methods can be compared, the intervals stand in for it."""
    if summary["difference"].isna().all():
        return intervals_table(results, summary)
    metric, tested = results.metric, claims_significance(results)

    def cells(row: Row) -> list[str]:
        texts = [row["method"], percent(row[f"{metric}_mean"]), _interval(row, metric)]
        texts += [percent(row["difference"], "+"), _interval(row, "difference", "+")]
        if tested:
            texts.append(_p_value(row["p_holm"]))
        return texts

    interval = "95% interval" if tested else "95% (optimistic)"
    title = COMPARED_TITLES[metric]
    header = ["Method", title, interval, "Difference", interval]
    return TextTable(
        f"{title}{qualifier(results)} and its paired difference from {results.reference}",
        [*header, "p (Holm)"] if tested else header,
        [list(map(Cell, cells(row))) for row in summary.to_dict("records")],
    )


def intervals_table(results: StudyResults, summary: pd.DataFrame) -> TextTable:
    title = "95% intervals over patients"
    return TextTable(
        title if claims_significance(results) else f"{title} (optimistic)",
        ["Method", *TITLES.values()],
        [
            [Cell(row["method"]), *(Cell(_interval(row, metric)) for metric in METRICS)]
            for row in summary.to_dict("records")
        ],
    )


def grades_tables(results: StudyResults, summary: pd.DataFrame) -> list[TextTable]:
    """One table for a study of grades, and none for another."""

    def number(value: float) -> str:
        return "–" if pd.isna(value) else f"{value:.3f}".replace("-", "−")

    def cells(row: Row, name: str) -> list[str]:
        mean, std, low, high = (
            number(row[f"{name}_{of}"]) for of in ("mean", "std", "low", "high")
        )
        return [
            mean if std == "–" else f"{mean} ± {std}",
            "–" if low == "–" else f"{low} to {high}",
        ]

    if "kappa_mean" not in summary:
        return []
    rows = [
        [Cell(row["method"]), *(Cell(text) for name in GRADE_METRICS for text in cells(row, name))]
        for row in summary.to_dict("records")
    ]
    interval = "95% interval" if claims_significance(results) else "95% (optimistic)"
    header = ["Method", "Quadratic kappa", interval, "Mean error in grades", interval]
    return [TextTable(f"Agreement of the grades{qualifier(results)}", header, rows)]


def planes_table(summary: pd.DataFrame) -> TextTable:
    rows = [
        [row["method"], spread(row, "plane_accuracy"), spread(row, "plane_nmi"), f"{used:.1f}"]
        for row in summary.to_dict("records")
        if pd.notna(used := row.get("prototypes_used_mean"))
    ]
    return TextTable(
        "Prototypes against true planes (%)",
        ["Method", "Plane accuracy", "NMI", "Prototypes in use"],
        [list(map(Cell, row)) for row in rows],
    )


def qualifier(results: StudyResults) -> str:
    words = ["synthetic data"] if results.synthetic else []
    if results.split == "val":
        words.append("validation")
    return f" ({', '.join(words)})" if words else ""


def _runs(row: Row) -> str:
    done, planned = row["runs"], row["planned_runs"]
    return f"{done} of {planned}" if done < planned else str(done)


def _p_value(p: float) -> str:
    if pd.isna(p):
        return "–"
    return f"{p:.3f} (significant)" if p < SIGNIFICANCE else f"{p:.3f}"


def spread(row: Row, name: str) -> str:
    std = row[f"{name}_std"]
    return percent(row[f"{name}_mean"]) + ("" if pd.isna(std) else f" ± {percent(std)}")


def _interval(row: Row, name: str, sign: str = "") -> str:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return "–" if pd.isna(low) else f"{percent(low, sign)} to {percent(high, sign)}"
