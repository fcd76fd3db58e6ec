"""`AnomExpertCLI`: a LightningCLI that reads presets and recipes."""

import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import Callback
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI

from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.errors import InputError, require
from anomexpert.files.folders import first_unused
from anomexpert.fitting import machine, tracking
from anomexpert.fitting.fitting import Fitting
from anomexpert.module import CaseClassifier, load
from anomexpert.presets.flags import read_flags
from anomexpert.presets.layers import Settings, default_layer, listed
from anomexpert.recipe.parsing import add_recipe_arguments, class_path_of
from anomexpert.recipe.recipe import CommandLine, Recipe


class AnomExpertCLI(LightningCLI):
    """The parser of `anomexpert fit`, and all that a `train.py` of your own needs.

        if __name__ == "__main__":
            AnomExpertCLI()

    `python train.py fit --config recipe.yaml` then trains the same model as the command does.
    `validate`, `test` and `predict` take that model as `--ckpt_path`.

    Args:
        model_class: The method, unless a config or `--model` names another.
        datamodule_class: `CaseBagDataModule`, or a subclass.
        base: The layers of settings that lie under all configs, in place of the default recipe.
        kwargs: Those of LightningCLI, such as `args`, `run` and `trainer_defaults`.

    Attributes:
        recipe: All settings.
        folder: Where `fit` writes: a new folder in `--trainer.default_root_dir`, or in `runs`.
    """

    def __init__(
        self,
        model_class: type[CaseClassifier] | None = None,
        datamodule_class: type[CaseBagDataModule] = CaseBagDataModule,
        *,
        base: Sequence[Settings] | None = None,
        **kwargs: Any,
    ) -> None:
        self._base, self._data_class = base, datamodule_class
        # The model takes the optimiser, and a checkpoint describes its model by itself.
        kwargs |= {"auto_configure_optimizers": False, "load_from_checkpoint_support": False}
        kwargs = {"save_config_callback": None, "seed_everything_default": 0, **kwargs}
        try:
            super().__init__(model_class, datamodule_class, **kwargs)
        except InputError as error:
            if kwargs.get("args") is not None:
                raise
            print(f"error: {error}", file=sys.stderr)
            raise SystemExit(2) from error

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        """`ckpt_path` is a setting of the recipe, and no checkpoint is ever allowed to run code."""
        ours = {"ckpt_path", "weights_only"}
        return {name: skipped | ours for name, skipped in LightningCLI.subcommands().items()}

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        return super().init_parser(**kwargs | {"exit_on_error": False, "allow_abbrev": False})

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """The seed is among the recipe's arguments."""

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_recipe_arguments(parser, self.trainer_class, self._data_class)

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        """As LightningCLI does, with presets, and with flags above configs wherever they stand."""
        subcommand, given = self._subcommand_of(sys.argv[1:] if args is None else args)
        configs, flags, others = ([], [given], []) if isinstance(given, dict) else read_flags(given)
        require(
            not any(argument.startswith("--print_config=") for argument in others),
            "--print_config takes no value here. It prints every setting.",
        )
        prints = "--print_config" in others
        others = [argument for argument in others if argument != "--print_config"]
        command_line = CommandLine(self._parser(subcommand), self._data_class, others)
        self.recipe = Recipe(*configs, *flags, base=self._defaults(), command_line=command_line)
        if prints:
            print(self.recipe.as_yaml())
            parser.exit()
        self.config = self.recipe.config
        if subcommand:
            self.config = Namespace({"subcommand": subcommand, subcommand: self.config})

    def _subcommand_of(self, args: Any) -> tuple[str | None, Any]:
        """The subcommand, if this CLI has any, and the arguments or the settings that follow it."""
        args = args.as_dict() if isinstance(args, Namespace) else args
        if not hasattr(self, "_subcommand_parsers"):
            return None, args
        name = (
            args.get("subcommand", next(iter(args), ""))
            if isinstance(args, dict)
            else "".join(args[:1])
        )
        if name in ("-h", "--help"):
            self.parser.parse_args([name])
        require(name in self.subcommands(), f"Begin with one of {', '.join(self.subcommands())}.")
        return name, args.get(name, {}) if isinstance(args, dict) else args[1:]

    def _defaults(self) -> list[Settings]:
        """The default recipe, and then the defaults that this CLI was given."""
        base = [default_layer()] if self._base is None else list(self._base)
        trainer = {
            n: v for n, v in self.trainer_defaults.items() if n not in ("callbacks", "logger")
        }
        own: Settings = {"trainer": trainer}
        if isinstance(self.model_class, type):
            own["model"] = class_path_of(self.model_class)
        if self.seed_everything_default:
            own["seed_everything"] = self.seed_everything_default
        return [*base, own]

    def _parse_ckpt_path(self) -> None:
        """Lightning would let the checkpoint overrule the recipe, and import what it names."""

    def instantiate_classes(self) -> None:
        self.config_init = self.parser.instantiate(self.config)
        recipe, self.datamodule = self.recipe, self.recipe.make_data()
        arguments = recipe.trainer_arguments()
        arguments["logger"] = arguments["logger"] or self.trainer_defaults.get("logger", False)
        if self.subcommand not in (None, "fit"):
            self._instantiate_for_evaluation(arguments)
            return
        require(not recipe.options.folds, "Cross-validation is the work of `anomexpert fit`.")
        self.folder = first_unused(Path(arguments["default_root_dir"] or "runs") / "run")
        self.fitting = Fitting(
            recipe,
            self.folder,
            self.datamodule,
            trainer_arguments=arguments,
            callbacks=self._own_callbacks(),
            trainer_class=self.trainer_class,
        )
        self.model, self.trainer = self.fitting.model, self.fitting.trainer

    def _instantiate_for_evaluation(self, arguments: dict[str, Any]) -> None:
        file = self.recipe.options.ckpt_path
        require(file, f"{self.subcommand} needs a trained model: give it as --ckpt_path.")
        self.model = load(str(file), self.recipe.named_modules())
        arguments["logger"] = tracking.kept_private(arguments["logger"], self.recipe.options.wandb)
        if arguments["enable_progress_bar"] is None and sys.stdout.isatty():
            arguments["enable_progress_bar"] = True
        self.trainer = machine.make_trainer(
            arguments, self._own_callbacks(), "32-true", False, self.trainer_class
        )

    def _own_callbacks(self) -> list[Callback]:
        """Those that LightningCLI adds to the callbacks of a config."""
        parser = self._parser(self.subcommand)
        callbacks = [self._get(self.config_init, key) for key in parser.callback_keys]
        if self.save_config_callback:
            arguments = self.save_config_kwargs
            callbacks.append(self.save_config_callback(parser, self.recipe.config, **arguments))
        return [*callbacks, *listed(self.trainer_defaults.get("callbacks"))]

    def fit(self, **_: Any) -> None:
        """Train, and leave the chosen epoch, calibrated, as `self.model` and in `self.folder`."""
        fitting = self.fitting
        if self.recipe.given["trainer"]["fast_dev_run"]:
            fitting.try_out()
        elif not self.trainer.is_global_zero:
            fitting.train(fitting.starting_point())
        else:
            self.datamodule.prepare(self.model.to(self.trainer.strategy.root_device))
            start = fitting.starting_point()
            self.recipe.write(self.folder / "config.yaml")
            with tracking.wandb_run_of(fitting, uuid.uuid4().hex[:12]) as mirror:
                fitting.train(start, mirror)
            fitting.keep_chosen_epoch()
            print(f"The model is {self.folder / 'best.ckpt'}.")
