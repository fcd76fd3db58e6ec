"""A study's numbers, as fractions: `runs.csv` and `table.csv`."""

from typing import Any

import numpy as np
import pandas as pd

from anomexpert.evaluation import bootstrap
from anomexpert.evaluation.metrics import GRADE_METRICS, METRICS
from anomexpert_experiments.reports.protocol import protocols, scored_on
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.runs.scoring import data_notes

PLANE_METRICS = ("plane_accuracy", "plane_nmi", "prototypes_used")
SIGNIFICANCE = 0.05


def runs_table(results: StudyResults) -> pd.DataFrame:
    rows = []
    for run in results.runs:
        row: dict[str, Any] = {"method": run.method, "seed": run.seed, "fold": run.fold}
        if run.metrics:
            row["parameters"] = run.metrics["parameters"]
            row["seconds"] = run.history["seconds"].sum()
            row |= run.metrics.get("test", {})
            row |= {f"val_{name}": value for name, value in run.metrics["val"].items()}
            row |= {"best_epoch": run.metrics["best_epoch"], "synthetic": run.metrics["synthetic"]}
        rows.append(row | {"status": run.status})
    table = pd.DataFrame(rows)
    # A failed run's empty cells would turn these into floats.
    counts = table.filter(regex="^parameters$|^best_epoch$|prototypes_used$")
    return table.astype(dict.fromkeys(counts, "Int64"))


def summary_table(results: StudyResults) -> pd.DataFrame:
    """One row per method. Its spread is the sample standard deviation over seeds."""
    resampled = {method: _resample(repeats) for method, repeats in results.repeats.items()}
    protocol_of = protocols(results)
    rows = {}
    for method in results.variants:
        finished, repeats = results.finished(method), results.repeats.get(method, [])
        row: dict[str, Any] = {
            "method": method,
            "parameters": finished[0].metrics["parameters"] if finished else None,
            "runs": len(finished),
            "planned_runs": sum(run.method == method for run in results.runs),
            "seeds": len(repeats),
        }
        has_grades = results.metric == "kappa" or "kappa" in resampled.get(method, ())
        names = [*METRICS, *GRADE_METRICS] if has_grades else METRICS
        scores = pd.DataFrame([repeat.scores() for repeat in repeats], columns=names, dtype=float)
        for metric in names:
            means = resampled[method][metric].mean(axis=0) if method in resampled else np.array([])
            row |= _mean_and_std(scores, metric)
            row[f"{metric}_low"], row[f"{metric}_high"] = bootstrap.interval(means)
        planes = pd.DataFrame([run.metrics[results.split] for run in finished])
        for metric in filter(planes.columns.__contains__, PLANE_METRICS):
            row |= _mean_and_std(planes, metric)
        notes = [n for run in finished for n in data_notes(run.metrics) + run.metrics["caveats"]]
        row["notes"] = " ".join(dict.fromkeys(notes))
        rows[method] = row | {"protocol": protocol_of.get(method, "")}
    table = pd.DataFrame(rows.values(), index=list(rows))
    return (
        table.join(_differences(results, table, resampled))
        .assign(
            compared_on=results.metric,
            reference=results.reference,
            scored_on=scored_on(results),
            intervals_optimistic=not results.claims_significance,
            synthetic=results.synthetic,
        )
        .reset_index(drop=True)
    )


def _mean_and_std(scores: pd.DataFrame, metric: str) -> dict[str, float]:
    return {f"{metric}_mean": scores[metric].mean(), f"{metric}_std": scores[metric].std()}


def _resample(repeats: list[ScoredCases]) -> dict[str, bootstrap.Array]:
    """Each metric as (seeds, resamples)."""
    scores = [repeat.resampled_scores(repeats[0].weights) for repeat in repeats]
    return {metric: np.stack([score[metric] for score in scores]) for metric in scores[0]}


def _differences(
    results: StudyResults, table: pd.DataFrame, resampled: dict[str, dict[str, bootstrap.Array]]
) -> pd.DataFrame:
    reference, metric = results.reference, results.metric
    means, rows = table[f"{metric}_mean"], {}
    for method in resampled if reference in resampled else ():
        paired = results.repeats[method][0].cases == results.repeats[reference][0].cases
        if method != reference and paired:
            differences = bootstrap.paired_differences(
                resampled[method][metric], resampled[reference][metric], np.random.default_rng(1)
            )
            p_value = bootstrap.p_value(differences) if results.claims_significance else np.nan
            low, high = bootstrap.interval(differences)
            rows[method] = (means[method] - means[reference], low, high, p_value)
    columns = ["difference", "difference_low", "difference_high", "p"]
    found = pd.DataFrame(rows.values(), index=list(rows), columns=columns, dtype=float)
    with np.errstate(invalid="ignore"):
        return found.assign(p_holm=bootstrap.holm(found["p"].to_numpy()))
