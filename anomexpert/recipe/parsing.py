"""The arguments of `AnomExpertCLI`'s parser, and how layers of settings are put to that parser."""

import argparse
import inspect
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from difflib import get_close_matches
from enum import Enum
from functools import cache
from itertools import chain, groupby
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args

import yaml
from jsonargparse import ArgumentParser, Namespace
from lightning import Trainer
from lightning.fabric.plugins.precision.precision import _PRECISION_INPUT
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.errors import InputError, require, some
from anomexpert.files.storage import printable
from anomexpert.module import CaseClassifier
from anomexpert.presets.layers import (
    CLASS_SETTINGS,
    SECTIONS,
    Settings,
    assignments,
    listed,
    short_name,
)
from anomexpert.presets.names import packaged_methods
from anomexpert.presets.options import RunOptions
from anomexpert.trust import OWN_PACKAGES

Assignments = Sequence[tuple[str, Any]]
"""One layer's settings, under their dotted names."""

_NOT_PLAIN = "Unable to serialize instance"
TRAINER_DEFAULTS = {
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "deterministic": "warn",
}


def add_recipe_arguments(
    parser: ArgumentParser,
    trainer_class: Any = Trainer,
    datamodule_class: Any = CaseBagDataModule,
) -> None:
    """`parser.instantiate` will make only the arguments of the Trainer, the model and the data.

    A recipe makes those three itself: each needs the one before, and the seed is set between them.
    """
    parser.add_class_arguments(
        trainer_class, "trainer", skip={"precision"}, fail_untyped=False, instantiate=False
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
    parser.add_class_arguments(datamodule_class, "data", instantiate=False)
    parser.add_class_arguments(RunOptions, instantiate=False)


@cache
def recipe_parser() -> ArgumentParser:
    """The parser of `AnomExpertCLI`, for recipes that come from no command line."""
    parser = _new_parser()
    add_recipe_arguments(parser)
    return parser


def _new_parser() -> ArgumentParser:
    parser = LightningArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config")
    return parser


def data_module(*layers: Settings) -> CaseBagDataModule:
    """Make a data module from the `data` settings of these layers, and ignore their others."""
    stack = [[p for p in assignments(layer) if p[0].split(".")[0] == "data"] for layer in layers]
    parser = _new_parser()
    parser.add_class_arguments(CaseBagDataModule, "data")
    config = parsed(parser, stack, {"data": CaseBagDataModule})
    require_values(config.data.as_dict(), CaseBagDataModule, "data.")
    with as_input_errors():
        data: CaseBagDataModule = parser.instantiate(config).data
    return data


def parsed(
    parser: ArgumentParser,
    stack: Sequence[Assignments],
    owners: dict[str, type],
    other_arguments: Sequence[str] = (),
) -> Namespace:
    """Have the parser merge and check these layers, of which a later one wins.

    Args:
        parser: It must have `--config`.
        stack: The layers.
        owners: The class behind each section, by which a mistyped name is recognised.
        other_arguments: Flags that are no settings of a recipe.
    """
    names = [name for name, _ in chain(*stack)]
    for name, value in chain(*stack):
        require(
            name not in SECTIONS or (value is None and name == "model.encoder.readout"),
            f"`{name}` needs `name: value` settings under it. Give some, or remove the line.",
        )
    method = [f"--model={class_path_of(owners['model'])}"] if "model" in owners else []
    try:
        with as_input_errors():
            return parser.parse_args([*method, *_as_arguments(stack), *other_arguments])
    except InputError as error:
        typed = [flag[2:].partition("=")[0] for flag in other_arguments if flag.startswith("--")]
        top_level = {option[2:].partition(".")[0] for option in parser._option_string_actions}
        typos = (_typo(name, top_level, owners) for name in [*names, *typed])
        raise InputError(next(filter(None, typos), str(error))) from error


def as_plain_values(parser: ArgumentParser, config: Namespace) -> Settings:
    """Without the defaults that YAML cannot hold, such as the `torch.device` of a callback."""

    def storable(value: Any) -> Any:
        if isinstance(value, dict):
            kept = (n for n, v in value.items() if not str(v).startswith(_NOT_PLAIN))
            return {name: storable(value[name]) for name in kept}
        return list(map(storable, value)) if isinstance(value, list) else value

    for callback in listed(config.trainer.callbacks):
        # The parser cannot write a default that is declared as text and is an enum, as Timer's is.
        for name, value in callback.items():
            if isinstance(value, str) and isinstance(value, Enum):
                callback[name] = value.value
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", rf"\s*{_NOT_PLAIN}")
        # The parser has just checked the config, and that takes a fifth of a recipe's time.
        text = parser.dump(config, skip_unset=False, skip_validation=True)
    return dict(storable(yaml.safe_load(text)))


def class_path_of(method: type) -> str:
    is_packaged = method.__module__.split(".")[0] in OWN_PACKAGES
    defined_at = f"{method.__module__}.{method.__qualname__}"
    return packaged_methods().get(method.__name__, defined_at) if is_packaged else defined_at


def _as_arguments(stack: Iterable[Assignments]) -> Iterator[str]:
    """A layer becomes a `--config`, except for what jsonargparse takes only as a flag.

    That is an addition to a list, one entry of a mapping, one argument of a class, and a path whose
    bytes are not UTF-8.
    """

    def is_whole_setting(pair: tuple[str, Any]) -> bool:
        name, value = pair
        is_unicode = not isinstance(value, str) or printable(value) == value
        return name.rpartition(".")[0] in SECTIONS and not name.endswith("+") and is_unicode

    for layer in _with_classes_apart(stack):
        for is_whole, pairs in groupby(layer, is_whole_setting):
            if is_whole:
                yield f"--config={_as_config(pairs)}"
            else:
                yield from (f"--{name}={_as_typed(value)}" for name, value in pairs)


def _with_classes_apart(stack: Iterable[Assignments]) -> Iterator[Assignments]:
    """Order the settings of an optimiser, a schedule or a network as jsonargparse needs them.

    It takes no argument before its class, and would pass one class's arguments on to the next.
    """
    named: dict[str, str | None] = dict.fromkeys(CLASS_SETTINGS)
    waiting: list[tuple[str, Any]] = []

    def lacks_its_class(pair: tuple[str, Any]) -> bool:
        return named.get(pair[0].rpartition(".")[0], "") is None

    for layer in stack:
        for name, value in layer:
            path = value.get("class_path", named.get(name)) if isinstance(value, dict) else value
            if name in named:
                chosen = short_name(str(path)) if path else None
                if named[name] not in (None, chosen):
                    yield [(name, None)]
                named[name] = chosen
        pairs = [*layer, *waiting]
        waiting = list(filter(lacks_its_class, pairs))
        yield [pair for pair in pairs if not lacks_its_class(pair)]
    require(not waiting, f"{some(dict(waiting))} needs its class, as in --optimizer AdamW.")


def _as_config(pairs: Iterable[tuple[str, Any]]) -> str:
    config = {
        re.sub(r"^model\.", "model.init_args.", name): str(v) if isinstance(v, Path) else v
        for name, v in pairs
    }
    try:
        # With quotes and tags on every value, the text `1e3` cannot come back as a number.
        return yaml.safe_dump(config, default_style='"', sort_keys=False)
    except yaml.representer.RepresenterError as error:
        raise InputError(
            f"A recipe holds plain values only, and one is a {type(error.args[1]).__name__}. "
            "Name a class by its path."
        ) from error


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _typo(name: str, known: Iterable[str], owners: dict[str, type]) -> str | None:
    """What to say if there is no such setting. jsonargparse suggests no other."""
    section, owners = "", dict(owners)
    for part in name.removesuffix("+").split("."):
        if part not in known:
            whose = f"{owners[section].__name__} has" if section == "model" else "There is"
            prefix, close = section and f"{section}.", get_close_matches(part, list(known), n=1)
            hint = f"Did you mean {prefix}{close[0]}?" if close else "See --help-all."
            return f"{whose} no setting {prefix}{part}. {hint}"
        holder, section = owners.get(section), f"{section}.{part}".removeprefix(".")
        if holder and (parameter := parameters_of(holder).get(part)):
            owners |= dict(zip([section], _dataclasses_of(parameter), strict=False))
        if section not in owners:
            break
        known = parameters_of(owners[section]).keys() - {"self", "kwargs"}
    return None


def _dataclasses_of(parameter: inspect.Parameter) -> list[type]:
    kinds = (parameter.annotation, *get_args(parameter.annotation))
    return [kind for kind in kinds if isinstance(kind, type) and is_dataclass(kind)]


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
        for kind in _dataclasses_of(parameter) if isinstance(value, dict) else ():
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
