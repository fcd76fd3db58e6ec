"""A study, as its YAML states it or as its folder stores it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import jsonargparse

from anomexpert.errors import InputError, require, some
from anomexpert.evaluation.errors import COMPARED_FOR_A_NUMBER
from anomexpert.evaluation.metrics import METRICS
from anomexpert.presets.layers import (
    DEFAULT_PRESET,
    Settings,
    default_layer,
    find_config,
    last_values,
    listed,
    named_method,
    short_name,
)
from anomexpert.presets.names import packaged_methods
from anomexpert.recipe.parsing import as_input_errors
from anomexpert.upgrade.folds import has_a_run_for_each_fold
from anomexpert_experiments.reports.results import read_index
from anomexpert_experiments.studies.shipped import STUDY_PRESETS, study_keys

MAX_VARIANTS = 1_000
MAX_RUNS = 10_000
FOLD_KEYS = ("folds", "leave_one_out", "keep_test")
STORED_AS_GIVEN = ("metric", *FOLD_KEYS, "tune")


@dataclass(frozen=True)
class StudyFile:
    """Variants of a base config, each trained with every seed. The keys are in docs/studies.md."""

    base: str | list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    variants: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2, 3, 4])
    folds: int | str | None = None
    leave_one_out: str | None = None
    reference: str | None = None
    metric: str = "f1"
    keep_test: bool = False
    tune: int = 0

    def __post_init__(self) -> None:
        require(0 < len(self.seeds) == len(set(self.seeds)), "Give one or more different seeds.")
        require(not (self.folds and self.leave_one_out), "Give folds or leave_one_out, not both.")
        require(
            self.folds or self.leave_one_out or not self.keep_test,
            "Keeping the test split needs --folds.",
        )
        require(self.tune == 0 or self.tune > 1, "Tuning needs at least 2 trials.")
        require(not (self.grid and self.sweep), "Give a grid or a sweep, not both.")
        compared = (*METRICS, "kappa", *COMPARED_FOR_A_NUMBER)
        require(self.metric in compared, f"The metric must be one of {some(compared, 10)}.")
        names = [*self.variants, *self.grid, *self.sweep]
        bare = [name for name in names if not isinstance(name, str)]
        require(not bare, f"Put quotes around the name {some(bare)}, to keep it text.")
        empty = [name for name, values in (self.grid | self.sweep).items() if not values]
        require(not empty, f"There are no values for {some(empty)}.")
        variants = (len(self.variants) or 1) * math.prod(map(len, self.grid.values()))
        variants += sum(map(len, self.sweep.values()))
        require(
            variants <= MAX_VARIANTS,
            f"The study has over {MAX_VARIANTS:,} variants, which is the limit. Try fewer values.",
        )
        runs = variants * len(self.seeds) * (self.folds if isinstance(self.folds, int) else 1)
        require(
            runs <= MAX_RUNS,
            f"The study has {runs:,} runs (variants × seeds × folds), and the limit is "
            f"{MAX_RUNS:,}. Split it into several.",
        )


@dataclass(frozen=True)
class Study(StudyFile):
    """A study's definition, together with what its folder already holds."""

    name: str = ""
    stored: dict[str, Any] = field(default_factory=dict)
    """The folder's `study.json`, if it has one."""
    is_as_stored: bool = False
    """Whether the variants are the stored ones, as opposed to those of a file or a preset."""
    selected: Sequence[str] = ()
    """The rows that this call runs, if not all."""
    added: Sequence[str] = ()
    """Those of them that only `--methods` names, and not the study's own definition."""

    @property
    def recipe(self) -> str:
        """The names of the base configs."""
        named = " + ".join(Path(base).stem for base in listed(self.base))
        return str(named or self.stored.get("recipe", DEFAULT_PRESET) or "that of its runs")

    @property
    def fold_settings(self) -> Settings:
        """What makes each run a cross-validation, as `fit --folds` would."""
        folds = self.folds or self.leave_one_out
        if not folds or has_a_run_for_each_fold(self.stored):
            return {}
        return {"folds": folds} | ({"evaluate_test": False} if self.keep_test else {})

    @property
    def default_layers(self) -> list[Settings]:
        """The default recipe of the day on which the study began."""
        return list(self.stored.get("base") or [default_layer()])

    def settings_for(self, variant: str) -> Settings:
        """What the study sets for every row. A stored row's recipe already holds that."""
        if not self.is_as_stored or variant in self.stored["variants"]:
            return self.settings
        # A row that joins is trained like the stored ones, and must be scored on their cases.
        reference = last_values(self.stored["recipes"].get(self.stored["reference"], []))
        data = {name: value for name, value in reference.items() if name.startswith("data.")}
        return last_values([self.stored.get("shared", {}).get("settings", {}), data])

    def layers_under(self, variant: str) -> list[Settings]:
        if not self.is_as_stored:
            return self.default_layers
        if variant not in self.stored["variants"]:
            return [*self.default_layers, *self.stored.get("shared", {}).get("base", ())]
        require(
            variant in self.stored["recipes"],
            "It had not begun, and its settings are not stored. Give the study's file as --config.",
        )
        return list(self.stored["recipes"][variant])


