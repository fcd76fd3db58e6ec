"""Digests of the user's own classes, which can change under the same name.

They are made from bytecode, since a study's processes have no source of a notebook's classes.
Comments, docstrings and layout do not count.
"""

import ast
import dis
import inspect
import pkgutil
import re
import site
import sys
from bisect import bisect_left
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any

from anomexpert.data.fingerprints import digest
from anomexpert.presets.layers import flattened
from anomexpert.trust import OWN_PACKAGES, is_within

# A constant such as DEVICE differs between a login node and the node that trains.
DEVICE_NAME = re.compile(r"(cpu|mps|cuda)(:\d+)?")


def own_code(resolved: dict[str, Any]) -> dict[str, str]:
    """By class path, for the method and for any network, loss or optimiser of the user's."""
    digests = {}
    for name, path in flattened(resolved["model"]).items():
        if name.rpartition(".")[2] == "class_path":
            try:
                found = pkgutil.resolve_name(path)
            # A hyperparameter of the user's may have this name too, and hold anything.
            except (ImportError, AttributeError, TypeError, ValueError):
                continue
            if _is_users(found):
                digests[path] = _Reader().digest_of(found)
    return digests


class _Reader:
    """Lists what a class computes, with the classes, functions and constants that it names."""

    def __init__(self) -> None:
        self.parts: list[tuple[str, object]] = []
        """Each with the name under which the code finds it."""
        self.assigned: set[str] = set()
        self.seen: dict[int, object] = {}
        """By identity, since a descriptor need not have a hash."""
        self.modules: dict[int, dict[str, Any]] = {}
        """The globals of the functions that were read, each once."""

    def digest_of(self, thing: object) -> str:
        self.read("", thing)
        # What the code itself assigns, such as a counter, is its state.
        varying = self.assigned.union(*map(_computed_constants, self.modules.values()))
        return digest([part for part in self.parts if part[0] not in varying])

    def read(self, name: str, thing: object) -> None:
        if isinstance(thing, bool | int | float | str):
            self.parts.append((name, DEVICE_NAME.sub("", repr(thing))))
        elif isinstance(thing, tuple):
            for each in thing:
                self.read(name, each)
        elif isinstance(thing, staticmethod | classmethod):
            self.read(name, thing.__func__)
        elif isinstance(thing, property | cached_property):
            self.read(name, thing.fget if isinstance(thing, property) else thing.func)
        elif isinstance(thing, type) or inspect.isroutine(thing):
            self.parts.append((name, getattr(thing, "__name__", "")))
            if _is_users(thing) and id(thing) not in self.seen:
                self.seen[id(thing)] = thing
                if isinstance(thing, type):
                    self._read_class(thing)
                elif isinstance(thing, FunctionType):
                    self._read_function(thing)
                self.read(name, getattr(thing, "__wrapped__", None))

    def _read_class(self, kind: type) -> None:
        self.read("", kind.__bases__)
        for name, member in sorted(vars(kind).items()):
            # Python adds data of its own to a class, such as its docstring and its first line.
            is_pythons = name.startswith("__") and not callable(member)
            # cloudpickle does not send these to a study's processes.
            is_inherited = any(vars(base).get(name) is member for base in kind.__bases__)
            if not (is_pythons or is_inherited):
                self.read(name, member)

    def _read_function(self, function: FunctionType) -> None:
        # A library's decorator gives its wrapper the `__module__` of the user's function.
        if _is_users_module(function.__globals__.get("__name__", "")):
            self.read("", function.__defaults__)
            self.read("", tuple((function.__kwdefaults__ or {}).items()))
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for name, cell in cells:
                if cell != CellType():  # That of a variable which was never assigned is empty.
                    self.read(name, cell.cell_contents)
            self.modules[id(function.__globals__)] = function.__globals__
            self._read_code(function.__code__, function.__globals__)

    def _read_code(self, code: CodeType, names: dict[str, Any]) -> None:
        self.read("", code.co_varnames[: code.co_argcount])
        steps = [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]
        offsets = [step.offset for step in steps]
        for before, step in pairwise(steps):
            value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            if isinstance(value, CodeType):
                self._read_code(value, names)
                continue
            if isinstance(value, frozenset):  # Its order differs between processes.
                value = sorted(map(repr, value))
            elif step.opcode in dis.hasjrel:
                value = bisect_left(offsets, value)
            self.parts.append(("", (step.opname, value)))
            if step.opname == "LOAD_GLOBAL":
                self.read(f"global {value}", names.get(value))
            elif step.opname == "STORE_GLOBAL":
                self.assigned.add(f"global {value}")
            elif step.opname in ("STORE_ATTR", "STORE_DEREF") and before.argval != "self":
                self.assigned.add(value)


def _computed_constants(module: dict[str, Any]) -> set[str]:
    """Those that a module gets from a call or a look-up, and so may differ between processes."""
    file = Path(module.get("__file__") or "")
    # The processes of a study get a script's values from the script, and not its file.
    if module["__name__"] == "__main__" or file.suffix != ".py":
        return set()
    try:
        statements = ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError):  # The user is editing it.
        return set()
    return {
        f"global {part.id}"
        for statement in statements
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.If) and _computes(statement)
        for part in ast.walk(statement)
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
    }


def _computes(statement: ast.AST) -> bool:
    return any(isinstance(part, ast.Call | ast.Subscript) for part in ast.walk(statement))


def _is_users(thing: object) -> bool:
    return _is_users_module(getattr(thing, "__module__", None) or "builtins")


def _is_users_module(name: str) -> bool:
    """Whether it is neither this project's, nor Python's, nor that of an installed library."""
    if name == "__main__":  # Its file is a library's under `python -m`.
        return True
    file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    libraries = [*site.getsitepackages(), site.getusersitepackages()]
    is_known = is_within(name, (*OWN_PACKAGES, *sys.stdlib_module_names))
    return not (is_known or any(map(file.is_relative_to, libraries)))
