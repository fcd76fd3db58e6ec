"""Digests of the user's own classes, which can change under the same name.

They are made from bytecode, since a study's processes have no source of a notebook's classes.
Comments and docstrings do not count.
"""

import dis
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from anomexpert.data.fingerprints import digest
from anomexpert.presets.layers import flattened
from anomexpert.trust import OWN_PACKAGES, is_within

PLAIN_VALUES = (bool, int, float, str)


def own_code(resolved: dict[str, Any]) -> dict[str, str]:
    """By class path, for the method and for any network, loss or optimiser of the user's."""
    settings = flattened(resolved["model"])
    paths = sorted({path for name, path in settings.items() if name.endswith("class_path")})
    parts = {path: list(_parts(pkgutil.resolve_name(path), set())) for path in paths}
    return {path: digest(found) for path, found in parts.items() if found}


def _parts(thing: object, seen: set[object]) -> Iterator[object]:
    """What a value computes, with the classes, functions and constants that it names."""
    if isinstance(thing, PLAIN_VALUES):
        yield thing
    elif isinstance(thing, tuple):
        for each in thing:
            yield from _parts(each, seen)
    elif isinstance(thing, property):
        yield from _parts(thing.fget, seen)
    elif isinstance(thing, cached_property):
        yield from _parts(thing.func, seen)
    elif isinstance(thing, FunctionType | staticmethod | classmethod):
        function = inspect.unwrap(thing)  # type: ignore[arg-type]
        if isinstance(function, FunctionType) and _is_users(function) and function not in seen:
            seen.add(function)
            yield from _parts(function.__defaults__, seen)
            yield from _instructions(function.__code__, function.__globals__, seen)
    elif isinstance(thing, type) and _is_users(thing) and thing not in seen:
        seen.add(thing)
        yield [base.__qualname__ for base in thing.__bases__]
        yield from _parts(thing.__bases__, seen)
        for name, member in sorted(vars(thing).items()):
            # Python adds data of its own to a class, such as its docstring and its first line.
            is_pythons = name.startswith("__") and not callable(member)
            if not is_pythons and (found := list(_parts(member, seen))):
                yield name, found


def _instructions(code: CodeType, names: dict[str, Any], seen: set[object]) -> Iterator[object]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval, names, seen)
        elif isinstance(step.argval, frozenset):  # Its order differs between processes.
            yield sorted(map(repr, step.argval))
        else:
            yield step.opname, step.argval
        if step.opname == "LOAD_GLOBAL":
            yield from _parts(names.get(step.argval), seen)


def _is_users(thing: type | FunctionType) -> bool:
    """Whether it is neither this project's, nor Python's, nor that of an installed library."""
    module = thing.__module__ or "builtins"
    if module == "__main__":  # Its file is a library's under `python -m`.
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    is_installed = file and Path(file).is_relative_to(sysconfig.get_path("purelib"))
    return not (is_installed or is_within(module, (*OWN_PACKAGES, *sys.stdlib_module_names)))
