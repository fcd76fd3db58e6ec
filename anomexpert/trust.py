"""Importing what a saved model names, only from where the user allows."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from anomexpert.errors import InputError, first_line, require

OWN_PACKAGES = ("anomexpert", "anomexpert_baselines", "anomexpert_experiments")


def is_within(module: str, packages: Sequence[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def require_trusted(modules: Sequence[str], trust: Sequence[str], needed_by: object) -> None:
    """Refuse unless each module is ours or within one of `trust`, and name all that are not."""
    foreign = [module for module in modules if not is_within(module, (*OWN_PACKAGES, *trust))]
    flags = " ".join(f"--trust {module}" for module in foreign)
    require(
        not foreign,
        f"{needed_by} needs code from {', '.join(map(repr, foreign))}. If you trust that code, "
        f"pass {flags} (in Python, trust={foreign}).",
    )


def import_trusted(path: str, trust: Sequence[str], needed_by: object) -> Any:
    """The object at a dotted `path`, if its module is ours or within one of `trust`."""
    module, _, name = path.rpartition(".")
    require_trusted([module], trust, needed_by)
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"{needed_by} needs {path}: {first_line(error)}") from error
