"""What several commands do with the options that they share."""

import argparse
from pathlib import Path

from anomexpert.files.folders import first_unused
from anomexpert.saving.export import DESCRIPTION
from anomexpert_experiments.runs.opening import DataOptions


def out_folder(given: argparse.Namespace, command: str) -> Path:
    # An export is handed on, so it must not collect case ids and images.
    parent = Path() if (given.run / DESCRIPTION).is_file() else given.run
    return given.out or first_unused(parent / command)


def parse(
    parser: argparse.ArgumentParser, arguments: list[str]
) -> tuple[argparse.Namespace, DataOptions]:
    """The command's own options, and the --data.* ones, whose values are no positionals."""
    own, overrides, remaining = [], [], iter(arguments)
    for argument in remaining:
        if argument.startswith("--data."):
            overrides.append(argument if "=" in argument else f"{argument}={next(remaining, '')}")
        else:
            own.append(argument)
    given = parser.parse_intermixed_args(own)
    return given, DataOptions(given.config, overrides)
