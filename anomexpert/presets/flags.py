"""Typed settings as layers, so that a recipe can put them above its configs, whatever the order."""

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from anomexpert.errors import InputError
from anomexpert.files.yaml_files import read_braces
from anomexpert.presets.layers import CLASS_SETTINGS, MODEL_PARTS, SECTIONS, Settings, last_values
from anomexpert.presets.options import RunOptions

RECIPE_KEYS = ("trainer", "model", "data", *(option.name for option in fields(RunOptions)))


def read_flags(arguments: Sequence[str]) -> tuple[list[str], list[Settings], list[str]]:
    """A recipe's command line as its configs, its settings, and all other arguments."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.error = _refuse  # type: ignore[method-assign, assignment]
    parser.add_argument("-c", "--config", action="append", default=[])
    accept_settings(parser, arguments, _is_recipe_setting)
    given, others = parser.parse_known_args(arguments)
    return given.config, given.settings, others


def _refuse(message: str) -> None:
    raise InputError(f"{message}.")


def _is_recipe_setting(name: str) -> bool:
    is_ours = name.partition(".")[0] in (*RECIPE_KEYS, *MODEL_PARTS)
    return is_ours and not name.endswith(".help")


def accept_settings(
    parser: ArgumentParser, arguments: Sequence[str], is_setting: Callable[[str], bool]
) -> None:
    """Give the parser a flag for each setting among these arguments.

    `settings` in its result will have one layer for each, in the order in which they were typed.
    """
    parser.set_defaults(settings=[])
    for flag in dict.fromkeys(argument.partition("=")[0] for argument in arguments):
        is_new = flag.startswith("--") and flag not in parser._option_string_actions
        if is_new and is_setting(flag[2:]):
            parser.add_argument(flag, dest="settings", action=_AddLayer, help=SUPPRESS)


class _AddLayer(Action):
    def __call__(self, _: Any, given: Namespace, text: Any, flag: str | None = None) -> None:
        name = str(flag).removeprefix("--")
        given.settings = [*given.settings, {name: _value(name, text)}]


def _value(name: str, text: str) -> Any:
    """Text stays text, since only the parser knows whether `007` is a number.

    A section or a class in braces is read here, with the checks that a config file gets.
    """
    (full_name,) = last_values([{name: text}])
    if full_name in (*SECTIONS, *CLASS_SETTINGS) and text.startswith("{"):
        return read_braces(f"--{name}", text)
    return None if text == "null" else text
