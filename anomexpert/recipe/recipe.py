"""`Recipe`: from presets, files and overrides to the data and the model that they describe."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import timm
import yaml
from jsonargparse import ArgumentParser, Namespace
from lightning import Trainer, seed_everything

from anomexpert import upgrade
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.images.cache import images_of
from anomexpert.data.images.instances import bag_width
from anomexpert.data.images.sizes import upscaled_side
from anomexpert.data.sources import PHANTOM
from anomexpert.encoders.config import PRETRAINED, RANDOM
from anomexpert.errors import require, some
from anomexpert.files.storage import write_text
from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.module import CaseClassifier
from anomexpert.presets import layers
from anomexpert.presets.flags import RECIPE_KEYS
from anomexpert.presets.layers import Settings
from anomexpert.presets.options import FrozenStart, RunOptions, Tracking
from anomexpert.recipe.choosing import choice_of_checkpoint
from anomexpert.recipe.parsing import (
    as_input_errors,
    as_plain_values,
    parsed,
    recipe_parser,
    require_values,
)
from anomexpert.recipe.stack import Config, assignments_for, method_class, read_layers, with_default
from anomexpert.tasks.target import REGRESSION

_PATHS = (
    "source",
    "weights",
    "ckpt_path",
    "_dir",
    "_file",
    "encoder.name",
    "encoder",
    "clinical.sheet",
    "sheet.labels",
)


@dataclass(frozen=True)
class CommandLine:
    """What a user's own `AnomExpertCLI` can change about the parsing of a recipe."""

    parser: ArgumentParser
    datamodule_class: type[CaseBagDataModule] = CaseBagDataModule
    other_arguments: Sequence[str] = ()
    """The flags that are no settings of a recipe, such as `--ckpt_path`."""


