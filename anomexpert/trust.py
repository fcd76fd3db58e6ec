"""Importing what a saved model names, only from where the user allows."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from anomexpert.errors import InputError, first_line, require

OWN_PACKAGES = ("anomexpert", "anomexpert_baselines", "anomexpert_experiments")


def is_within(module: str, packages: Sequence[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def import_trusted(path: str, trust: Sequence[str], needed_by: object) -> Any:
    """The object at a dotted `path`, if its module is ours or within one of `trust`."""
    module, _, name = path.rpartition(".")
    require(
        is_within(module, (*OWN_PACKAGES, *trust)),
        f"{needed_by} needs code from {module!r}. If you trust that module, pass --trust {module} "
        f"(in Python, trust=[{module!r}]).",
    )
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"{needed_by} needs {path}: {first_line(error)}") from error
