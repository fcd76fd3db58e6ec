"""The parser lets any setting be null, so a YAML line with no value could switch something off."""

import inspect
from dataclasses import is_dataclass
from types import NoneType
from typing import Any, get_args

from anomexpert.errors import require


def require_values(settings: Any, owner: type, section: str) -> None:
    """Refuse a null among the arguments of `owner`, at any depth, unless their type allows it."""
    require(
        isinstance(settings, dict),
        f"`{section}` needs `name: value` settings under it. Give some, or remove the line.",
    )
    parameters = {
        name: parameter
        for base in reversed(owner.__mro__)
        if "__init__" in vars(base)
        for name, parameter in inspect.signature(vars(base)["__init__"]).parameters.items()
    }
    for name in sorted(parameters.keys() & settings.keys()):
        value, parameter = settings[name], parameters[name]
        if value is None and not _may_be_none(parameter):
            require_value(value, f"{section}.{name}")
        for kind in (parameter.annotation, *get_args(parameter.annotation)):
            if isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind):
                require_values(value, kind, f"{section}.{name}")


def require_value(value: object, name: str) -> None:
    require(value is not None, f"The setting {name} has no value. Give one, or remove the line.")


def _may_be_none(parameter: inspect.Parameter) -> bool:
    kind = parameter.annotation
    is_unknown = kind in (parameter.empty, Any) or isinstance(kind, str)
    has_no_default = parameter.default is None or parameter.default is parameter.empty
    return is_unknown or has_no_default or NoneType in get_args(kind)
