"""`validate`: a trained model on its run's validation cases. The test cases stay untouched."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from anomexpert.data.ties import count_leaks
from anomexpert.errors import require
from anomexpert_experiments.records.reading import read_metrics
from anomexpert_experiments.runs import recording, scoring
from anomexpert_experiments.runs.opening import DataOptions, Trained


def validate(trained: Trained, options: DataOptions, out: Path) -> dict[str, Any]:
    """Write `metrics.json` and the predictions into `out`, and return the former."""
    require(
        "folds" not in trained.results,
        f"The ensemble of {trained.run} has trained on all its cases. Its report.html has their "
        "out-of-fold results, which take the place of a validation.",
    )
    data = trained.own_data(options)
    results = scoring.score_splits(trained.model, data, {"val": data.cases_in("val")}, out)
    recording.write_cohort(data.cases, out)
    of_the_run = {name: trained.results[name] for name in ("synthetic", "best_epoch", "caveats")}
    leaks = count_leaks(data.cases, data.cache, "val")
    scoring.as_reported(replace(results, leaks=leaks, **of_the_run), out).write(out)
    return read_metrics(out, ())
