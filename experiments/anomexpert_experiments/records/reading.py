"""Reading the results, the settings and the environment that a run stored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anomexpert import upgrade
from anomexpert.errors import require
from anomexpert.files.storage import read_json, require_entries
from anomexpert.tasks import TargetFormat, Task, task_for
from anomexpert.upgrade import RUN_FORMAT

_RESULTS = ("method", "parameters", "classes", "support", "caveats")


def read_metrics(folder: Path, needed: Sequence[str] = _RESULTS) -> dict[str, Any]:
    results = read_json(folder / "metrics.json", RUN_FORMAT, needed)
    if needed is _RESULTS and "folds" not in results:
        require_entries(results, ("val", "best_epoch"), folder / "metrics.json")
    return upgrade.metrics(results)


def results_of(run: Path) -> dict[str, Any]:
    require(
        (run / "metrics.json").is_file() and (run / "config.yaml").is_file(),
        f"{run} is not the folder of a finished run, which has metrics.json and config.yaml.",
    )
    return read_metrics(run)


def config_of(run: Path) -> dict[str, Any]:
    config = upgrade.read_config(run / "config.yaml")
    # `wandb` is the last section, which a file that was cut short lacks.
    require_entries(config, ("model", "data", "trainer", "wandb"), run / "config.yaml")
    return config


def environment_of(run: Path) -> dict[str, Any]:
    """Empty if the run has not started."""
    file = run / "environment.json"
    return read_json(file, RUN_FORMAT, ("id", "packages")) if file.exists() else {}


def encoder_name(settings: dict[str, Any]) -> str:
    """From the encoder's section of a config, without any folders."""
    if width := settings["feature_width"]:
        return f"feature bags of width {width}"
    if network := settings["network"]:
        return str(network["class_path"]).rpartition(".")[2]
    return Path(settings["name"]).name


def task_of(results: dict[str, Any]) -> Task:
    return task_for(TargetFormat(**results["target"]), results["classes"])
