"""Which layers of settings a recipe has, and what each of them says to the chosen method."""

import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from anomexpert import upgrade
from anomexpert.errors import InputError, first_line, require, some
from anomexpert.inference.novelty import DEFAULT_OPERATING_POINT
from anomexpert.module import CaseClassifier
from anomexpert.presets import layers
from anomexpert.presets.layers import Settings
from anomexpert.presets.names import packaged_methods
from anomexpert.recipe.parsing import parameters_of
from anomexpert.tasks.target import NOVELTY

Config = str | Path | Settings

_FOR_NOVELTY: Settings = {
    "model": "anomexpert.model.novelty.NoveltyDetector",
    "operating_point": DEFAULT_OPERATING_POINT,
    "trainer.max_epochs": 1,
}


def read_layers(configs: Sequence[Config]) -> list[Settings]:
    """What each config holds. A run's `config.yaml` is brought up to date."""
    return [
        layer
        for config in configs
        for layer in layers.with_base(
            config if isinstance(config, dict) else upgrade.read_config(layers.find_config(config))
        )
    ]


def with_default(given: Sequence[Settings], base: Sequence[Settings] | None) -> list[Settings]:
    """All layers. The default recipe adapts to what is asked for, also where a config names it."""
    default = layers.default_layer()
    stack = [*([default] if base is None else base), *given]
    adapted = _default_adapted_to(layers.last_values(layer for layer in stack if layer != default))
    return [part for layer in stack for part in ([layer, adapted] if layer == default else [layer])]


def _default_adapted_to(asked: Settings) -> Settings:
    if asked.get("data.target.kind") == NOVELTY:
        return _FOR_NOVELTY
    has_network = asked.get("model.encoder.network")
    if not (has_network or asked.get("model.encoder.train_from")):
        return {}
    # Either setting asks for a backbone that trains, and the default recipe's does not.
    encoder: Settings = {"frozen": False}
    # A frozen start is the default recipe itself, so it keeps the read-out of a packaged backbone.
    if has_network or not asked.get("frozen_start.epochs"):
        encoder["readout"] = None
    return {"model.encoder": encoder}


def method_class(name: str) -> type[CaseClassifier]:
    packaged = packaged_methods()
    require(name != "None", "`model` needs a method or settings under it. Or remove the line.")
    require(
        "." in name or name in packaged,
        f"There is no class {name!r}. Give a class path, or a method: {', '.join(packaged)}.",
    )
    try:
        method = pkgutil.resolve_name(packaged.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the method {name}: {first_line(error)}") from error
    if not (isinstance(method, type) and issubclass(method, CaseClassifier)):
        raise InputError(f"{name} is no method, since it is not a subclass of CaseClassifier.")
    return method


def assignments_for(method: type[CaseClassifier], layer: Settings) -> Iterator[tuple[str, Any]]:
    """A layer that names another method keeps only the settings that all methods have.

    A run's config spells out its method's defaults, which are not meant for another either.
    """
    named = layers.named_method([layer])
    owner = method_class(named) if named else method
    shared, of_owner = parameters_of(CaseClassifier), parameters_of(owner)

    def is_for_owner_alone(name: str, value: Any) -> bool:
        argument = name.split(".")[1]
        if argument not in shared:
            return argument in of_owner  # Any other name is mistyped, and the parser will say so.
        return bool(value == of_owner[argument].default != shared[argument].default)

    for name, value in layers.assignments(layer):
        is_foreign = owner is not method and name.startswith("model.")
        if name not in ("methods", "model") and not (
            is_foreign and is_for_owner_alone(name, value)
        ):
            yield name, value
    yield from layers.for_method({"methods": layer.get("methods")}, method.__name__)
    known = (*packaged_methods(), method.__name__)
    unknown = [n for n in map(str, layer.get("methods") or {}) if "." not in n and n not in known]
    require(not unknown, f"`methods` names {some(unknown)}. Give a name or a class path.")
