"""From what a user typed to a command's options, and the settings among them."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from anomexpert.errors import require
from anomexpert.files.yaml_files import read_braces
from anomexpert.presets.layers import CLASS_SETTINGS, SECTIONS, last_values
from anomexpert_experiments.cli.parsers import parser_of


def parse(command: str, arguments: Sequence[str]) -> Namespace:
    """Any flag that begins with the parser's `settings_prefix` and is not its own is a setting.

    `settings` in the result has one layer for each, in the order in which they were typed.
    """
    parser = parser_of(command)
    prefix = parser.get_default("settings_prefix")
    options, settings, remaining = [], [], iter(arguments)
    for argument in remaining:
        flag, has_value, text = argument.partition("=")
        if not (prefix and flag.startswith(prefix)) or flag in parser._option_string_actions:
            options.append(argument)
            continue
        text = text if has_value else next(remaining, "--")
        require(has_value or not text.startswith("--"), f"{flag} is unknown, or lacks its value.")
        settings.append({flag[2:]: _value(flag[2:], text)})
    given = parser.parse_intermixed_args(options)
    if getattr(given, "online", False):
        settings.append({"wandb.mode": "online"})
    given.settings = settings
    return given


def _value(name: str, text: str) -> Any:
    """Text stays text, since only the parser knows whether `007` is a number.

    A section or a class in braces is read here, since it has to be merged with other settings.
    """
    (full_name,) = last_values([{name: text}])
    is_merged = full_name in SECTIONS or full_name in CLASS_SETTINGS
    if not (is_merged and text.startswith("{")):
        return None if text == "null" else text
    return read_braces(f"--{name}", text)
