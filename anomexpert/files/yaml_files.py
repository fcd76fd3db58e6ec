"""Reading YAML that a person typed."""

from pathlib import Path
from typing import Any

import yaml

from anomexpert.errors import InputError, require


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
