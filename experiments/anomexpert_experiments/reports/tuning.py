"""What a study's tuning tried, and what it chose."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from anomexpert.files.storage import read_json, safe_name
from anomexpert.pages.text_table import Cell, TextTable
from anomexpert_experiments.reports.results import RunResult, StudyResults

SEARCH_FILE, SEARCH_FORMAT = "search.json", 1
SEARCH_KEYS = ("budget", "metric", "space", "trials", "winner")
# With more splits than this for a method, the table sums its winners up.
MOST_LISTED = 5
# The TPE sampler draws at random until it has this many scores, the recipe's among them.
STARTUP_TRIALS = 4


def trial_sources(budget: int) -> str:
    counts = {
        "with its untuned recipe": 1,
        "drawn at random": min(budget, STARTUP_TRIALS) - 1,
        "proposed by Optuna's TPE sampler": budget - STARTUP_TRIALS,
    }
    return ", ".join(f"{count} {source}" for source, count in counts.items() if count > 0)


def search_folder(run: Path, fold: str, seeds_split_apart: bool) -> Path:
    """Where the trials for a run's split are. Seeds with the same split share them."""
    held_out = f"fold-{safe_name(fold)}" if fold else "split"
    return (
        run.parents[2] / "tuning" / run.parent.name / (run.name if seeds_split_apart else held_out)
    )


@dataclass(frozen=True)
class Tuning:
    results: StudyResults
    searches: list[tuple[RunResult, dict[str, Any]]]
    """The first run of each split of each method, and that split's `search.json`."""

    def trials(self) -> pd.DataFrame:
        """`tuning.csv`."""
        return pd.DataFrame(
            {
                "method": run.method,
                "seed": run.seed if self.results.folds else "",
                "fold": run.fold,
                "trial": number,
                f"val_{search['metric']}": trial["score"],
                "done": trial["done"],
                "chosen": number == search["winner"],
                **{name: _text(value) for name, value in trial["settings"].items()},
            }
            for run, search in self.searches
            for number, trial in enumerate(search["trials"])
        )

    def table(self) -> TextTable:
        rows = []
        for method in self.results.variants:
            searches = [search for run, search in self.searches if run.method == method]
            won = [
                s["trials"][s["winner"]]["settings"] for s in searches if s["winner"] is not None
            ]
            for name, space in searches[0]["space"].items() if won else ():
                tried = map(_text, space.get("choices") or space["range"])
                rows.append(
                    [
                        method,
                        name.replace("init_args.", ""),
                        (", " if "choices" in space else " to ").join(tried),
                        _text(space["recipe"]),
                        _chosen([settings[name] for settings in won]),
                    ]
                )
        title = f"Tuned settings: the best of {self._budget} trials on validation"
        header = ["Method", "Setting", "Searched", "Untuned", "Chosen"]
        return TextTable(title, header, [list(map(Cell, row)) for row in rows])

    def notes(self) -> list[str]:
        results, apart = self.results, ""
        if results.folds or results.leave_one_out:
            apart = " Each fold has its own trials and winner, which never see its scored cases."
        found = [
            f"Tuning: every method has {self._budget} trials: {trial_sources(self._budget)}. "
            f"The best validation {self.searches[0][1]['metric']} wins.{apart} "
            "tuning.csv lists every trial."
        ]
        for method in results.variants:
            ended = [s for r, s in self.searches if r.method == method and s["winner"] is not None]
            if failed := sum(not trial["done"] for search in ended for trial in search["trials"]):
                found.append(f"Trials of {method} that failed, and count in its budget: {failed}.")
        return found

    @property
    def _budget(self) -> int:
        return int(self.searches[0][1]["budget"])


def read_tuning(results: StudyResults) -> Tuning | None:
    """None for a study without tuning."""
    first_runs: dict[Path, RunResult] = {}
    for run in results.runs:
        first_runs.setdefault(search_folder(run.folder, run.fold, bool(results.folds)), run)
    searches = [
        (run, read_json(folder / SEARCH_FILE, SEARCH_FORMAT, SEARCH_KEYS))
        for folder, run in first_runs.items()
        if (folder / SEARCH_FILE).exists()
    ]
    return Tuning(results, searches) if searches else None


def _chosen(values: list[Any]) -> str:
    """Fold by fold, if they are few."""
    texts = list(map(_text, values))
    if len(set(texts)) == 1:
        return texts[0]
    if len(values) <= MOST_LISTED:
        return ", ".join(texts)
    if len(set(texts)) > MOST_LISTED and all(isinstance(value, int | float) for value in values):
        return f"{min(values):g} to {max(values):g} by fold"
    return ", ".join(f"{text} (×{texts.count(text)})" for text in dict.fromkeys(texts))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
