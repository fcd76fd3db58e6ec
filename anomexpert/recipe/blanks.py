"""The parser lets any setting be null, so a YAML line with no value could switch something off."""

import inspect
from dataclasses import is_dataclass
from types import NoneType
from typing import Any, get_args

from anomexpert.errors import require


def require_values(settings: dict[str, Any], owner: type, prefix: str) -> None:
    """Refuse a null among the arguments of `owner`, at any depth, unless their type allows it."""
    for name, parameter in parameters_of(owner).items():
        value = settings.get(name, parameter.default)
        require(
            value is not None or _may_be_none(parameter),
            f"The setting {prefix}{name} has no value. Give one, or remove the line.",
        )
        for kind in (parameter.annotation, *get_args(parameter.annotation)):
            if isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind):
                require_values(value, kind, f"{prefix}{name}.")


def parameters_of(owner: type) -> dict[str, inspect.Parameter]:
    """Those of its constructor, and of the constructors that it passes `**kwargs` up to."""
    return {
        name: parameter
        for base in reversed(owner.__mro__)
        if "__init__" in vars(base)
        for name, parameter in inspect.signature(vars(base)["__init__"]).parameters.items()
    }


def _may_be_none(parameter: inspect.Parameter) -> bool:
    kind = parameter.annotation
    is_unknown = kind in (parameter.empty, Any) or isinstance(kind, str)
    has_no_default = parameter.default is None or parameter.default is parameter.empty
    return is_unknown or has_no_default or NoneType in get_args(kind)
