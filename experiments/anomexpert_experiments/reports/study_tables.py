"""The summary's numbers as tables for people."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from anomexpert.evaluation.errors import NUMBER_METRICS
from anomexpert.evaluation.metrics import GRADE_METRICS, METRICS
from anomexpert.pages.text_table import Cell, TextTable
from anomexpert.pages.words import decimal, percent
from anomexpert_experiments.reports.numbers import measures
from anomexpert_experiments.reports.results import StudyResults, Supplement
from anomexpert_experiments.reports.summary import SIGNIFICANCE

TITLES = dict(zip(METRICS, ("Accuracy", "Precision", "Recall", "F1", "AUC"), strict=True))
COMPARED_TITLES = TITLES | {"kappa": "Quadratic kappa"}
COMPARED_TITLES |= {name: measures.TITLES[name] for name in NUMBER_METRICS}
_ENDS = ("mean", "low", "high")
Row = Mapping[Hashable, Any]


def paper_table(results: StudyResults, summary: pd.DataFrame) -> TextTable:
    def score(row: Row, metric: str) -> Cell:
        # Ranked as printed, so that equal figures get equal marks.
        printed = summary[f"{metric}_mean"].map(partial(results.as_printed, metric)).astype(float)
        shown = results.as_printed(metric, row[f"{metric}_mean"])
        place = int((printed > shown).sum()) + 1
        # A coverage should be near its aim, so the highest is not the best.
        rank = place if place <= 2 and (printed < shown).any() and metric != "coverage" else 0
        return Cell(spread(row, metric, partial(results.written, metric)), rank)

    rows, metrics = [], results.shown_metrics
    for row in summary.to_dict("records"):
        millions = "–" if pd.isna(row["parameters"]) else f"{row['parameters'] / 1e6:.2f}"
        done, planned = row["runs"], row["planned_runs"]
        runs = f"{done} of {planned}" if done < planned else done
        rows.append([row["method"], millions, *(score(row, metric) for metric in metrics), runs])
    has_spread = summary["seeds"].max() > 1
    unit = "%" if results.has_classes else "errors in the label's unit"
    unit += ", mean ± sample standard deviation over seeds" if has_spread else ""
    header = ["Method", "Params (M)", *(COMPARED_TITLES[metric] for metric in metrics), "Runs"]
    return TextTable(f"{results.name}{qualifier(results)}: {unit}", header, rows)


def differences_table(results: StudyResults, summary: pd.DataFrame) -> TextTable:
    """Where no two methods can be compared, the intervals stand in for it."""
    if summary["difference"].isna().all():
        return intervals_table(results, summary)
    metric, written, rows = results.metric, partial(results.written, results.metric), []
    signed = partial(written, sign="+")
    is_tested = summary["p_holm"].notna().any()
    for row in summary.to_dict("records"):
        score = [written(row[f"{metric}_mean"]), _interval(row, metric, written)]
        difference = [signed(row["difference"]), _interval(row, "difference", signed)]
        p_value = decimal(row["p_holm"]) + (
            " (significant)" if row["p_holm"] < SIGNIFICANCE else ""
        )
        test = [p_value] if is_tested else []
        rows.append([row["method"], *score, *difference, *test])
    name, interval = COMPARED_TITLES[metric], _interval_header(results)
    title = f"{name}{qualifier(results)} and its paired difference from {results.reference}"
    header = ["Method", name, interval, "Difference", interval]
    return TextTable(title, [*header, "p (Holm)"] if is_tested else header, rows)


def intervals_table(results: StudyResults, summary: pd.DataFrame) -> TextTable:
    metrics = results.shown_metrics
    rows = [
        [row["method"], *(_interval(row, m, partial(results.written, m)) for m in metrics)]
        for row in summary.to_dict("records")
    ]
    remark = "" if results.claims_significance else " (optimistic)"
    header = ["Method", *(COMPARED_TITLES[metric] for metric in metrics)]
    return TextTable(f"95% intervals over patients{remark}", header, rows)


def title_in_sentence(results: StudyResults) -> str:
    title = COMPARED_TITLES[results.metric]
    return title if results.has_classes else title.lower()


def grades_table(results: StudyResults, summary: pd.DataFrame) -> TextTable:
    rows = []
    for row in summary.to_dict("records"):
        kappa, error = (
            [spread(row, m, decimal), _interval(row, m, decimal)] for m in GRADE_METRICS
        )
        rows.append([row["method"], *kappa, *error])
    interval = _interval_header(results)
    header = ["Method", "Quadratic kappa", interval, "Mean error in grades", interval]
    return TextTable(f"Agreement of the grades{qualifier(results)}", header, rows)


def sites_supplement(results: StudyResults) -> Supplement | None:
    """Each method in each site, if AUCs are computed within sites."""
    metrics, rows, cells = list(dict.fromkeys(["auc", results.metric, "accuracy"])), [], []
    for method, seeds in results.over_seeds.items():
        for site, within in seeds.by_site.items():
            row: dict[Hashable, Any] = {"method": method, "site": site}
            row["cases"] = len(within.seeds[0].table)
            for metric, found in within.overall().items():
                row |= {f"{metric}_{end}": v for end, v in zip(_ENDS, found, strict=True)}
            rows.append(row)
    for row in sorted(rows, key=lambda row: row["site"]):
        scores = (f"{percent(row[f'{m}_mean'])} ({_interval(row, m)})" for m in metrics)
        defined = ("–" if text.startswith("–") else text for text in scores)
        cells.append([f"{row['site']}: {row['method']}", row["cases"], *defined])
    if not rows:
        return None
    noun = next(
        first.site_noun for first, *_ in results.repeats.values() if first.sites is not None
    )
    left_out = ", left out in turn" if noun == results.site_column else ""
    title = f"Each {noun}{left_out}{qualifier(results)}: % (95% interval)"
    header = [noun, "Cases", *(COMPARED_TITLES[m] for m in metrics)]
    return Supplement(TextTable(title, header, cells), [], pd.DataFrame(rows))


def planes_table(summary: pd.DataFrame) -> TextTable:
    rows = [
        [row["method"], spread(row, "plane_accuracy"), spread(row, "plane_nmi"), f"{used:.1f}"]
        for row in summary.to_dict("records")
        if pd.notna(used := row.get("prototypes_used_mean"))
    ]
    header = ["Method", "Plane accuracy", "NMI", "Prototypes in use"]
    return TextTable("Prototypes against true planes (%)", header, rows)


def qualifier(results: StudyResults) -> str:
    words = ["synthetic data"] if results.synthetic else []
    if results.scores_validation:
        words.append("validation")
    return f" ({', '.join(words)})" if words else ""


def spread(row: Row, name: str, written: Callable[[float], str] = percent) -> str:
    std = row[f"{name}_std"]
    return written(row[f"{name}_mean"]) + ("" if pd.isna(std) else f" ± {written(std)}")


def _interval(row: Row, name: str, written: Callable[[float], str] = percent) -> str:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return "–" if pd.isna(low) else f"{written(low)} to {written(high)}"


def _interval_header(results: StudyResults) -> str:
    return "95% interval" if results.claims_significance else "95% (optimistic)"
