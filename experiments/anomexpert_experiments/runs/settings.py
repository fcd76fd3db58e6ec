"""The settings of a run: LightningCLI, with presets and without side effects."""

import argparse
import pkgutil
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jsonargparse
import yaml
from jsonargparse.typing import ClosedUnitInterval, PositiveFloat
from lightning import Callback, Trainer, seed_everything
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from anomexpert import CaseBagDataModule, CaseClassifier
from anomexpert.data.images.cache import images_of
from anomexpert.data.images.instances import bag_width
from anomexpert.data.images.sizes import upscaled_side
from anomexpert.data.sources import PHANTOM
from anomexpert.encoders.config import PRETRAINED, RANDOM
from anomexpert.errors import InputError, require, some
from anomexpert.inference.operating_point import OperatingPoint
from anomexpert_experiments.runs import machine
from anomexpert_experiments.runs.arguments import METHODS, parser_arguments
from anomexpert_experiments.runs.blanks import require_value, require_values
from anomexpert_experiments.runs.checkpointing import Choice, DurableCheckpointIO
from anomexpert_experiments.runs.frozen_start import FrozenStart
from anomexpert_experiments.runs.records import started_precision
from anomexpert_experiments.runs.stored_data import follow_format_one
from anomexpert_experiments.runs.tracking import Tracking

TRAINER_DEFAULTS = {
    "devices": 1,
    "max_epochs": 60,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "deterministic": "warn",
}
_IMAGE_SIZE = r"""\bimage_size["']?\s*(:|=|$)"""
_ADAMS_OWN = r"--model\.(init_args\.)?(lr|weight_decay)(=|$)"


