"""What a study's tuning tried, and what it chose."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from anomexpert.files.storage import read_json, safe_name
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.reports.results import RunResult, StudyResults, Supplement

SEARCH_FILE, SEARCH_FORMAT = "search.json", 1
SEARCH_KEYS = ("budget", "metric", "space", "trials", "winner")
# With more splits than this for a method, the table sums its winners up.
MOST_LISTED = 5
# The TPE sampler draws at random until it has this many scores, the recipe's among them.
STARTUP_TRIALS = 4
Searches = list[tuple[RunResult, dict[str, Any]]]
"""The first run of each split of each method, and that split's `search.json`."""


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
    split = run.name if seeds_split_apart else held_out
    return run.parents[2] / "tuning" / run.parent.name / split


def read_searches(results: StudyResults) -> Searches:
    first_runs: dict[Path, RunResult] = {}
    for run in results.runs:
        for fold in results.fold_names or [run.fold]:
            folder = search_folder(run.folder, fold, bool(results.folds and run.fold))
            first_runs.setdefault(folder, replace(run, fold=fold))
    return [
        (run, read_json(folder / SEARCH_FILE, SEARCH_FORMAT, SEARCH_KEYS))
        for folder, run in first_runs.items()
        if (folder / SEARCH_FILE).exists()
    ]


def tuning_supplement(results: StudyResults) -> Supplement | None:
    """None for a study without tuning."""
    if not (searches := read_searches(results)):
        return None
    budget, metric, apart = searches[0][1]["budget"], searches[0][1]["metric"], ""
    if results.folds or results.leave_one_out:
        apart = " Each fold has its own trials and winner, which never see its scored cases."
    notes = [
        f"Tuning: every method has {budget} trials: {trial_sources(budget)}. "
        f"The best validation {metric} wins.{apart} tuning.csv lists every trial."
    ]
    rows = []
    for method in results.variants:
        ended = [s for run, s in searches if run.method == method and s["winner"] is not None]
        rows += [[method, *row] for row in _settings_rows(ended)]
        if failed := sum(not trial["done"] for search in ended for trial in search["trials"]):
            notes.append(f"Trials of {method} that failed, and count in its budget: {failed}.")
    title = f"Tuned settings: the best of {budget} trials on validation"
    table = TextTable(title, ["Method", "Setting", "Searched", "Untuned", "Chosen"], rows)
    return Supplement(table, notes, _trials(results, searches))


def _trials(results: StudyResults, searches: Searches) -> pd.DataFrame:
    """`tuning.csv`."""
    return pd.DataFrame(
        {
            "method": run.method,
            "seed": run.seed if results.folds and not results.fold_names else "",
            "fold": run.fold,
            "trial": number,
            f"val_{search['metric']}": trial["score"],
            "done": trial["done"],
            "chosen": number == search["winner"],
            **{name: as_typed(value) for name, value in trial["settings"].items()},
        }
        for run, search in searches
        for number, trial in enumerate(search["trials"])
    )


def _settings_rows(ended: list[dict[str, Any]]) -> Iterator[list[str]]:
    """From those searches of one method that have a winner."""
    winners = [search["trials"][search["winner"]]["settings"] for search in ended]
    for name, space in ended[0]["space"].items() if ended else ():
        tried = map(as_typed, space.get("choices") or space["range"])
        searched = (", " if "choices" in space else " to ").join(tried)
        chosen = _chosen([settings[name] for settings in winners])
        yield [name.replace("init_args.", ""), searched, as_typed(space["recipe"]), chosen]


def _chosen(values: list[Any]) -> str:
    """Fold by fold, if they are few."""
    texts = list(map(as_typed, values))
    if len(set(texts)) == 1:
        return texts[0]
    if len(values) <= MOST_LISTED:
        return ", ".join(texts)
    if len(set(texts)) > MOST_LISTED and all(isinstance(value, int | float) for value in values):
        return f"{min(values):g} to {max(values):g} by fold"
    return ", ".join(f"{text} (×{texts.count(text)})" for text in dict.fromkeys(texts))


def as_typed(value: Any) -> str:
    """A setting's value, as one would type it."""
    return value if isinstance(value, str) else json.dumps(value, default=str)
