"""`fit`: the one function that carries out a run, for the command, for a study and for Python."""

from pathlib import Path
from typing import Any

from anomexpert import Recipe
from anomexpert.errors import require
from anomexpert_experiments.runs.cross_validation import cross_validate
from anomexpert_experiments.runs.run import Run, fit_one_split


def fit(recipe: Recipe, folder: Path, resume: bool = False) -> dict[str, Any] | None:
    """Carry out a run in `folder`, or what is left of it, and return its `metrics.json`.

    A recipe with `folds` is cross-validated. Under DDP, every rank but the first returns None.
    So does Lightning's `fast_dev_run`, which leaves the folder alone.
    """
    require(
        not recipe.given["data"]["split"]["folds"] or (folder / "splits.csv").exists(),
        "data.split.folds is only for continuing a run of an earlier release. Use --folds.",
    )
    if recipe.given["trainer"]["fast_dev_run"]:
        Run(recipe, folder).try_out()
        return None
    if recipe.options.folds:
        return cross_validate(recipe, folder, resume)
    return fit_one_split(recipe, folder, resume)
