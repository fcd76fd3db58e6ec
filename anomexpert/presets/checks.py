"""The mistakes in a recipe that show before anything is imported or read."""

from collections.abc import Sequence

from anomexpert.errors import InputError, require, some
from anomexpert.presets.layers import Settings, for_method, named_method, short_name
from anomexpert.presets.names import SECTIONS, packaged_methods, problem_with


def require_known_names(layers: Sequence[Settings]) -> None:
    """Every method and every setting that the layers name must exist."""
    method, packaged = named_method(layers), packaged_methods()
    require(
        not method or "." in method or method in packaged,
        f"There is no class {method!r}. Give a class path, or a method: {', '.join(packaged)}.",
    )
    for layer in layers:
        # A layer may hold the settings of its own method, although a later one names another.
        owner = named_method([layer]) or method
        for name, value in for_method(layer, owner):
            if problem := problem_with(name, owner):
                raise InputError(problem)
            is_optional = value is None and name == "model.encoder.readout"
            require(
                name not in SECTIONS or is_optional or (name == "model" and value),
                f"`{name}` needs `name: value` settings under it. Give some, or remove the line.",
            )
        named = map(str, layer.get("methods") or {})
        unknown = [n for n in named if "." not in n and n not in (*packaged, short_name(method))]
        require(not unknown, f"`methods` names {some(unknown)}. Give a name or a class path.")
