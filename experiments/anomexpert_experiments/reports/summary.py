"""A study's numbers, as fractions: `runs.csv` and `table.csv`."""

from typing import Any

import numpy as np
import pandas as pd

from anomexpert.evaluation import bootstrap
from anomexpert.evaluation.accuracy import UNDEFINED
from anomexpert.evaluation.metrics import GRADE_METRICS, METRICS
from anomexpert_experiments.records.notes import data_notes
from anomexpert_experiments.reports.protocol import protocols, scored_on
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.scored import rescored

PLANE_METRICS = ("plane_accuracy", "plane_nmi", "prototypes_used")
SIGNIFICANCE = 0.05


def runs_table(results: StudyResults) -> pd.DataFrame:
    rows = []
    for run in results.runs:
        row: dict[str, Any] = {"method": run.method, "seed": run.seed, "fold": run.fold}
        if run.metrics:
            row["parameters"] = run.of_one_model("parameters")
            row["seconds"] = run.history["seconds"].sum()
            scores = rescored(run.folder, run.metrics)
            row |= scores.get("test", {})
            row |= {f"val_{name}": value for name, value in scores.get("val", {}).items()}
            row |= {
                "best_epoch": run.of_one_model("best_epoch"),
                "synthetic": run.metrics["synthetic"],
            }
        rows.append(row | {"status": run.status})
    table = pd.DataFrame(rows)
    # A failed run's empty cells would turn these into floats.
    counts = table.filter(regex="^parameters$|^best_epoch$|prototypes_used$")
    return table.astype(dict.fromkeys(counts, "Int64"))


def summary_table(results: StudyResults) -> pd.DataFrame:
    """One row per method. Its spread is the sample standard deviation over seeds."""
    protocol_of = protocols(results)
    rows = {}
    for method in results.variants:
        finished, repeats = results.finished(method), results.repeats.get(method, [])
        row: dict[str, Any] = {
            "method": method,
            "parameters": finished[0].of_one_model("parameters") if finished else None,
            "runs": len(finished),
            "planned_runs": sum(run.method == method for run in results.runs),
            "seeds": len(repeats),
        }
        seeds = results.over_seeds.get(method)
        found, scores = (seeds.overall(), seeds.scores) if seeds else ({}, pd.DataFrame())
        has_grades = results.metric == "kappa" or "kappa" in found
        names = [*METRICS, *GRADE_METRICS] if has_grades else results.shown_metrics
        for metric in names:
            row |= _mean_and_std(scores.reindex(columns=names).astype(float), metric)
            _, row[f"{metric}_low"], row[f"{metric}_high"] = found.get(metric, UNDEFINED)
        planes = pd.DataFrame([run.metrics[results.split] for run in finished])
        for metric in filter(planes.columns.__contains__, PLANE_METRICS):
            row |= _mean_and_std(planes, metric)
        notes = [caution.text for run in finished for caution in data_notes(run.metrics)]
        row["notes"] = " ".join(dict.fromkeys(notes))
        rows[method] = row | {"protocol": protocol_of.get(method, "")}
    table = pd.DataFrame(rows.values(), index=list(rows))
    return (
        table.join(_differences(results, table))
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


def _differences(results: StudyResults, table: pd.DataFrame) -> pd.DataFrame:
    """With one seed on either side, a difference has no interval and no p-value."""
    metric, reference = results.metric, results.over_seeds.get(results.reference)
    means, rows = table[f"{metric}_mean"], {}
    for method, seeds in results.over_seeds.items():
        if reference and seeds is not reference and seeds.is_paired_with(reference):
            differences = bootstrap.paired_differences(
                seeds.resampled[metric],
                reference.resampled[metric],
                seeds.patients_of_a_class,
                np.random.default_rng(1),
            )
            p_value = bootstrap.p_value(differences) if results.claims_significance else np.nan
            limit = 1 if results.has_classes else np.inf
            low, high = np.clip(bootstrap.interval(differences), -limit, limit)
            rows[method] = (means[method] - means[results.reference], low, high, p_value)
    columns = ["difference", "difference_low", "difference_high", "p"]
    found = pd.DataFrame(rows.values(), index=list(rows), columns=columns, dtype=float)
    with np.errstate(invalid="ignore"):
        return found.assign(p_holm=bootstrap.holm(found["p"].to_numpy()))