def continued(study: Study, out: Path, is_named: bool, methods: Sequence[str]) -> Study:
    """The study in `out`, unless the command names a study or a base.

    Those of `methods` that are rows of `study` alone join the stored rows.
    """
    index = read_index(out)
    if is_named:
        return replace(study, stored=index)
    new = [name for name in methods if name in study.variants and name not in index["variants"]]
    return Study(
        variants=dict.fromkeys(index["variants"]) | {name: study.variants[name] for name in new},
        reference=index["reference"],
        seeds=list(dict.fromkeys(run["seed"] for run in index["runs"])),
        stored=index,
        is_as_stored=True,
        added=new,
        **{name: index[name] for name in ("name", *STORED_AS_GIVEN)},
    )


def with_selection(study: Study, methods: Sequence[str]) -> Study:
    """Select these rows. A class path gets a row under the name of its class, if that is free."""
    variants, selected = dict(study.variants), []
    for name in methods:
        parts = name.split(".")
        if name not in variants and len(parts) > 1 and all(map(str.isidentifier, parts)):
            path, name = name, short_name(name)
            if name in variants and _method_of(study, name, variants[name]) != path:
                name = path
            variants.setdefault(name, {"model": path})
        selected.append(name)
    added = [*study.added, *(name for name in variants if name not in study.variants)]
    return replace(study, variants=variants, selected=selected, added=added)


def _method_of(study: Study, row: str, changes: Settings | None) -> str:
    stored = study.layers_under(row) if study.is_as_stored else []
    method = named_method([*stored, study.settings, changes or {}])
    return packaged_methods().get(method, method)


def typed_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """These keys of a study, each checked against its type."""
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_argument("--study", type=StudyFile)
    with as_input_errors():
        study = parser.parse_object({"study": dict(keys)}).study
    return {name: study[name] for name in keys}


def read_study(name: str) -> Study:
    """The study in a file or a preset, with the paths of its base configs resolved."""
    file = find_config(name, STUDY_PRESETS)
    content = study_keys(file)
    keys = [key.name for key in fields(StudyFile)]
    unknown = [key for key in content if key not in keys]
    require(
        not unknown,
        f"{file} has the unknown key {some(unknown)}. A study has {some([*keys, 'extends'], 20)}.",
    )
    blank = [key for key in ("base", "seeds") if key in content and content[key] in (None, "")]
    require(not blank, f"{file} has no value for {some(blank)}. Give one, or remove the line.")
    # A section whose entries are all commented out is null.
    content = {key: value for key, value in content.items() if value is not None}
    try:
        study = Study(**typed_keys(content), name=file.stem)
        bases = [str(find_config(base, relative_to=file.parent)) for base in listed(study.base)]
        return replace(study, base=bases)
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
