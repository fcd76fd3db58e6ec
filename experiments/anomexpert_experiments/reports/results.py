"""A study's saved files, read back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from anomexpert import upgrade
from anomexpert.errors import require
from anomexpert.files.storage import read_json, read_table
from anomexpert.pages.cautions import Caution
from anomexpert.pages.text_table import TextTable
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
        texts = read_table(self.folder / "history.csv", ["epoch", "seconds"])
        return pd.DataFrame({name: pd.to_numeric(texts[name], errors="coerce") for name in texts})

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
    folds: int | None
    leave_one_out: str | None
    variants: dict[str, dict[str, Any]]
    """Each row's name, and its place on the sensitivity curves."""
    runs: list[RunResult]
    recipe: str | None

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
        return self.split == "test" and not self.cases_share_images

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
            if found := list(map(self._pooled, self.complete_seeds(method))):
                require(
                    len({repeat.cases for repeat in found}) == 1,
                    f"The seeds of {method!r} were scored on different cases, and have no mean.",
                )
                repeats[method] = found
        # If sites inflate the AUC of any run, all runs on those cases are scored within them.
        within = {r.cases: r for found in repeats.values() for r in found if r.sites is not None}
        return {
            method: [repeat.with_sites_of(within.get(repeat.cases, repeat)) for repeat in found]
            for method, found in repeats.items()
        }

    def _pooled(self, runs: list[RunResult]) -> ScoredCases:
        folds = [ScoredCases.read(run.folder, run.metrics, self.split) for run in runs]
        table = pd.concat([fold.table for fold in folds], keys=[run.fold for run in runs])
        table = table.sort_values("case")
        tied_to = {patient: first for fold in folds for patient, first in fold.tied_to.items()}
        pooled = replace(folds[0], table=table.reset_index(drop=True), sites=None, tied_to=tied_to)
        if not self.leave_one_out:
            variables = runs[0].metrics.get("variables", ())
            return pooled.within_telling_sites(site_columns(runs[0].folder, pooled.task, variables))
        sites = table.index.get_level_values(0).to_numpy(str)
        return replace(pooled, sites=sites, site_noun=self.leave_one_out)

    @cached_property
    def over_seeds(self) -> dict[str, OverSeeds]:
        return {method: OverSeeds(repeats) for method, repeats in self.repeats.items()}


class Supplement(NamedTuple):
    """What the sanity rows or the tuning add to a study's report."""

    table: TextTable
    notes: list[str]
    csv: pd.DataFrame
    cautions: Sequence[Caution] = ()


def read_index(folder: Path) -> dict[str, Any]:
    require((folder / INDEX).is_file(), f"{folder} is not a study: it has no {INDEX}.")
    needed = [key.name for key in fields(StudyResults) if key.name != "recipe"]
    return upgrade.study(read_json(folder / INDEX, upgrade.STUDY_FORMAT, needed), folder)


def read_results(folder: Path) -> StudyResults:
    index = read_index(folder)
    index["runs"] = [RunResult(**run | {"folder": folder / run["folder"]}) for run in index["runs"]]
    return StudyResults(**{key.name: index[key.name] for key in fields(StudyResults)})
