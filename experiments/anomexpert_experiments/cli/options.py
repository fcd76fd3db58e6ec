"""Options that several commands share."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anomexpert import CaseBagDataModule, CaseClassifier, load
from anomexpert.files.yaml_files import read_yaml
from anomexpert_experiments.configs import find_config
from anomexpert_experiments.runs import folders, machine, records, settings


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
    parser.add_argument("--device", default=machine.AUTO, help="cpu, cuda, cuda:1 or mps")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a trained run")
    parser.add_argument("--out", type=Path, help="default: a new folder in RUN")
    add_model_options(parser)


@dataclass(frozen=True)
class OpenedRun:
    model: CaseClassifier
    config: dict[str, Any]
    results: dict[str, Any]
    out: Path
    """An unused folder for the command's files."""


def open_run(given: argparse.Namespace, command: str) -> OpenedRun:
    results = records.results_of(given.run)
    out = given.out or folders.first_unused(given.run / command)
    folders.require_unused(out)
    model = loaded_model(given.run, given)
    return OpenedRun(model, read_yaml(given.run / "config.yaml"), results, out)


def own_data(run: OpenedRun, given: argparse.Namespace, overrides: list[str]) -> CaseBagDataModule:
    """The data that the run was trained on, wherever it lies now."""
    data = data_module(run.config["data"], given.config, overrides)
    records.require_same_data(given.run, records.splits_table(data.cases, data.cache))
    return data


def loaded_model(path: Path, given: argparse.Namespace) -> CaseClassifier:
    device = machine.working_device(given.device, "--device")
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
