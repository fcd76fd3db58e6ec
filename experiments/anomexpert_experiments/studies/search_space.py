"""The settings that tuning varies for a method, and Optuna's proposals for them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anomexpert.errors import require, some
from anomexpert.presets.layers import assign, assignments, flattened
from anomexpert_experiments.reports.tuning import STARTUP_TRIALS
from anomexpert_experiments.studies.variants import Variant

Settings = dict[str, Any]
"""Values by their dotted names among the model's arguments."""

_OPTIMIZER_SETTINGS = ("lr", "weight_decay")


@dataclass(frozen=True)
class SearchSpace:
    recipe: Settings
    """What the variant has without tuning."""
    ranges: dict[str, list[Any] | tuple[Any, Any]]
    """Choices, or the two ends of a logarithmic scale."""

    def propose(self, number: int, earlier: Sequence[tuple[Settings, float | None]]) -> Settings:
        """Trial 0 is the recipe. Any other follows from its number and the earlier scores alone."""
        if number == 0:
            return self.recipe
        import optuna
        from optuna import distributions

        def distribution(values: Any) -> distributions.BaseDistribution:
            if isinstance(values, list):
                # By position, since Optuna takes no list or mapping as a choice.
                return distributions.CategoricalDistribution(range(len(values)))
            if all(isinstance(end, int) for end in values):
                return distributions.IntDistribution(values[0], values[1], log=True)
            return distributions.FloatDistribution(values[0], values[1], log=True)

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space = {name: distribution(values) for name, values in self.ranges.items()}
        sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, seed=number)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for settings, score in earlier:
            point = self._point(settings)
            known = {name: space[name] for name in point}
            # A failure counts as the worst score, so that the search moves away from it.
            study.add_trial(
                optuna.trial.create_trial(params=point, distributions=known, value=score or 0.0)
            )
        return {name: self._value(name, drawn) for name, drawn in study.ask(space).params.items()}

    def _point(self, settings: Settings) -> Settings:
        """The settings in Optuna's form. A recipe's value outside the space is left out."""
        point = {}
        for name, values in self.ranges.items():
            value = settings[name]
            if isinstance(values, list):
                if value in values:
                    point[name] = values.index(value)
            elif value is not None and values[0] <= value <= values[1]:
                point[name] = value
        return point

    def _value(self, name: str, drawn: Any) -> Any:
        values = self.ranges[name]
        if isinstance(values, list):
            return values[drawn]
        if isinstance(drawn, int):
            return drawn
        # Short enough for the report to state exactly what was run.
        return min(max(float(f"{drawn:.2g}"), values[0]), values[1])


def space_of(variant: Variant, searched: Sequence[str] | None) -> SearchSpace:
    """Its method's `search_space`, less what the study sets itself and what has no effect.

    A stored study no longer tells what it set itself, and gives the names that it `searched`.
    """
    arguments = variant.recipe.settings["model"]["init_args"]
    current, declared = flattened(arguments), variant.recipe.method.search_space
    # Tuning such a setting would undo an ablation, or what the user has typed.
    changed = flattened(dict(pair for layer in variant.changes for pair in assignments(layer)))
    fixed = {_last_part(name) for name in changed if name.startswith("model.")}
    if searched is not None:
        fixed |= set(map(_last_part, declared)) - set(map(_last_part, searched))
    require(isinstance(declared, dict), "search_space must be a dict of settings and their values.")
    unknown = [name for name in declared if name not in current]
    require(not unknown, f"Its search_space has {some(unknown)}, which is no setting of the model.")

    encoder = arguments["encoder"]
    has_neck = (encoder["frozen"] or encoder["keep_neck"]) and encoder["neck_width"] is not None
    ranges = {}
    for name, values in declared.items():
        if _last_part(name) in fixed or (name == "encoder.neck_dropout" and not has_neck):
            continue
        if name in _OPTIMIZER_SETTINGS and arguments["optimizer"]:
            name = f"optimizer.init_args.{name}"
        # What the recipe has switched off has no multiples, and stays off.
        if name in current and (current[name] or not isinstance(values, dict)):
            ranges[name] = _checked(name, values, current[name])
    require(ranges, "There is nothing to tune: the study fixes every setting of its search_space.")
    return SearchSpace({name: current[name] for name in ranges}, ranges)


def with_settings(config: dict[str, Any], settings: Settings) -> dict[str, Any]:
    config = copy.deepcopy(config)
    for name, value in settings.items():
        assign(config["model"]["init_args"], name.replace(".init_args", ""), value)
    return config


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]


def _checked(name: str, values: Any, current: Any) -> list[Any] | tuple[Any, Any]:
    if isinstance(values, list) and values:
        # As a saved config has them.
        choices = [list(value) if isinstance(value, tuple) else value for value in values]
        # The recipe's value is always a choice, so that a later trial can keep it.
        return choices if current in choices else [*choices, current]
    if isinstance(values, dict) and list(values) == ["times"] and _are_positive(values["times"]):
        require(_are_positive(current), f"{name} is {current}, so no multiple of it can be tried.")
        values = tuple(float(f"{current * values['times'] ** power:.6g}") for power in (-1, 1))
    is_range = isinstance(values, tuple) and len(values) == 2 and _are_positive(*values)
    require(
        is_range and values[0] < values[1],
        f"Its search_space gives {name} as {values!r}. Give a list of choices, a range above 0 "
        "such as (0.001, 0.1), or {'times': 5} for a range around the recipe's value.",
    )
    return (values[0], values[1])


def _are_positive(*values: Any) -> bool:
    return all(isinstance(value, int | float) and 0 < value < float("inf") for value in values)
