"""A study's method, as the accuracy report reads it: its first seed, pooled over the folds."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from anomexpert.data.splits import KEPT
from anomexpert.errors import require, some
from anomexpert.files.storage import write_table
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.development import Development
from anomexpert_experiments.reports.protocol import scored_on
from anomexpert_experiments.reports.results import RunResult, StudyResults
from anomexpert_experiments.reports.scored import ScoredCases


def _folder_of_pooled_report(run: Path) -> Path:
    """Beside `runs`, in which every folder of a method is a run."""
    return run.parents[2] / "reports-of-folds" / run.parent.name


def report_page(study: StudyResults, method: str) -> Path | None:
    """Where the method's report is, or will be. None until one of its seeds has finished."""
    if not (seeds := study.complete_seeds(method)):
        return None
    first = seeds[0][0].folder
    return (first if len(seeds[0]) == 1 else _folder_of_pooled_report(first)) / "report.html"


def method_of_study(study: StudyResults, method: str) -> Stored:
    require(method in study.repeats, f"Give --method as one of {some(study.repeats, 20)}.")
    runs = study.complete_seeds(method)[0]
    if len(runs) == 1:
        return Stored(runs[0].folder)
    pooled = PooledFolds(runs[0].folder, study=study, runs=runs)
    write_table(pooled.out / "predictions.csv", pooled.scored.table)
    return pooled


@dataclass(frozen=True, kw_only=True)
class PooledFolds(Stored):
    """What all folds share is read from the first, which is `folder`."""

    study: StudyResults
    runs: list[RunResult]

    @property
    def out(self) -> Path:
        return _folder_of_pooled_report(self.folder)

    @cached_property
    def predictions(self) -> dict[str, ScoredCases]:
        return {"test": self.study.repeats[self.runs[0].method][0]}

    @cached_property
    def results(self) -> dict[str, Any]:
        worst: tuple[str, ...] = ("images_in_two_splits", "patients_in_two_splits")
        worst += ("images_of_two_patients", "prototypes_collapsed")
        return (
            self.runs[0].metrics
            | {name: max(run.metrics.get(name, 0) for run in self.runs) for name in worst}
            | {"test": self.predictions["test"].scores(), "thresholds": None}
            | {"out_of_fold": "test", "distinct_images": {}}
        )

    @cached_property
    def cohort(self) -> pd.DataFrame:
        cohort = Stored(self.folder).cohort
        is_scored = cohort.index.isin(self.scored.table["case"])
        return cohort.assign(split=["test" if scored else KEPT for scored in is_scored])

    @cached_property
    def development(self) -> Development:
        return Stored(self.folder).development._replace(
            partitions=f"Cases were scored on {scored_on(self.study)}. The model that scored a "
            "case had neither trained on it nor been calibrated by it.",
            selection=f"One model was trained for each fold, with seed {self.runs[0].seed}.",
        )
