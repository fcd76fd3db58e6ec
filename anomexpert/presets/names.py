"""The names of the methods that come with the project.

They are read from `__all__` without importing it, since `baselines` lies above this package.
"""

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path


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


def _folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent
