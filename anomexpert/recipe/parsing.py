"""From merged settings to typed ones, by the parser of LightningCLI."""

import argparse
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args

from jsonargparse import ArgumentParser
from lightning import Trainer
from lightning.fabric.plugins.precision.precision import _PRECISION_INPUT
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.errors import InputError, require
from anomexpert.module import CaseClassifier
from anomexpert.presets.layers import Settings, assignments, merged
from anomexpert.presets.names import require_known_names
from anomexpert.presets.options import RunOptions

TRAINER_DEFAULTS = {
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "deterministic": "warn",
}


@cache
def recipe_parser() -> ArgumentParser:
    """Its `instantiate` makes only the arguments. The caller makes the model and the Trainer."""
    parser = ArgumentParser(prog="anomexpert fit", exit_on_error=False)
    parser.add_class_arguments(
        Trainer, "trainer", skip={"precision"}, fail_untyped=False, instantiate=False
    )
    parser.add_argument(
        "--trainer.precision",
        type=_PRECISION_INPUT | Literal["auto"] | None,
        help="32-true, bf16-mixed or 16-mixed. By default pixels are trained in bf16 on a GPU that "
        "has it. With auto, they also are on a CPU that has it.",
    )
    parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})
    parser.add_subclass_arguments(
        CaseClassifier, "model", skip={"class_names"}, fail_untyped=False, instantiate=False
    )
    parser.add_class_arguments(CaseBagDataModule, "data", instantiate=False)
    parser.add_class_arguments(RunOptions, instantiate=False)
    return parser


def data_module(*layers: Settings) -> CaseBagDataModule:
    """Make a data module from the `data` settings of these layers, and ignore their others."""
    pairs = [pair for layer in layers for pair in assignments(layer)]
    pairs = [(name, value) for name, value in pairs if name.split(".")[0] == "data"]
    require_known_names([dict(pairs)])
    settings = merged(pairs)
    require_values(settings.get("data", {}), CaseBagDataModule, "data.")
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(CaseBagDataModule, "data")
    with as_input_errors():
        data: CaseBagDataModule = parser.instantiate(parser.parse_object(settings)).data
    return data


def require_values(settings: dict[str, Any], owner: type, prefix: str) -> None:
    """Refuse a null among the arguments of `owner`, at any depth, unless their type allows it.

    The parser lets any setting be null, so a YAML line with no value could switch something off.
    """
    for name, parameter in parameters_of(owner).items():
        value = settings.get(name, parameter.default)
        require(
            value is not None or _may_be_none(parameter),
            f"The setting {prefix}{name} has no value. Give one, or remove the line.",
        )
        for kind in (parameter.annotation, *get_args(parameter.annotation)):
            if isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind):
                require_values(value, kind, f"{prefix}{name}.")


def parameters_of(owner: type) -> dict[str, inspect.Parameter]:
    """Those of its constructor, and of the constructors that it passes `**kwargs` up to."""
    return {
        name: parameter
        for base in reversed(owner.__mro__)
        if "__init__" in vars(base)
        for name, parameter in inspect.signature(vars(base)["__init__"]).parameters.items()
    }


def _may_be_none(parameter: inspect.Parameter) -> bool:
    kind = parameter.annotation
    is_unknown = kind in (parameter.empty, Any) or isinstance(kind, str)
    has_no_default = parameter.default is None or parameter.default is parameter.empty
    return is_unknown or has_no_default or NoneType in get_args(kind)


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turn the parser's or the Trainer's error about a bad setting into an InputError."""
    try:
        yield
    except (argparse.ArgumentError, MisconfigurationException, ValueError) as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        raise InputError(str(cause or _without_noise(str(error)))) from error


def _without_noise(message: str) -> str:
    """jsonargparse lists every type that it tried. Keep the setting, the value and the reason."""
    noise = r"(Does not validate|Subtypes:|Errors:|Given value type|Given value: (Nest|Names|\{)|$)"
    lines = [line.strip(" -") for line in message.splitlines() if "NoneType" not in line]
    text = " ".join(dict.fromkeys(line for line in lines if not re.match(noise, line)))
    return re.sub(r"<class '(.*?)'>", r"\1", text).replace("Parser key", "Setting")[:600]
