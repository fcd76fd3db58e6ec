"""Options that several commands share."""

import argparse
from pathlib import Path
from typing import Any

import torch

from anomexpert import CaseBagDataModule, CaseClassifier, load
from anomexpert.errors import InputError, first_line
from anomexpert.yaml_files import read_yaml
from anomexpert_experiments.configs import find_config
from anomexpert_experiments.runs import settings


def command_parser(command: str, description: str) -> argparse.ArgumentParser:
    """A parser whose unknown arguments are meant for `data_module`."""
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
        help="a module from which your own method may be imported",
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")


def loaded_model(path: Path, given: argparse.Namespace) -> CaseClassifier:
    try:
        device = torch.empty(0, device=given.device).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use --device {given.device}: {first_line(error)}") from error
    return load(path, given.trust).to(device)


def data_module(
    stored: dict[str, Any], configs: list[str], overrides: list[str]
) -> CaseBagDataModule:
    files = [read_yaml(find_config(name)) for name in configs]
    sections = [{key: file[key] for key in file if key.split(".")[0] == "data"} for file in files]
    return settings.data_module([{"data": stored}, *sections], overrides)


def parse(
    parser: argparse.ArgumentParser, arguments: list[str]
) -> tuple[argparse.Namespace, list[str]]:
    """The command's own options, and the --data.* ones, whose values are no positionals."""
    own, overrides, remaining = [], [], iter(arguments)
    for argument in remaining:
        if argument.startswith("--data."):
            overrides.append(argument if "=" in argument else f"{argument}={next(remaining, '')}")
        else:
            own.append(argument)
    return parser.parse_intermixed_args(own), overrides
