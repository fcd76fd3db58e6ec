"""The names that settings can have, read from the source of the classes that take them.

Importing those classes takes ten seconds, which is too long to wait for news of a typing error.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from anomexpert.errors import InputError, require, some
from anomexpert.presets.layers import SECTIONS, Settings, for_method, named_method, short_name


@cache
def packaged_methods() -> dict[str, str]:
    """The class path of each method that comes with the project, by its name."""
    folders = {"anomexpert": "model", "anomexpert_baselines": ""}
    paths: dict[str, str] = {}
    for package, folder in folders.items():
        *_, exported = ast.parse((_folder(package) / folder / "__init__.py").read_bytes()).body
        assert isinstance(exported, ast.Assign)  # The file ends with `__all__`.
        paths |= {name: f"{package}.{name}" for name in ast.literal_eval(exported.value)}
    return paths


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


def problem_with(name: str, method: str) -> str | None:
    """Why there is no such setting. Of a user's own method, only the parser can tell."""
    section, method = "", short_name(method) if _is_packaged(method) else ""
    for part in name.removesuffix("+").split("."):
        if section not in SECTIONS:
            break
        known = {*_arguments(SECTIONS[section]), *([] if section else ["model", "data", "trainer"])}
        if section == "model":
            known |= set(_arguments(method)) if method else {part}
        if part not in known:
            whose = f"{method} has" if section == "model" else "There is"
            close = get_close_matches(part, known, n=1)
            hint = f"Did you mean {_dotted(section, close[0])}?" if close else "See --help-all."
            return f"{whose} no setting {_dotted(section, part)}. {hint}"
        section = _dotted(section, part)
    return None


def _is_packaged(method: str) -> bool:
    return method in packaged_methods() or method in packaged_methods().values()


def _dotted(section: str, name: str) -> str:
    return f"{section}.{name}".removeprefix(".")


@cache
def _arguments(class_name: str) -> list[str]:
    """A dataclass's fields, or the parameters of a constructor."""
    definition = re.compile(rf"^class {class_name}\b".encode(), re.MULTILINE)
    source = next(filter(definition.search, _sources()))
    (found,) = (n for n in ast.parse(source).body if getattr(n, "name", "") == class_name)
    assert isinstance(found, ast.ClassDef)
    for node in found.body:
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            return [parameter.arg for parameter in [*node.args.args[1:], *node.args.kwonlyargs]]
    return [ast.unparse(node.target) for node in found.body if isinstance(node, ast.AnnAssign)]


def _sources() -> Iterator[bytes]:
    for package in ("anomexpert", "anomexpert_baselines"):
        yield from map(Path.read_bytes, sorted(_folder(package).rglob("*.py")))
    yield (_folder("lightning") / "pytorch/trainer/trainer.py").read_bytes()


def _folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent
