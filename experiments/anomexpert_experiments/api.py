"""`fit` and `benchmark`, for a notebook or a script. The commands of those names call them too."""

import logging
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from anomexpert import CaseClassifier, Recipe, load
from anomexpert.errors import InputError, require
from anomexpert.files.folders import first_unused, new_folder
from anomexpert.files.storage import read_table
from anomexpert.inference.prediction_files import (
    CALIBRATED_PREFIX,
    HIGH,
    LOW,
    NOVELTY,
    PROBABILITY_PREFIX,
    SCORE,
)
from anomexpert.presets.layers import Settings, last_values, listed
from anomexpert.presets.names import packaged_methods
from anomexpert.recipe.parsing import class_path_of
from anomexpert.recipe.stack import Config, read_layers
from anomexpert.tasks.target import REGRESSION
from anomexpert_experiments.messages import set_up_messages
from anomexpert_experiments.records.names import PREDICTION_FILES
from anomexpert_experiments.reports.accuracy.readings import check_readers
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.writing import write_report
from anomexpert_experiments.runs import training
from anomexpert_experiments.runs.opening import DataOptions, open_trained
from anomexpert_experiments.runs.resuming import stored_base
from anomexpert_experiments.runs.retesting import explain_trained
from anomexpert_experiments.runs.saved_frame import saved_beside
from anomexpert_experiments.studies.benchmark import (
    StudyOutcome,
    StudyRequest,
    plan_study,
    run_study,
    study_of,
)

