"""A study's saved files, read back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from anomexpert import upgrade
from anomexpert.audit.shortcuts import names_sites
from anomexpert.errors import require
from anomexpert.evaluation.errors import COMPARED_FOR_A_NUMBER, NUMBER_METRICS
from anomexpert.evaluation.metrics import METRICS, direction
from anomexpert.files.storage import read_json, read_table
from anomexpert.pages.cautions import Caution
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import decimal, percent
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.records.reading import config_of, read_metrics
from anomexpert_experiments.reports.over_seeds import OverSeeds
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.reports.sites import site_columns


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
        """With folds, each epoch has their mean scores and the sum of their seconds."""
        texts = read_table(self.folder / "history.csv", ["epoch", "seconds"])
        names = texts.columns.drop("fold", errors="ignore")
        numbers = pd.DataFrame(
            {name: pd.to_numeric(texts[name], errors="coerce") for name in names}
        )
        epochs = numbers.groupby("epoch")
        return epochs.mean().assign(seconds=epochs["seconds"].sum()).reset_index()

    def of_one_model(self, name: str) -> int:
        """Its `parameters` or its `best_epoch`. With folds, this is the mean of their models'."""
        return round(fmean(model[name] for model in self.metrics.get("folds", [self.metrics])))

    @property
    def config(self) -> dict[str, Any]:
        return config_of(self.folder)

    @property
    def status(self) -> str:
        failed = self.folder.with_suffix(".error").exists()
        return "done" if self.metrics else "failed" if failed else "unfinished"


