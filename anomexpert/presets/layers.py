"""Settings as plain nested values, merged in order: the default recipe, presets, files, flags."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from anomexpert.errors import InputError, require, some
from anomexpert.files.yaml_files import read_braces, read_yaml

Settings = dict[str, Any]
"""Nested as in a config file. Any name may be dotted, and `init_args` may be left out."""

PRESETS = Path(__file__).parent
DEFAULT_PRESET = "strong"
SECTIONS = {
    "": "RunOptions",
    "data": "CaseBagDataModule",
    "data.augmentation": "Augmentation",
    "data.clinical": "ClinicalFormat",
    "data.reading": "ImageReading",
    "data.select": "CohortRules",
    "data.sheet": "SheetFormat",
    "data.split": "SplitPlan",
    "data.target": "TargetFormat",
    "frozen_start": "FrozenStart",
    "model": "CaseClassifier",
    "model.encoder": "EncoderConfig",
    "model.encoder.readout": "Readout",
    "trainer": "Trainer",
    "wandb": "Tracking",
}
"""Each section of a config, and the class whose arguments it holds."""
# LightningCLI has these at the top level. Here the model takes them, as it does in Python.
_MODEL_PARTS = ("optimizer", "lr_scheduler")
CLASS_SETTINGS = ("model.optimizer", "model.lr_scheduler", "model.encoder.network")
"""These name a class, and hold its arguments."""


def find_config(name: str | Path, presets: Path = PRESETS, relative_to: Path = Path()) -> Path:
    """The file of that name if there is one, and otherwise the preset."""
    for file in (relative_to / Path(name).expanduser(), presets / f"{name}.yaml"):
        if file.is_file():
            return file.absolute()
    names = sorted(file.stem for file in presets.glob("*.yaml"))
    raise InputError(
        f"{str(name)!r} is neither a file nor one of the presets {some(names, limit=20)}."
    )


def with_base(config: Settings) -> list[Settings]:
    """The config, after the preset that its `base` names, if it names one."""
    if "base" not in config:
        return [config]
    file = find_config(str(config["base"]), relative_to=PRESETS)
    require(file.parent == PRESETS, f"`base` names a preset. Give {file} as another --config.")
    preset = read_yaml(file)
    return [*with_base(preset), {name: config[name] for name in config if name != "base"}]


def default_layer() -> Settings:
    return read_yaml(PRESETS / f"{DEFAULT_PRESET}.yaml")


def assignments(layer: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted name. That of the method is `model`.

    Sections are taken apart, so that they merge. Any other value replaces an earlier one whole.
    """
    for key, value in layer.items():
        name = f"{prefix}{key}".replace(".init_args", "").removesuffix(".class_path")
        if name.split(".")[0] in _MODEL_PARTS:
            name = f"model.{name}"
        is_mapping = isinstance(value, Mapping)
        if is_mapping and (name in SECTIONS or list(value) == ["init_args"] or key == "init_args"):
            yield from assignments(value, f"{name}.")
        else:
            yield name, value


def last_values(layers: Iterable[Mapping[str, Any]]) -> Settings:
    """Each setting that these layers give, under its dotted name, with the last value given."""
    return dict(pair for layer in layers for pair in assignments(layer))


def named_method(layers: Iterable[Mapping[str, Any]]) -> str:
    """The last one that these layers name, or the empty string."""
    return str(last_values(layers).get("model", ""))


def short_name(method: str) -> str:
    return method.rpartition(".")[2]


def for_method(layer: Mapping[str, Any], method: str) -> list[tuple[str, Any]]:
    """A layer's assignments, and then those that its section `methods` has for this method."""
    methods = layer.get("methods") or {}
    require(
        isinstance(methods, dict) and all(isinstance(entry, dict) for entry in methods.values()),
        "`methods` takes each method's name with its settings, as in {DSMIL: {lr: 0.001}}.",
    )
    found = [(name, value) for name, value in assignments(layer) if name != "methods"]
    for name, settings in methods.items():
        if short_name(str(name)) == short_name(method):
            found += assignments(settings, "model.")
    return found


def merged(pairs: Iterable[tuple[str, Any]]) -> Settings:
    """Nested settings in which the last assignment wins. `model` holds the method's arguments."""
    settings: Settings = {}
    for name, value in pairs:
        if name != "model":
            assign(settings, name, copy.deepcopy(value), name in CLASS_SETTINGS)
    return settings


def assign(section: Settings, name: str, value: Any, is_class: bool = False) -> None:
    """As in LightningCLI, `callbacks+` appends, and `callbacks.patience` sets the last entry's."""
    first, _, rest = name.partition(".")
    if rest:
        section.setdefault(first, None)
        assign(_entries(section, first), rest, value, is_class)
    elif first.endswith("+"):
        section[first[:-1]] = listed(section.get(first[:-1])) + listed(value)
    elif is_class and section.get(first) and value:
        section[first] = _merged_class(_spelled_out(section[first]), _spelled_out(value))
    else:
        section[first] = value


def _spelled_out(value: Any) -> Settings:
    """A class's name, its arguments, or both, as `class_path` and `init_args`."""
    if not isinstance(value, dict):
        return {"class_path": value}
    return value if "class_path" in value else {"init_args": value}


def _merged_class(earlier: Settings, later: Settings) -> Settings:
    """A class keeps the arguments that it was given, until another class is named."""
    named = {short_name(str(v["class_path"])) for v in (earlier, later) if "class_path" in v}
    arguments = (earlier.get("init_args") or {}) | (later.get("init_args") or {})
    return later if len(named) > 1 else earlier | later | {"init_args": arguments}


def _entries(holder: Any, key: str | int) -> Settings:
    """The mapping at `holder[key]` or, if that names a class, the arguments of the class."""
    value = holder[key] or {}
    if isinstance(value, str) and value.startswith("{"):
        value = read_braces(str(key), value)
    if isinstance(value, list):
        return _entries(value, -1)
    holder[key] = value = value if isinstance(value, dict) else {"class_path": value}
    entries: Settings = value.setdefault("init_args", {}) if "class_path" in value else value
    return entries


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def default_encoder(method: str) -> Settings:
    """The encoder's settings that the default recipe gives this method."""
    return dict(merged(for_method(default_layer(), method))["model"]["encoder"])


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Settings:
    """Nested settings under dotted names, down to the last level."""
    flat: Settings = {}
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= flattened(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