Source = str | Path | pd.DataFrame
Method = str | type[CaseClassifier]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinishedRun:
    """What `fit` returns.

    Attributes:
        folder: It holds all of the run's files.
        metrics: The content of `metrics.json`, as in `run.metrics["test"]["auc"]`.
        text: The report's conclusion in a few lines, as the command prints it.
        recipe: All settings.
    """

    folder: Path
    metrics: dict[str, Any] = field(repr=False)
    text: str = field(repr=False)
    recipe: Recipe = field(repr=False)

    @property
    def split(self) -> str:
        """Whose cases `predictions` holds: "test", or "val" if the run scored no test cases."""
        return "test" if "test" in self.metrics else "val"

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row for each case. Ids and classes stay text, so that `007` does not become 7."""
        table = read_table(self.folder / PREDICTION_FILES[self.split])
        numbers = [SCORE, NOVELTY]
        if self.metrics["target"]["kind"] == REGRESSION:
            numbers += ["label", "predicted", LOW, HIGH]
        for name in table.columns:
            if name in numbers or name.startswith((PROBABILITY_PREFIX, CALIBRATED_PREFIX)):
                table[name] = pd.to_numeric(table[name])
        return table

    @cached_property
    def model(self) -> CaseClassifier:
        """The calibrated model, on the CPU. With folds, it is the ensemble of their models."""
        return load(self.folder, self.recipe.named_modules())


def fit(
    source: Source | None = None,
    out: str | Path | None = None,
    *,
    config: Config | list[Config] | Recipe | None = None,
    model: Method | None = None,
    folds: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    readers: Sequence[str] = (),
    explain: bool = False,
) -> FinishedRun | None:
    """Train a method, test it, and write its report, as `anomexpert fit` does.

    Args:
        source: A DataFrame, a sheet or a folder. By default the config's, or else the phantom.
        out: The run's folder. By default a new one in `runs/`.
        config: A preset or a YAML file, a list of them, or a whole `Recipe`.
        model: A method's name, its class path, or its class.
        folds: Cross-validate by patient in this many folds, or in those that a column gives.
        settings: Any other settings, as in `{"trainer.max_epochs": 2}`.
        resume: Continue the run in `out`, if there is one.
        readers: Columns with a human's scores or diagnoses, to compare the model with.
        explain: Also write the explanation, as `anomexpert explain` does.

    Returns:
        The run. A `fast_dev_run` gives None, and so does every process but the first under DDP.
    """
    set_up_messages()
    require(out or not resume, "To resume a run, give its folder as `out`.")
    folder = Path(out).expanduser() if out else first_unused(Path("runs/run"))
    _require_class(model)
    named = {"model": model, "folds": folds}
    flags = _plain([settings or {}, {n: value for n, value in named.items() if value is not None}])
    if isinstance(config, Recipe):
        require(source is None and not any(flags), "A Recipe holds all settings. Give no others.")
        return _carry_out(config, folder, resume, readers, explain)
    configs = _plain(listed(config))
    with _as_settings(source, folder, [*read_layers(configs), *flags]) as of_source:
        flags.append(of_source)
        base = stored_base(folder, configs, flags) if resume else None
        recipe = Recipe(*configs, *filter(None, flags), base=base)
        return _carry_out(recipe, folder, resume, readers, explain)


def _carry_out(
    recipe: Recipe, folder: Path, resume: bool, readers: Sequence[str], explain: bool
) -> FinishedRun | None:
    readers = _as_list(readers)
    check_readers(readers, recipe)
    if (metrics := training.fit(recipe, folder, resume)) is None:
        return None
    if explain and not (folder / "explain/explain.html").exists():
        _explain(recipe, folder)
    text = write_report(Stored(folder, readers=readers)).as_text(folder)
    cache = recipe.source.cache
    size = f"{cache.size_in_bytes() / 1e6:,.0f} MB"
    logger.info(f"The cache in {cache.folder} has {size}, and is safe to delete.")
    return FinishedRun(folder, metrics, text, recipe)


def _explain(recipe: Recipe, folder: Path) -> None:
    device = "cpu" if recipe.given["trainer"]["accelerator"] == "cpu" else "auto"
    trained = open_trained(folder, recipe.named_modules(), device)
    with new_folder(folder / "explain") as files:
        # A resumed run's source may have moved, and the recipe says where it is now.
        explain_trained(trained, DataOptions([recipe.settings], []), files)


def benchmark(
    source: Source | None = None,
    out: str | Path | None = None,
    *,
    config: str | Path | None = None,
    methods: Sequence[Method] = (),
    settings: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
    jobs: int | None = None,
    slurm: Sequence[str] | None = None,
    **keys: Any,
) -> StudyOutcome:
    """Carry out a study, or what is left of it, as `anomexpert benchmark` does.

    Args:
        source: A DataFrame, a sheet or a folder. By default the study's, or else the phantom.
        out: The study's folder. By default `runs/` and then the study's name.
        config: A study's file, or a shipped study. By default the one in `out`, or else `strong`.
        methods: The rows to run, if not all. A class, or its class path, becomes a new row.
        settings: Settings of `fit`, for every run. Of several dicts, a later one wins.
        jobs: Runs at a time. By default as many as fit.
        slurm: The options of Slurm jobs, such as `["partition=gpu"]`, to run on a cluster.
        keys: Values in place of the study's own: `seeds`, `folds`, `keep_test`, `leave_one_out`,
            `tune`, `base`, or any other key of a study's file.
    """
    set_up_messages()
    layers = _plain([settings] if isinstance(settings, Mapping) else settings)
    folder = Path(out).expanduser() if out else None
    rows = [_row_name(method) for method in _as_list(methods)]
    request = StudyRequest(str(config) if config else None, folder, rows, layers, _plain(keys))
    study, folder = study_of(request)
    given = [*read_layers(listed(study.base)), study.settings, *layers]
    with _as_settings(source, folder, given) as of_source:
        request = replace(request, settings=[*layers, of_source])
        return run_study(plan_study(request), jobs, slurm)


@contextmanager
def _as_settings(source: Source | None, out: Path, given: Sequence[Settings]) -> Iterator[Settings]:
    if isinstance(source, pd.DataFrame):
        with saved_beside(out, source, last_values(given)) as settings:
            yield settings
    else:
        yield {} if source is None else {"data.source": _plain(source)}


def _as_list(values: Any) -> list[Any]:
    """One name alone would otherwise be taken for its letters."""
    return [values] if isinstance(values, str | type | CaseClassifier) else list(values)


def _require_class(method: Any) -> None:
    require(
        isinstance(method, str | type | dict | None),
        f"Each run builds its own model. Give the class {type(method).__name__}, not an instance, "
        'and its arguments as settings, as in {"model.lr": 0.01}.',
    )


def _row_name(method: Method) -> str:
    """The class of a packaged method stands for the row of its name."""
    _require_class(method)
    names = {path: name for name, path in packaged_methods().items()}
    return method if isinstance(method, str) else names.get(path := _plain(method), path)


def _plain(value: Any) -> Any:
    """With only the kinds of value that a config file can hold."""
    if isinstance(value, Mapping):
        return {name: _plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return list(map(_plain, value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type):
        return _importable_path(value)
    return str(value) if isinstance(value, Path) else value


def _importable_path(given: type) -> str:
    """A run stores only this path, so the path must lead back to the very same class."""
    with suppress(ImportError, AttributeError, ValueError):
        if "." not in given.__qualname__ and pkgutil.resolve_name(class_path_of(given)) is given:
            return class_path_of(given)
    raise InputError(
        f"A run could not find the class {given.__qualname__} again by its name. Define it at the "
        "top level of a module, a script or a notebook, and pass its latest definition."
    )
