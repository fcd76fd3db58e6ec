"""Reading YAML that a person typed."""

import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from anomexpert.errors import InputError, first_line, require, some

MAX_BYTES = 2_000_000
MAX_DEPTH = 50
MAX_VALUES = 50_000
MAX_REPEATED_VALUES = 10_000
"""An alias repeats values, so a few lines could otherwise stand for billions of them."""
_CHARACTERS_PER_VALUE = 100
# YAML reads 010 as eight, and 1:30 as ninety.
_OTHER_BASE = re.compile(r"[-+]?(0+[1-7][0-7]+|.*:.*)")


class StrictLoader(yaml.SafeLoader):
    """Keeps a file within the limits, and refuses what YAML would misread silently."""

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._depth = self._values = self._repeated = 0
        self._extent: dict[yaml.Node | None, tuple[int, int]] = {}
        """For each finished node: its number of values and its height, with aliases expanded."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._depth += 1
        _check(self._depth <= MAX_DEPTH, f"the limit is {MAX_DEPTH} levels of nesting", event)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            _check(node in self._extent, "an alias stands for a setting that contains it", event)
            self._repeated += self._extent[node][0]
        else:
            self._extent[node] = self._measured(node)
            self._values += 1
        _check(self._values <= MAX_VALUES, f"the limit is {MAX_VALUES:,} values", event)
        _check(
            self._repeated <= MAX_REPEATED_VALUES,
            f"the limit is {MAX_REPEATED_VALUES:,} values repeated through aliases",
            event,
        )
        height = self._extent[node][1]
        _check(height <= MAX_DEPTH, f"the limit is {MAX_DEPTH} levels of nesting", event)
        return node

    def _measured(self, node: Any) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            _check(
                not (node.tag.endswith((":int", ":float")) and _OTHER_BASE.fullmatch(node.value)),
                f"YAML takes {node.value[:20]} for a number in base 8 or 60. Write a plain number, "
                "or put text in quotes",
                node,
            )
            return 1 + len(node.value) // _CHARACTERS_PER_VALUE, 1
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _require_distinct_keys(node)
            children = [child for pair in node.value for child in pair]
        extents = [self._extent[child] for child in children]
        return 1 + sum(size for size, _ in extents), 1 + max((h for _, h in extents), default=0)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        # Python's own errors, as for the date 2024-13-01 or for `!!bool maybe`.
        except (ValueError, KeyError, AttributeError, IndexError) as error:
            problem = f"a value is not what it looks like ({first_line(error)}). Put it in quotes"
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark) from error


def _require_distinct_keys(node: yaml.MappingNode) -> None:
    """YAML parsers let the last of two equal keys win, which drops settings."""
    seen = set()
    for key, _ in node.value:
        _check(isinstance(key, yaml.ScalarNode), "a setting's name must be plain text", key)
        _check(key.value not in seen, f"{key.value!r} is set twice", key)
        seen.add(key.value)


def _check(condition: bool, problem: str, place: yaml.Node | yaml.Event) -> None:
    if not condition:
        mark: Any = place.start_mark
        raise yaml.MarkedYAMLError(None, None, problem, mark)


def read_braces(name: str, text: str) -> Any:
    """The mapping that a user typed as a setting's value."""
    try:
        return yaml.load(text, StrictLoader)
    except yaml.YAMLError as error:
        form, problem = "{name: value, name: value}", getattr(error, "problem", error)
        raise InputError(f"{name} is not of the form {form}: {problem}.") from error


def read_yaml(file: Path, numbered: bool = False) -> dict[str, Any]:
    """With `numbered`, the keys may be numbers too."""
    with file.open("rb") as stream:
        text = stream.read(MAX_BYTES + 1)
    require(len(text) <= MAX_BYTES, f"{file} is past a YAML file's limit of {MAX_BYTES:,} bytes.")
    try:
        content = deepcopy(_loaded(text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        problem = str(error.problem)
        remedy = " Put a path with backslashes in single quotes." if "escape" in problem else ""
        raise InputError(f"{file}, line {line}: {problem}.{remedy}") from error
    except (ValueError, OverflowError) as error:  # An escape that is past the end of Unicode.
        raise InputError(f"{file} has a backslash in double quotes. Use single ones.") from error
    except yaml.YAMLError as error:
        raise InputError(
            f"{file} is not UTF-8 text, or holds a control character. Save it as UTF-8."
        ) from error
    require(isinstance(content, dict), f"{file} has no `name: value` settings.")
    for name in content:
        is_name = numbered or isinstance(name, str)
        require(is_name, f"{file} has a setting named {name!r}, but a name must be text.")
    twice = [name for name, count in Counter(_dotted_names(content)).items() if count > 1]
    require(not twice, f"{file} sets {some(twice)} twice: by a dotted name, and in its section.")
    return dict(content)


@lru_cache(32)
def _loaded(text: bytes) -> Any:
    """A command reads a preset or a run's config many times, and PyYAML is slow."""
    return yaml.load(text, StrictLoader)


def _dotted_names(settings: dict[Any, Any], prefix: str = "") -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _dotted_names(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"
