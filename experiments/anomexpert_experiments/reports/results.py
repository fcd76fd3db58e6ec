"""A study's saved files, read back."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from anomexpert.errors import require
from anomexpert.evaluation import bootstrap
from anomexpert.files.storage import read_json, read_table
from anomexpert.inference.tables import PROBABILITY_PREFIX
from anomexpert.tasks import MultiLabel, Ordinal, Task
from anomexpert_experiments.runs.records import config_of, read_metrics
from anomexpert_experiments.runs.scoring import PREDICTION_FILES, cases_scored, task_of

STUDY_FORMAT = 1


@dataclass(frozen=True)
class RunResult:
    method: str
    seed: int
    fold: str
    folder: Path

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """Empty unless the run has finished."""
        return read_metrics(self.folder) if (self.folder / "metrics.json").exists() else {}

    @cached_property
    def history(self) -> pd.DataFrame:
        texts = read_table(self.folder / "history.csv", ["epoch", "seconds"])
        return pd.DataFrame({name: pd.to_numeric(texts[name], errors="coerce") for name in texts})

    @property
    def config(self) -> dict[str, Any]:
        return config_of(self.folder)

    @property
    def task(self) -> Task:
        return task_of(self.metrics)

    def predictions(self, split: str) -> pd.DataFrame:
        return read_predictions(self.folder, self.metrics, split)

    @property
    def status(self) -> str:
        failed = self.folder.with_suffix(".error").exists()
        return "done" if self.metrics else "failed" if failed else "unfinished"


@dataclass(frozen=True)
class Repeat:
    """One seed of one method: its predictions over all folds, sorted by case."""

    table: pd.DataFrame
    task: Task

    @property
    def classes(self) -> list[str]:
        return list(self.task.class_names)

    @cached_property
    def probabilities(self) -> NDArray[Any]:
        return self.table[[PROBABILITY_PREFIX + name for name in self.classes]].to_numpy(float)

    @cached_property
    def labels(self) -> NDArray[Any]:
        return self.task.targets(self.table["label"].tolist()).numpy()

    @cached_property
    def predicted(self) -> NDArray[Any]:
        return self.task.targets(self.table["predicted"].tolist()).numpy()

    def has(self, name: str, column: str = "label") -> NDArray[Any]:
        """Whether each case is of this class, or, for the column `predicted`, is called so."""
        return np.array([name in self.task.classes_in(label) for label in self.table[column]])

    def scores(self) -> dict[str, float]:
        return self.task.metrics(
            *map(torch.tensor, (self.probabilities, self.labels, self.predicted))
        )

    def resampled_scores(self, weights: NDArray[Any]) -> dict[str, NDArray[Any]]:
        probabilities, labels = self.probabilities, self.labels
        if isinstance(self.task, MultiLabel):
            return bootstrap.weighted_diagnosis_metrics(
                probabilities, labels, self.predicted, weights
            )
        scores = bootstrap.weighted_metrics(probabilities, labels, weights)
        if isinstance(self.task, Ordinal):
            scores |= bootstrap.weighted_grade_metrics(probabilities, labels, weights)
        return scores

    @property
    def cases(self) -> tuple[tuple[str, ...], ...]:
        """Two results can be paired if this is equal."""
        return tuple(tuple(self.table[column]) for column in ("case", "patient", "label"))


@dataclass(frozen=True)
class StudyResults:
    name: str
    reference: str
    metric: str
    folds: int | None
    leave_one_out: str | None
    variants: dict[str, dict[str, Any]]
    """Each row's name, and its place on the sensitivity curves."""
    runs: list[RunResult]
    recipe: str | None = None
    """Older studies do not record it."""

    def finished(self, method: str | None = None) -> list[RunResult]:
        return [run for run in self.runs if run.metrics and method in (None, run.method)]

    @property
    def complete(self) -> bool:
        return len(self.finished()) == len(self.runs)

    @property
    def split(self) -> str:
        """The split that is reported."""
        return "test" if all("test" in run.metrics for run in self.finished()) else "val"

    @property
    def synthetic(self) -> bool:
        return any(run.metrics["synthetic"] for run in self.finished())

    @property
    def cases_share_images(self) -> bool:
        return any(run.metrics["images_of_two_patients"] for run in self.finished())

    @cached_property
    def repeats(self) -> dict[str, list[Repeat]]:
        """For each method that has any, the seeds whose folds have all finished."""
        by_seed: dict[tuple[str, int], list[RunResult]] = {}
        for run in self.runs:
            by_seed.setdefault((run.method, run.seed), []).append(run)
        repeats: dict[str, list[Repeat]] = {}
        for (method, _), runs in by_seed.items():
            if all(run.metrics for run in runs):
                table = pd.concat([run.predictions(self.split) for run in runs])
                table = table.sort_values("case", ignore_index=True)
                repeats.setdefault(method, []).append(Repeat(table, runs[0].task))
        for method, found in repeats.items():
            require(
                len({repeat.cases for repeat in found}) == 1,
                f"The seeds of {method!r} were scored on different cases, and are not averaged.",
            )
        return repeats


def read_predictions(folder: Path, metrics: dict[str, Any], split: str) -> pd.DataFrame:
    file, task = folder / PREDICTION_FILES[split], task_of(metrics)
    probabilities = [PROBABILITY_PREFIX + name for name in task.class_names]
    table = read_table(file, ["case", "patient", "label", "predicted", *probabilities])
    numbers = table[probabilities].apply(pd.to_numeric, errors="coerce").dropna()
    scored = cases_scored(metrics, split)
    require(
        len(numbers) == len(table) == scored
        and all(label and task.knows(label) for label in set(table["label"])),
        f"{file} is damaged: it does not hold the {scored} cases that the run scored.",
    )
    return table


def read_results(folder: Path) -> StudyResults:
    require((folder / "study.json").is_file(), f"{folder} is not a study: it has no study.json.")
    needed = [key.name for key in fields(StudyResults) if key.name != "recipe"]
    index = read_json(folder / "study.json", STUDY_FORMAT, needed)
    del index["format_version"]
    runs = [RunResult(**run | {"folder": folder / run["folder"]}) for run in index.pop("runs")]
    return StudyResults(runs=runs, **index)