class RunSettings(LightningCLI):
    """Parses the arguments of `fit`. Nothing is built until `build` is called.

    Settings that are given the same `sources` read a source once, and not once each.
    """

    def __init__(
        self,
        arguments: Sequence[str] | dict[str, Any],
        sources: dict[str, CaseBagDataModule] | None = None,
    ) -> None:
        self._sources = {} if sources is None else sources
        with as_input_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "LightningCLI's args parameter")
            parsed = arguments if isinstance(arguments, dict) else parser_arguments(arguments)
            super().__init__(
                CaseClassifier,
                CaseBagDataModule,
                subclass_mode_model=True,
                args=parsed,
                run=False,
                seed_everything_default=0,
                trainer_class=machine.TrainerOptions,
                trainer_defaults=TRAINER_DEFAULTS,
                parser_kwargs={"prog": "anomexpert fit", "exit_on_error": False},
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        self._require_values()
        positive, rule = self.config.positive, self.config.operating_point
        self.operating_point = OperatingPoint(None if positive is None else str(positive), rule)
        require(
            self.config.trainer.val_check_interval is None,
            "The best epoch is chosen at epoch ends: leave trainer.val_check_interval unset.",
        )
        require(
            not re.search("spawn|fork|notebook", str(self.config.trainer.strategy)),
            "For several devices, leave --trainer.strategy at auto or set it to ddp.",
        )
        if not isinstance(arguments, dict) and self.config.model.init_args.get("optimizer"):
            typed = [a for a in arguments if re.match(_ADAMS_OWN, a)]
            require(
                not typed,
                f"{some(typed)} would have no effect on another optimiser. "
                "Set its own, as in --optimizer.lr 0.01.",
            )
        self._make_paths_absolute()
        if self.config.max_upscale and not isinstance(parsed, dict):
            self._fit_image_size(parsed)
        encoder = self.config.model.init_args.encoder
        if self.config.data.reading.feature_bags and encoder.feature_width is None:
            data = self.data_module()
            encoder.feature_width = bag_width(data.cohort, data.cache)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.link_arguments(
            "data", "model.init_args.class_names", self._class_names, apply_on="instantiate"
        )
        parser.add_argument(
            "--patience",
            type=int | None,
            default=20,
            help="Stop this many epochs after the chosen one.",
        )
        parser.add_argument(
            "--choose_epoch",
            type=Choice,
            default="f1",
            help="Keep the epoch with the best of this validation score, or the last one.",
        )
        parser.add_argument(
            "--max_upscale",
            type=PositiveFloat | None,
            default=None,
            help="Unless encoder.image_size is given, it is at most this multiple of the images'.",
        )
        parser.add_argument("--frozen_start", type=FrozenStart, default=FrozenStart())
        parser.add_argument(
            "--evaluate_test",
            type=bool,
            default=True,
            help="False leaves the test split untouched, as all tuning should.",
        )
        parser.add_argument(
            "--referral_accuracy",
            type=ClosedUnitInterval,
            default=0.95,
            help="Refer as uncertain so many validation cases that the rest are this accurate.",
        )
        parser.add_argument(
            "--positive",
            type=str | int | float | None,
            default=None,
            help="The class to be found, or a grade or worse. By default any anomaly.",
        )
        parser.add_argument(
            "--operating_point",
            type=str | None,
            default=None,
            help="sensitivity=0.95, specificity=0.9 or youden: a threshold for the positive class, "
            "fixed on the validation cases.",
        )
        parser.add_argument("--wandb", type=Tracking, default=Tracking())

    def instantiate_classes(self) -> None:
        """Put off until `build`."""

    def _set_seed(self) -> None:
        seed = self.config.seed_everything
        require(
            type(seed) is int and 0 <= seed < 2**32,
            "seed_everything must be a whole number from 0 to 4294967295.",
        )

    def build(self, run: Path | None = None) -> None:
        """Read the data and make the model, for the run in that folder if it has started."""
        seed_everything(self.config.seed_everything, verbose=False)
        self._run = run
        with as_input_errors():
            self.config_init = self.parser.instantiate(self.config)
        self.datamodule, self.model = self.config_init.data, self.config_init.model
        self.model.train_for(self.datamodule.target)
        self.operating_point.condition(self.model.diagnostic_task)  # It refuses an unknown class.
        # A run calibrates its best epoch, and not its last.
        self.model.calibrates_after_fit = False

    def _class_names(self, data: CaseBagDataModule) -> list[str]:
        if (read := self._sources.get(repr(self.config.data))) is not None:
            data.cache, data.cohort = read.cache, read.cohort
        if self._run is not None:
            follow_format_one(self._run, data)
        return data.class_names

    def keep_format_one_pooling(self) -> None:
        """For a run that was started before encoders had this setting."""
        self.config.model.init_args.encoder.pooling = "legacy"

    def data_module(self) -> CaseBagDataModule:
        """The data alone, without making the model."""
        key = repr(self.config.data)
        if key not in self._sources:
            self._sources[key] = data_module([{"data": self.resolved()["data"]}])
        return self._sources[key]

    def make_trainer(self, folder: Path, callbacks: list[Callback]) -> Trainer:
        options = dict(self.config_init.trainer.items(nested=False))
        options |= {
            "callbacks": [*_listed(options["callbacks"]), machine.FlushDenormals(), *callbacks],
            "plugins": [*_listed(options["plugins"]), DurableCheckpointIO()],
            "default_root_dir": folder,
            "use_distributed_sampler": False,
        }
        if options["enable_progress_bar"] is None:
            options["enable_progress_bar"] = sys.stdout.isatty()
        sees_pixels = bool(self.datamodule.augmentation) or not self.model.encoder.config.frozen
        with as_input_errors():
            return machine.make_trainer(options, started_precision(folder), sees_pixels)

    def resolved(self) -> dict[str, Any]:
        """Every setting, as plain values."""
        return dict(yaml.safe_load(self.parser.dump(self.config, skip_unset=False)))

    def _fit_image_size(self, arguments: Sequence[str]) -> None:
        """Here and not in `build`, so that the saved config and every report state the size."""
        if not any(re.search(_IMAGE_SIZE, argument) for argument in arguments):
            data, encoder = self.data_module(), self.config.model.init_args.encoder
            images, factor = images_of(data.cohort.cases), self.config.max_upscale
            encoder.image_size = upscaled_side(images, data.cache, factor, encoder.image_size)

    def _require_values(self) -> None:
        given = self.config.as_dict()
        sections = {"data": CaseBagDataModule, "trainer": machine.TrainerOptions, "wandb": Tracking}
        for section, owner in sections.items():
            require_values(given.get(section), owner, section)
        method = pkgutil.resolve_name(given["model"]["class_path"])
        require_values(given["model"].get("init_args", {}), method, "model")
        require_values(given.get("frozen_start"), FrozenStart, "frozen_start")
        for name in ("evaluate_test", "referral_accuracy", "choose_epoch"):
            require_value(given.get(name), name)

    def _make_paths_absolute(self) -> None:
        """Paths are relative to the working directory, and a saved config must work from any."""
        for key, value in self.config.items():
            is_path = key.endswith(
                ("source", "weights", "_dir", "_file", "encoder.name", "encoder", "clinical.sheet")
            )
            if is_path and isinstance(value, str) and value not in (PHANTOM, PRETRAINED, RANDOM):
                prefix = "local-dir:" if value.startswith("local-dir:") else ""
                path = Path(value.removeprefix(prefix)).expanduser()
                if path.exists() or key.endswith("_dir"):
                    self.config[key] = f"{prefix}{path.absolute()}"


def data_module(
    sections: Sequence[dict[str, Any]], overrides: Sequence[str] = ()
) -> CaseBagDataModule:
    """From stacked configs that hold only `data`, and `--data.*` arguments."""
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(CaseBagDataModule, "data")
    with as_input_errors():
        settings = parser.get_defaults()
        for section in sections:
            settings = parser.parse_object(section, settings)
        settings = parser.parse_args(overrides, settings)
        require_values(settings.as_dict().get("data"), CaseBagDataModule, "data")
        data: CaseBagDataModule = parser.instantiate(settings).data
    return data


@contextmanager
def as_input_errors() -> Iterator[None]:
    """What the parser and the Trainer say of a bad setting, without their tracebacks."""
    try:
        yield
    except (argparse.ArgumentError, MisconfigurationException, ValueError) as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        raise InputError(str(cause or _plainly(str(error)))) from error


def _plainly(message: str) -> str:
    """jsonargparse lists every type that it tried. Keep the setting, the value and the reason."""
    if unknown := re.search(r"Expected a dot import path string: (.*)", message):
        methods = ", ".join(METHODS)
        return f"There is no class {unknown[1]!r}. Give a class path, or a method: {methods}."
    noise = r"(Does not validate|Subtypes:|Errors:|Given value type|Given value: (Nest|Names|\{)|$)"
    lines = [line.strip(" -") for line in message.splitlines() if "NoneType" not in line]
    text = " ".join(dict.fromkeys(line for line in lines if not re.match(noise, line)))
    return re.sub(r"<class '(.*?)'>", r"\1", text).replace("Parser key", "Setting")[:600]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
