"""From what a user typed to the arguments of LightningCLI, in the order in which they apply."""

import argparse
import inspect
import pkgutil
import re
from collections.abc import Sequence
from typing import Any

import yaml

import anomexpert.model
import anomexpert_baselines
from anomexpert import CaseClassifier
from anomexpert.errors import require, some
from anomexpert.files.storage import printable
from anomexpert.files.yaml_files import read_yaml
from anomexpert_experiments.configs import find_config

DEFAULT_METHOD = "anomexpert.AnomExpert"
METHODS = {
    name: getattr(package, name)
    for package in (anomexpert.model, anomexpert_baselines)
    for name in package.__all__
}
# LightningCLI has these at the top level. Here the model takes them, as it does in Python.
_MODEL_PARTS = ("optimizer", "lr_scheduler")


def parser_arguments(typed: Sequence[str]) -> list[str]:
    """The last argument wins, and an override should beat a file wherever it is typed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    found, overrides = parser.parse_known_args(typed)
    configs = [read_yaml(find_config(name)) for name in found.config]
    named = [_method_of(config) for config in configs]
    method = _typed_method(overrides) or next(filter(None, reversed(named)), DEFAULT_METHOD)

    # As the parser's default, the class would hand its own defaults on to the next class.
    arguments, recipes = [f"--model={DEFAULT_METHOD}"], []
    for index, config in enumerate(configs):
        parts = {name: config.pop(name) for name in _MODEL_PARTS if name in config}
        recipes += _recipe_for(method, config.pop("methods", None))
        if (other := named[index]) and _short(other) != _short(method):
            _drop_defaults(config, other)
        paths = _take_odd_paths(config)
        arguments += [_as_argument(section) for section in (config, _in_model(parts)) if section]
        arguments += paths
        # A change of class would drop a recipe's settings again.
        if recipes and not any(named[index + 1 :]):
            arguments += [f"--model={method}", *map(_as_argument, recipes)]
            recipes = []
    return arguments + _mended(overrides)


def _short(method: str) -> str:
    return method.rpartition(".")[2]


def _in_model(arguments: dict[str, Any]) -> dict[str, Any]:
    return {"model": {"init_args": arguments}} if arguments else {}


def _as_argument(config: dict[str, Any]) -> str:
    return f"--config={yaml.safe_dump(config)}"


def _take_odd_paths(config: dict[str, Any], prefix: str = "--") -> list[str]:
    """Paths that are not UTF-8, as arguments: the parser's reader of YAML refuses them."""
    taken = []
    for name, value in list(config.items()):
        if isinstance(value, dict):
            taken += _take_odd_paths(value, f"{prefix}{name}.")
        elif isinstance(value, str) and printable(value) != value:
            taken.append(f"{prefix}{name}={config.pop(name)}")
    return taken


def _method_of(config: dict[str, Any]) -> str | None:
    model = config.get("model", config.get("model.class_path"))
    name = model.get("class_path") if isinstance(model, dict) else model
    return name if isinstance(name, str) else None


def _typed_method(overrides: Sequence[str]) -> str | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--model", "--model.class_path", action="append", default=[])
    values = " ".join(parser.parse_known_args(overrides)[0].model)
    # A value is a bare name, or a mapping with a class_path among its settings.
    mapped = re.findall(r"^\{\W*class_path\W+([\w.]+)", values)
    bare = [value for value in values.split() if re.fullmatch(r"[\w.]+", value)]
    return next(reversed(mapped if "{" in values else bare), None)


def _recipe_for(method: str, methods: Any) -> list[dict[str, Any]]:
    """A config's `methods` holds model settings that apply to one method alone."""
    methods = methods or {}
    require(
        isinstance(methods, dict) and all(isinstance(own, dict) for own in methods.values()),
        "`methods` takes each method's name with its settings, as in {DSMIL: {lr: 0.001}}.",
    )
    unknown = [n for n in map(str, methods) if "." not in n and n not in (*METHODS, _short(method))]
    require(not unknown, f"`methods` names {some(unknown)}. Give a method's name or a class path.")
    return [_in_model(own) for name, own in methods.items() if _short(str(name)) == _short(method)]


def _drop_defaults(config: dict[str, Any], method: str) -> None:
    """A run's config.yaml spells out its method's defaults, which are not meant for another."""
    model = config.get("model")
    given = model.get("init_args") if isinstance(model, dict) else None
    try:
        classes = inspect.getmro(METHODS.get(method) or pkgutil.resolve_name(method))
    except (ImportError, AttributeError, ValueError):
        return  # The parser will say that there is no such class.
    if isinstance(given, dict) and CaseClassifier in classes:
        for own in classes[: classes.index(CaseClassifier)]:
            for name, parameter in inspect.signature(own).parameters.items():
                if name in given and given[name] == parameter.default:
                    del given[name]


def _mended(overrides: Sequence[str]) -> list[str]:
    joined = "\0".join(overrides)
    joined = re.sub(rf"(^|\0)--(?=({'|'.join(_MODEL_PARTS)})\b)", r"\1--model.", joined)
    # jsonargparse turns a null that lies this deep in a model into the text "None".
    deep_null = r"(--model\.(?:init_args\.)?encoder)\.(\w+)[=\0]null(?=\0|$)"
    return re.sub(deep_null, r'\1={"\2": null}', joined).split("\0") if overrides else []