@dataclass(frozen=True)
class StudyResults:
    name: str
    reference: str
    metric: str
    folds: int | str | None
    leave_one_out: str | None
    keep_test: bool
    variants: dict[str, dict[str, Any]]
    """Each row's name, and its place on the sensitivity curves."""
    runs: list[RunResult]
    recipe: str | None
    fold_names: Sequence[str] = ()

    @property
    def has_classes(self) -> bool:
        return self.metric not in COMPARED_FOR_A_NUMBER

    @property
    def shown_metrics(self) -> tuple[str, ...]:
        """Those of the main table."""
        return METRICS if self.has_classes else NUMBER_METRICS

    def written(self, metric: str, value: float, sign: str = "") -> str:
        """In % or, for a number, as it is. Methods differ little, so an error gets a digit more."""
        if self.has_classes or metric == "coverage" or pd.isna(value):
            return percent(value, sign)
        if metric == "correlation":
            return decimal(value, sign)
        task = next(iter(self.repeats.values()))[0].task
        return task.amount(value, sign, digits=4)

    def as_printed(self, metric: str, value: float) -> float:
        """What `written` shows, so that marks and words agree with the tables. Higher is better."""
        text = self.written(metric, value).replace("–", "nan").replace("−", "-")
        return direction(metric) * float(text)

    def finished(self, method: str | None = None) -> list[RunResult]:
        return [run for run in self.runs if run.metrics and method in (None, run.method)]

    @property
    def complete(self) -> bool:
        return len(self.finished()) == len(self.runs)

    @property
    def split(self) -> str:
        """The split that is reported."""
        if self.leave_one_out:
            return self.split_of_folds
        return "test" if all("test" in run.metrics for run in self.finished()) else "val"

    @property
    def split_of_folds(self) -> str:
        """In a study with folds, the split that holds the folds' cases."""
        return next((run.metrics.get("out_of_fold", "test") for run in self.finished()), "test")

    @property
    def is_out_of_fold(self) -> bool:
        return bool(self.folds or self.leave_one_out) and self.split == self.split_of_folds

    @property
    def scores_validation(self) -> bool:
        """Whether the reported cases also chose the models and set their thresholds."""
        return self.split == "val" and not self.is_out_of_fold

    @property
    def site_column(self) -> str | None:
        """The column whose values were left out in turn, if the report is of those folds."""
        column = self.leave_one_out or self.folds
        return column if isinstance(column, str) and self.is_out_of_fold else None

    @property
    def synthetic(self) -> bool:
        return any(run.metrics["synthetic"] for run in self.finished())

    @cached_property
    def cases_share_images(self) -> bool:
        """Whether they do so in a way that the intervals cannot allow for."""
        return any(
            not ScoredCases.read(run.folder, run.metrics, self.split).tied_to
            for run in self.finished()
            if run.metrics["images_of_two_patients"]
        )

    @property
    def claims_significance(self) -> bool:
        """False if cases are dependent, or if the scored split also set the thresholds."""
        return not (self.scores_validation or self.cases_share_images)

    def complete_seeds(self, method: str) -> list[list[RunResult]]:
        """The runs of each seed whose folds have all finished."""
        by_seed: dict[int, list[RunResult]] = {}
        for run in self.runs:
            if run.method == method:
                by_seed.setdefault(run.seed, []).append(run)
        return [runs for runs in by_seed.values() if all(run.metrics for run in runs)]

    @cached_property
    def repeats(self) -> dict[str, list[ScoredCases]]:
        """For each method that has any, each complete seed's predictions over all its folds."""
        repeats = {}
        for method in self.variants:
            if found := [self.pooled(runs, self.split) for runs in self.complete_seeds(method)]:
                require(
                    len({repeat.cases for repeat in found}) == 1,
                    f"The seeds of {method!r} were scored on different cases, and have no mean.",
                )
                repeats[method] = found
        if not self.has_classes:
            return repeats
        # Runs on the same cases must be scored alike. A weak run's AUC may collapse within a
        # finding, so the best run decides, unless a column that names sites inflates any run.
        ranked = sorted(chain(*repeats.values()), key=_say_on_sites)
        deciding = {repeat.cases: repeat for repeat in ranked}
        return {
            method: [repeat.with_sites_of(deciding[repeat.cases]) for repeat in found]
            for method, found in repeats.items()
        }

    def pooled(self, runs: list[RunResult], split: str) -> ScoredCases:
        """One seed's predictions, in the order of the cases.

        That is one run's table, except where an earlier release stored a run for each fold.
        """
        parts = [ScoredCases.read(run.folder, run.metrics, split) for run in runs]
        table = pd.concat([part.table for part in parts], keys=[run.fold for run in runs])
        table = table.sort_values("case")
        tied_to = {patient: first for part in parts for patient, first in part.tied_to.items()}
        pooled = replace(parts[0], table=table.reset_index(drop=True), sites=None, tied_to=tied_to)
        if not self.has_classes:
            return pooled
        if self.site_column and split == self.split_of_folds:
            sites = table.index.get_level_values(0) if runs[0].fold else table["fold"]
            pooled = replace(pooled, sites=sites.to_numpy(str), site_noun=self.site_column)
        variables = runs[0].metrics.get("variables", ())
        return pooled.within_telling_sites(site_columns(runs[0].folder, pooled.task, variables))

    @cached_property
    def over_seeds(self) -> dict[str, OverSeeds]:
        return {method: OverSeeds(repeats) for method, repeats in self.repeats.items()}


def _say_on_sites(scored: ScoredCases) -> tuple[bool, float]:
    is_named = scored.sites is not None and names_sites(scored.site_noun)
    return is_named, replace(scored, sites=None).auc


class Supplement(NamedTuple):
    """What the sanity rows or the tuning add to a study's report."""

    table: TextTable
    notes: list[str]
    csv: pd.DataFrame
    cautions: Sequence[Caution] = ()


def read_index(folder: Path) -> dict[str, Any]:
    require((folder / INDEX).is_file(), f"{folder} is not a study: it has no {INDEX}.")
    optional = ("recipe", "keep_test", "fold_names")
    needed = [key.name for key in fields(StudyResults) if key.name not in optional]
    return upgrade.study(read_json(folder / INDEX, upgrade.STUDY_FORMAT, needed), folder)


def read_results(folder: Path) -> StudyResults:
    index = read_index(folder)
    index["runs"] = [RunResult(**run | {"folder": folder / run["folder"]}) for run in index["runs"]]
    names = [key.name for key in fields(StudyResults) if key.name in index]
    return StudyResults(**{name: index[name] for name in names})
