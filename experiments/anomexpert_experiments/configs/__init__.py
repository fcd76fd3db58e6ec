"""The packaged presets and studies, and how a `--config` names one."""

from pathlib import Path
from typing import Any

import yaml

from anomexpert.errors import InputError, require, some

PRESETS = Path(__file__).parent


def find_config(name: str, presets: Path = PRESETS, relative_to: Path = Path()) -> Path:
    """The file of that name if there is one, and otherwise the preset."""
    for file in (relative_to / Path(name).expanduser(), presets / f"{name}.yaml"):
        if file.is_file():
            return file.absolute()
    names = sorted(file.stem for file in presets.glob("*.yaml"))
    raise InputError(f"{name!r} is neither a file nor one of the presets {some(names, limit=20)}.")


class _NoRepeatedKeys(yaml.SafeLoader):
    """YAML parsers let the last of two equal keys win, which drops settings without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value!r} is set twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        content = yaml.load(file.read_bytes(), _NoRepeatedKeys)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise InputError(f"{file}, line {line}: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    require(isinstance(content, dict), f"{file} has no `name: value` settings.")
    return dict(content)


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= flattened(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