class Recipe:
    """The settings of a run, as `anomexpert fit` takes them.

        recipe = Recipe("paper-vit-tiny", {"data.source": "exams.csv", "model.top_k": 2})
        data = recipe.make_data()
        model = recipe.make_model(data)

    Args:
        configs: Presets, YAML files and dicts, of which a later one wins.
        base: What lies under them, in place of the default recipe.
        sources: Recipes that are given the same dict read a source once, and not once each.
        command_line: That of the `AnomExpertCLI` for which this recipe is parsed.
    """

    def __init__(
        self,
        *configs: Config,
        base: Sequence[Settings] | None = None,
        sources: dict[str, CaseBagDataModule] | None = None,
        command_line: CommandLine | None = None,
    ) -> None:
        stack = with_default(read_layers(configs), base)
        self._sources = {} if sources is None else sources
        self.command_line = command_line or CommandLine(recipe_parser())
        self.method = method_class(layers.named_method(stack))
        assigned = [list(assignments_for(self.method, layer)) for layer in stack]
        self._has_image_size = any("model.encoder.image_size" in dict(a) for a in assigned)
        owners = {"model": self.method, "data": self.command_line.datamodule_class}
        owners |= {"trainer": Trainer, "": RunOptions}
        parser, other_arguments = self.command_line.parser, self.command_line.other_arguments
        self.config = parsed(parser, assigned, owners, other_arguments)
        """As the parser gives it, with any arguments that a user has added to that parser."""
        self._complete(chooses=bool(configs))
        dumped = as_plain_values(parser, self.config)
        self.given: Settings = {name: dumped[name] for name in RECIPE_KEYS}
        """Every setting as a plain value. Unlike `settings`, it does not depend on the data."""
        for section, owner in owners.items():
            values = self.given.get(section, self.given)
            require_values(values.get("init_args", values), owner, section and f"{section}.")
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
        """A config for this recipe. It leaves the image size open, if that follows the data.

        Its `model`, `data` and `trainer` are complete, and a stock LightningCLI accepts them.
        """
        data = self.given["data"]
        has_bags = data["reading"]["feature_bags"] and data["source"] != PHANTOM
        settings = copy.deepcopy(self.settings if has_bags else self.given)
        if self.options.max_upscale and not self._has_image_size:
            del settings["model"]["init_args"]["encoder"]["image_size"]
        if settings["trainer"]["precision"] == "auto":  # Lightning has no such precision.
            settings["trainer.precision"] = settings["trainer"].pop("precision")
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)

    def write(self, file: Path) -> None:
        """Store `settings`, as a config that says of which format it is."""
        config = yaml.safe_dump(self.settings, sort_keys=False, allow_unicode=True)
        write_text(file, f"{upgrade.CONFIG_HEADER}{upgrade.RUN_FORMAT}\n{config}")

    def named_modules(self) -> list[str]:
        """Those of its method and its network, which its user has shown that they trust."""
        network = self.given["model"]["init_args"]["encoder"]["network"]
        paths = [network["class_path"].rpartition(".")[0]] if network else []
        return [self.method.__module__, *paths]

    @property
    def source(self) -> CaseBagDataModule:
        """The data, for looking at its cases. Train on that of `make_data`."""
        key = repr(self.given["data"])
        if key not in self._sources:
            self._sources[key] = self._new_data()
        return self._sources[key]

    def make_data(self) -> CaseBagDataModule:
        seed_everything(self.options.seed_everything, verbose=False)
        data = self._new_data()
        data.cache, data.cohort = self.source.cache, self.source.cohort
        return data

    def make_model(self, data: CaseBagDataModule) -> CaseClassifier:
        """An untrained model for the classes of `data`, with the recipe's seed."""
        for name in ("image_size", "feature_width"):
            value = self.settings["model"]["init_args"]["encoder"][name]
            self.config.model.init_args.encoder[name] = value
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

    def _new_data(self) -> CaseBagDataModule:
        with as_input_errors():
            return self.command_line.datamodule_class(**vars(self._instantiated("data")))

    def _instantiated(self, section: str) -> Any:
        alone = Namespace({section: self.config[section]})
        return self.command_line.parser.instantiate(alone)[section]

    def _complete(self, chooses: bool) -> None:
        """State what follows from other settings, so that no stored recipe needs a later default.

        Args:
            chooses: Whether a ModelCheckpoint sets `choose_epoch`. A stored recipe keeps its own.
        """
        config = self.config
        is_frozen = config.model.init_args.encoder.frozen
        if config.model.init_args.get("lr", 0) is None:
            config.model.init_args.lr = self.method.default_lr(is_frozen)
        if config.data.augment is None:
            config.data.augment = not is_frozen
        if chooses and config.trainer.callbacks:
            callbacks = layers.listed(self.trainer_arguments()["callbacks"])
            config.choose_epoch = choice_of_checkpoint(callbacks, config.choose_epoch)
        if config.data.target.kind == REGRESSION:
            # A preset may ask for these, and a number has no classes to weigh or to score.
            if config.choose_epoch in ("f1", "auc"):
                config.choose_epoch = "loss"
            if config.model.init_args.get("class_weighted"):
                config.model.init_args.class_weighted = False
        for name, value in config.items():
            is_ours = name.partition(".")[0] in RECIPE_KEYS
            if is_ours and name.endswith(_PATHS) and isinstance(value, str):
                config[name] = _absolute(name, value)


def _absolute(name: str, text: str) -> str:
    """Paths are relative to the working directory, and a saved config must work from any.

    A name stays a name, even if a folder here happens to be called the same.
    """
    is_name = text in (PHANTOM, PRETRAINED, RANDOM) or (
        name.endswith("encoder.name") and _is_timm_name(text.removeprefix("timm/"))
    )
    prefix = "local-dir:" if text.startswith("local-dir:") else ""
    path = Path(text.removeprefix(prefix)).expanduser()
    is_path = not is_name and (path.exists() or name.endswith("_dir"))
    return f"{prefix}{path.absolute()}" if is_path else text


def _is_timm_name(text: str) -> bool:
    return text in timm.list_pretrained() if "." in text else bool(timm.is_model(text))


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
    typed = layers.last_values(config for config in configs if isinstance(config, dict))
    require(
        "trainer.limit_test_batches" not in typed,
        "A run scores all of its test cases or none: use --evaluate_test false.",
    )
    of_adam = [name for name in ("model.lr", "model.weight_decay") if name in typed]
    require(
        not (of_adam and settings["model"]["init_args"].get("optimizer")),
        f"{some(of_adam)} would have no effect on another optimiser. "
        "Set that optimiser's, as in --optimizer.lr 0.01.",
    )
