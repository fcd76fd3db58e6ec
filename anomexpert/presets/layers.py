"""Settings as plain values, in layers: the default recipe, presets, files and flags."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from anomexpert.errors import InputError, require, some
from anomexpert.files.yaml_files import read_yaml

Settings = dict[str, Any]
"""Nested as in a config file. Any name may be dotted, and `init_args` may be left out."""

PRESETS = Path(__file__).parent
DEFAULT_PRESET = "strong"
SECTIONS = (
    "",
    "data",
    "data.augmentation",
    "data.clinical",
    "data.reading",
    "data.select",
    "data.sheet",
    "data.split",
    "data.target",
    "frozen_start",
    "model",
    "model.encoder",
    "model.encoder.readout",
    "trainer",
    "wandb",
)
"""The parts of a config that hold settings, as opposed to the settings themselves."""
# LightningCLI has these at the top level. Here the model takes them, as it does in Python.
MODEL_PARTS = ("optimizer", "lr_scheduler")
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
        if name.split(".")[0] in MODEL_PARTS:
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


def assign(section: Settings, name: str, value: Any) -> None:
    """Set the value at a dotted name, in nested settings that may leave out `init_args`."""
    *parents, last = name.split(".")
    for parent in parents:
        section[parent] = section.get(parent) or {}
        section = section[parent].get("init_args", section[parent])
    section[last] = value


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def default_encoder(method: str) -> Settings:
    """The encoder's settings that the default recipe gives this method."""
    settings: Settings = {}
    for name, value in for_method(default_layer(), method):
        if name.startswith("model.encoder."):
            assign(settings, name.removeprefix("model.encoder."), value)
    return settings


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Settings:
    """Nested settings under dotted names, down to the last level."""
    flat: Settings = {}
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= flattened(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
