"""Options that several commands share."""

import argparse
from pathlib import Path

from anomexpert.files.folders import first_unused
from anomexpert.saving.export import DESCRIPTION
from anomexpert_experiments.runs import machine
from anomexpert_experiments.runs.opening import DataOptions


def command_parser(command: str, description: str) -> argparse.ArgumentParser:
    """A parser whose unknown arguments are `--data.*` settings."""
    parser = argparse.ArgumentParser(
        f"anomexpert {command}",
        description=description,
        epilog="The --data.* settings of fit apply, such as --data.sheet.encoding cp1252.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "-c", "--config", action="append", default=[], help="a file or preset with data settings"
    )
    return parser


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module from which your own method or encoder may be imported",
    )
    parser.add_argument("--device", default=machine.AUTO, help="cpu, cuda, cuda:1 or mps")


def add_run_options(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help=what)
    parser.add_argument(
        "--out", type=Path, help="default: a new folder in a run, or here for an export"
    )
    add_model_options(parser)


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
