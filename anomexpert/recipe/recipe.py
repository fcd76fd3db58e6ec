"""`Recipe`: from presets, files and overrides to the data and the model that they describe."""

import copy
import pkgutil
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Trainer, seed_everything

from anomexpert import upgrade
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.images.cache import images_of
from anomexpert.data.images.instances import bag_width
from anomexpert.data.images.sizes import upscaled_side
from anomexpert.data.sources import PHANTOM
from anomexpert.encoders.config import PRETRAINED, RANDOM
from anomexpert.errors import InputError, first_line, require, some
from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.novelty import DEFAULT_OPERATING_POINT
from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.module import CaseClassifier
from anomexpert.presets import layers
from anomexpert.presets.layers import Settings
from anomexpert.presets.names import packaged_methods, require_known_names
from anomexpert.presets.options import FrozenStart, RunOptions, Tracking
from anomexpert.recipe.parsing import (
    as_input_errors,
    data_module,
    parameters_of,
    recipe_parser,
    require_values,
)
from anomexpert.tasks.target import NOVELTY
from anomexpert.trust import OWN_PACKAGES

Config = str | Path | Settings

_FOR_NOVELTY: Settings = {
    "model": "anomexpert.model.novelty.NoveltyDetector",
    "operating_point": DEFAULT_OPERATING_POINT,
    "trainer.max_epochs": 1,
}
_PATHS = (
    "source",
    "weights",
    "_dir",
    "_file",
    "encoder.name",
    "encoder",
    "clinical.sheet",
    "sheet.labels",
)


class Recipe:
    """The settings of a run, as `anomexpert fit` takes them.

        recipe = Recipe("paper-vit-tiny", {"data.source": "exams.csv", "model.top_k": 2})
        data = recipe.make_data()
        model = recipe.make_model(data)

    Args:
        configs: Presets, YAML files and dicts, of which a later one wins.
        base: What lies under them, in place of the default recipe.
        sources: Recipes that are given the same dict read a source once, and not once each.
    """

    def __init__(
        self,
        *configs: Config,
        base: Sequence[Settings] | None = None,
        sources: dict[str, CaseBagDataModule] | None = None,
    ) -> None:
        given = read_layers(configs)
        stack = [*_base_under(given, base), *given]
        require_known_names(stack)
        self._sources = {} if sources is None else sources
        self.method = _method_class(layers.named_method(stack))
        pairs = [pair for layer in stack for pair in _assignments_for(self.method, layer)]
        self._has_image_size = "model.encoder.image_size" in dict(pairs)
        self._config = self._parsed(layers.merged(pairs))
        self.given: Settings = yaml.safe_load(recipe_parser().dump(self._config, skip_unset=False))
        """Every setting as a plain value. Unlike `settings`, it does not depend on the data."""
        sections = {"frozen_start": FrozenStart, "wandb": Tracking}
        self.options = RunOptions(
            **{field.name: self.given[field.name] for field in fields(RunOptions)}
            | {name: kind(**self.given[name]) for name, kind in sections.items()}
        )
        _refuse_settings_without_effect(self.given, configs)

    @cached_property
    def settings(self) -> Settings:
        """What a run stores: `given`, with the sizes of images and batches that suit the data."""
        settings = copy.deepcopy(self.given)
        settings["data"]["batch_size"] = settings["data"]["batch_size"] or self.source.batch_size
        encoder = settings["model"]["init_args"]["encoder"]
        if settings["data"]["reading"]["feature_bags"]:
            width = encoder["feature_width"] or bag_width(self.source.cohort, self.source.cache)
            encoder["feature_width"] = width
        elif (factor := self.options.max_upscale) and not self._has_image_size:
            images, largest = images_of(self.source.cohort.cases), encoder["image_size"]
            encoder["image_size"] = upscaled_side(images, self.source.cache, factor, largest)
        return settings

    def as_yaml(self) -> str:
        """A config for this recipe. It leaves the image size open, if that follows the data."""
        settings = copy.deepcopy(self.given)
        if self.options.max_upscale and not self._has_image_size:
            del settings["model"]["init_args"]["encoder"]["image_size"]
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)

    @property
    def source(self) -> CaseBagDataModule:
        """The data, for looking at its cases. Train on that of `make_data`."""
        key = repr(self.given["data"])
        if key not in self._sources:
            self._sources[key] = data_module(self.given)
        return self._sources[key]

    def make_data(self) -> CaseBagDataModule:
        seed_everything(self.options.seed_everything, verbose=False)
        data = data_module(self.given)
        data.cache, data.cohort = self.source.cache, self.source.cohort
        return data

    def make_model(self, data: CaseBagDataModule) -> CaseClassifier:
        """An untrained model for the classes of `data`, with the recipe's seed."""
        for name in ("image_size", "feature_width"):
            value = self.settings["model"]["init_args"]["encoder"][name]
            self._config.model.init_args.encoder[name] = value
        seed_everything(self.options.seed_everything, verbose=False)
        with as_input_errors():
            arguments = self._instantiated("model").init_args
            model = self.method(class_names=data.class_names, **vars(arguments))
        model.train_for(data.target)
        positive = None if self.options.positive is None else str(self.options.positive)
        point = OperatingPoint(positive, self.options.operating_point)
        point.condition(model.diagnostic_task)  # It refuses an unknown class.
        model.decision_rule = DecisionRule(None, point, self.options.referral_accuracy)
        return model

    def trainer_arguments(self) -> dict[str, Any]:
        """For a Lightning Trainer, once a `precision` of `auto` has been replaced."""
        with as_input_errors():
            return dict(vars(self._instantiated("trainer")))

    def _instantiated(self, section: str) -> Any:
        return recipe_parser().instantiate(Namespace({section: self._config[section]}))[section]

    def _parsed(self, settings: Settings) -> Any:
        arguments = settings.pop("model", {})
        require_values(settings, RunOptions, "")
        require_values(settings.get("data", {}), CaseBagDataModule, "data.")
        require_values(settings.get("trainer", {}), Trainer, "trainer.")
        require_values(arguments, self.method, "model.")
        model = {"class_path": _class_path(self.method), "init_args": arguments}
        with as_input_errors():
            config = recipe_parser().parse_object(settings | {"model": model})

        # A stored recipe states these too, so that it never depends on a later default.
        is_frozen = config.model.init_args.encoder.frozen
        if config.model.init_args.get("lr", 0) is None:
            config.model.init_args.lr = self.method.default_lr(is_frozen)
        if config.data.augment is None:
            config.data.augment = not is_frozen
        for name, value in config.items():
            if name.endswith(_PATHS) and isinstance(value, str):
                config[name] = _absolute(value, must_exist=not name.endswith("_dir"))
        return config


