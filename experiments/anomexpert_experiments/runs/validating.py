"""`validate`: a trained model on its run's validation cases. The test cases stay untouched."""

from dataclasses import replace
from pathlib import Path

from anomexpert.data.ties import count_leaks
from anomexpert.errors import require
from anomexpert_experiments.runs import recording, scoring
from anomexpert_experiments.runs.opening import DataOptions, Trained


def validate(trained: Trained, options: DataOptions, out: Path) -> None:
    """Write `metrics.json` and the predictions into `out`."""
    require(
        "folds" not in trained.results,
        f"The ensemble of {trained.run} has trained on all its cases. Its report.html has their "
        "out-of-fold results, which take the place of a validation.",
    )
    data = trained.own_data(options)
    cases = {split: data.cases_in(split) for split in ("train", "val")}
    results = scoring.score_splits(trained.model, data, cases, out)
    recording.write_cohort(data.cases, out)
    of_the_run = {name: trained.results[name] for name in ("synthetic", "best_epoch", "caveats")}
    results = replace(
        results,
        leaks=count_leaks(data.cases, data.cache, "val"),
        source=Path(str(data.source)).name,
        development=trained.development()._asdict(),
        packages=recording.package_versions(),
        **of_the_run,
    )
    scoring.as_reported(results, out).write(out)