def read_layers(configs: Sequence[Config]) -> list[Settings]:
    """What each config holds. A run's `config.yaml` is brought up to date."""
    return [
        layer
        for config in configs
        for layer in layers.with_base(
            config if isinstance(config, dict) else upgrade.read_config(layers.find_config(config))
        )
    ]


def _base_under(given: Sequence[Settings], base: Sequence[Settings] | None) -> list[Settings]:
    default = [layers.default_layer()]
    if base is not None and base != default:
        return list(base)
    asked = layers.last_values(given)
    if asked.get("data.target.kind") == NOVELTY:
        return [*default, _FOR_NOVELTY]
    has_network = asked.get("model.encoder.network")
    if not (has_network or asked.get("model.encoder.train_from")):
        return default
    # Either setting asks for a backbone that trains, and the default recipe's does not.
    encoder: Settings = {"frozen": False}
    # A frozen start is the default recipe itself, so it keeps the read-out of a packaged backbone.
    if has_network or not asked.get("frozen_start.epochs"):
        encoder["readout"] = None
    return [*default, {"model.encoder": encoder}]


def _method_class(name: str) -> type[CaseClassifier]:
    try:
        method = pkgutil.resolve_name(packaged_methods().get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the method {name}: {first_line(error)}") from error
    if not (isinstance(method, type) and issubclass(method, CaseClassifier)):
        raise InputError(f"{name} is no method, since it is not a subclass of CaseClassifier.")
    return method


def _class_path(method: type) -> str:
    is_packaged = method.__module__.split(".")[0] in OWN_PACKAGES
    defined_at = f"{method.__module__}.{method.__qualname__}"
    return packaged_methods().get(method.__name__, defined_at) if is_packaged else defined_at


def _assignments_for(method: type[CaseClassifier], layer: Settings) -> Iterator[tuple[str, Any]]:
    """A layer that names another method keeps only the settings that all methods have.

    A run's config spells out its method's defaults, which are not meant for another either.
    """
    named = layers.named_method([layer])
    owner = _method_class(named) if named else method
    shared, of_owner = parameters_of(CaseClassifier), parameters_of(owner)

    def is_for_owner_alone(name: str, value: Any) -> bool:
        argument = name.split(".")[1]
        if argument not in shared:
            return True
        return bool(value == of_owner[argument].default != shared[argument].default)

    for name, value in layers.assignments(layer):
        is_foreign = owner is not method and name.startswith("model.")
        if name != "methods" and not (is_foreign and is_for_owner_alone(name, value)):
            yield name, value
    yield from layers.for_method({"methods": layer.get("methods")}, method.__name__)


def _absolute(text: str, must_exist: bool) -> str:
    """Paths are relative to the working directory, and a saved config must work from any."""
    prefix = "local-dir:" if text.startswith("local-dir:") else ""
    path = Path(text.removeprefix(prefix)).expanduser()
    is_path = text not in (PHANTOM, PRETRAINED, RANDOM) and (path.exists() or not must_exist)
    return f"{prefix}{path.absolute()}" if is_path else text


def _refuse_settings_without_effect(settings: Settings, configs: Sequence[Config]) -> None:
    trainer = settings["trainer"]
    require(
        trainer["val_check_interval"] is None,
        "The best epoch is chosen at epoch ends: leave trainer.val_check_interval unset.",
    )
    require(
        not re.search("spawn|fork|notebook", str(trainer["strategy"])),
        "For several devices, leave --trainer.strategy at auto or set it to ddp.",
    )
    # Only flags are refused. A preset or a file may hold these settings for the default, Adam.
    overrides = [config for config in configs if isinstance(config, dict)]
    of_adam = [n for n in ("model.lr", "model.weight_decay") if n in layers.last_values(overrides)]
    require(
        not (of_adam and settings["model"]["init_args"].get("optimizer")),
        f"{some(of_adam)} would have no effect on another optimiser. "
        "Set that optimiser's, as in --optimizer.lr 0.01.",
    )
