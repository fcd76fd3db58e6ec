"""W&B through Lightning's logger. It gets settings and numbers: no image, case id or path."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger

from anomexpert.data.cases import is_synthetic
from anomexpert.errors import InputError, first_line, require
from anomexpert.fitting.checkpointing import EpochRecorder
from anomexpert.fitting.public_settings import public_settings
from anomexpert.presets.layers import listed
from anomexpert.presets.options import Tracking

if TYPE_CHECKING:
    from anomexpert.fitting.fitting import Fitting

# By default W&B records the console, the command and its path, the host and its packages.
PRIVATE_SETTINGS = {
    "silent": True,
    "console": "off",
    "host": "anomexpert",
    "program": "anomexpert",
    "disable_git": True,
    "disable_code": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}
_BY_EPOCH = ("train/", "val/")

messages = logging.getLogger(__name__)


class PrivateLogger(WandbLogger):
    """Of the settings, it sends only the config that it is given."""

    def __init__(self, save_dir: str | Path | None, **arguments: Any) -> None:
        arguments["settings"] = PRIVATE_SETTINGS
        # W&B's own process writes the files, and it may have started in another directory.
        super().__init__(save_dir=Path(save_dir or ".").absolute(), **arguments)
        del self._wandb_init["anonymous"]  # Lightning passes it, and W&B warns that it is obsolete.

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """After a user's `save_hyperparameters()`, Lightning would send the labels and paths."""


class RunLogger(PrivateLogger):
    """Logs the rows of `history.csv` as they are, each once, also if the run is resumed.

    What else a Trainer logs, such as the rates of a `LearningRateMonitor`, goes by its step.
    """

    _last_epoch = -1

    def follow(self, trainer: Trainer, recorder: EpochRecorder) -> None:
        """Become one of this Trainer's loggers, and send the epochs that there are already."""
        others = [logger for logger in trainer.loggers if not isinstance(logger, DummyLogger)]
        trainer.loggers = [*others, self]
        trainer.callbacks.append(_SendEpochs(self, recorder))  # type: ignore[attr-defined]
        self.log_epochs(recorder.history)

    def log_epochs(self, rows: list[dict[str, float]]) -> None:
        for row in rows:
            if row["epoch"] > self._last_epoch:
                if self._last_epoch <= 0:
                    for name in row.keys() - {"epoch"}:
                        self.experiment.define_metric(name, step_metric="epoch")
                super().log_metrics(row)
                self._last_epoch = int(row["epoch"])

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        others = {n: v for n, v in metrics.items() if n != "epoch" and not n.startswith(_BY_EPOCH)}
        if others:
            super().log_metrics(others, step)


class _SendEpochs(Checkpoint):
    """Lightning calls a `Checkpoint` last, so the recorder has the epoch's row by then."""

    def __init__(self, logger: RunLogger, recorder: EpochRecorder) -> None:
        self.logger, self.recorder = logger, recorder

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.logger.log_epochs(self.recorder.history)


def loggers_of(arguments: dict[str, Any], folder: Path) -> tuple[Any, WandbLogger | None]:
    """A Trainer's `logger` without a user's `WandbLogger`, and that one, for `wandb_run`."""
    given = [CSVLogger(folder)] if arguments["logger"] is True else listed(arguments["logger"])
    of_wandb = [logger for logger in given if isinstance(logger, WandbLogger)]
    require(len(of_wandb) < 2, "A run is one W&B run: give only one WandbLogger.")
    others: list[Logger] = [logger for logger in given if logger not in of_wandb]
    # A LearningRateMonitor insists on a logger. Its rates reach history.csv without one.
    stand_in = DummyLogger() if arguments["callbacks"] else False
    return others or stand_in, next(iter(of_wandb), None)


def wandb_run_of(fitting: "Fitting", run_id: str) -> AbstractContextManager[RunLogger | None]:
    """The W&B run of a training, with its name and its config."""
    options, synthetic = fitting.recipe.options.wandb, is_synthetic(fitting.data.cases)
    config = public_settings(fitting.recipe.settings, fitting.trainer) | {"synthetic": synthetic}
    config |= {"study": options.study, "variant": options.variant or config["method"]}
    # The setting only allows bfloat16. The backbone and the device decide.
    config["encoder_precision"] = "bfloat16" if fitting.model.encoder.uses_bfloat16 else "float32"
    name = f"{config['variant']}, seed {config['seed']}{' (synthetic)' if synthetic else ''}"
    return wandb_run(options, fitting.folder, run_id, name, config, fitting.users_wandb)


@contextmanager
def wandb_run(
    tracking: Tracking,
    folder: Path,
    run_id: str,
    name: str,
    config: dict[str, Any],
    users_logger: WandbLogger | None = None,
) -> Iterator[RunLogger | None]:
    """The one W&B run of `folder`. A second call replaces it offline, and continues it online.

    The arguments of `users_logger` beat those of `tracking`. In a sweep, the agent sets the id.
    """
    arguments = {
        "mode": tracking.mode,
        "id": run_id,
        "project": project_name(tracking.project),
        "entity": tracking.entity,
        "group": tracking.study,
        "job_type": config.get("variant", name)[:64],
        "name": tracking.name or name,
        "tags": tracking.tags,
    } | (_arguments_of(users_logger, tracking) if users_logger else {})
    if _is_switched_off(tracking) or arguments["mode"] == "disabled":
        yield None
        return
    import wandb

    if "WANDB_SWEEP_ID" in os.environ and wandb.run is None:
        arguments["id"] = os.environ.get("WANDB_RUN_ID", arguments["id"])
    for earlier in (folder / "wandb").glob(f"offline-run-*-{arguments['id']}"):
        shutil.rmtree(earlier)
    folder.mkdir(parents=True, exist_ok=True)
    arguments |= {
        "config": config | dict(arguments.get("config") or {}),
        "resume": "allow" if arguments["mode"] == "online" else None,
    }
    logger = RunLogger(save_dir=folder, **arguments)
    try:
        # Lightning would take over a run that a notebook has open, which may be online.
        if wandb.run is not None:
            logger._wandb_init["reinit"] = "create_new"
            logger._experiment = wandb.init(**logger._wandb_init)
        run = logger.experiment
    except wandb.Error as error:
        raise InputError(
            f"W&B did not start: {first_line(error).rstrip('.')}. Check `wandb login`, "
            "--wandb.entity and --wandb.project, or stay offline."
        ) from error
    if run.resumed:  # The server can be ahead of the checkpoint that a run resumes from.
        logger._last_epoch = int(run.summary.get("epoch", -1))
    # Lightning never finishes a run. `with run` would, but prints a traceback for any mistake.
    try:
        yield logger
    except BaseException:
        # A scheduler's SIGTERM has ended W&B's process too, and that must not hide the reason.
        with suppress(ConnectionError):
            run.finish(1)
        raise
    run.finish()


def kept_private(given: Any, tracking: Tracking) -> Any:
    """The `logger` of a Trainer that only evaluates. A `WandbLogger` behaves as in training."""
    loggers = []
    for logger in listed(given):
        if not isinstance(logger, WandbLogger):
            loggers.append(logger)
        elif not _is_switched_off(tracking):
            arguments = {"project": project_name(tracking.project), "entity": tracking.entity}
            arguments |= _arguments_of(logger, tracking)
            loggers.append(PrivateLogger(save_dir=logger.save_dir, **arguments))
    return given if given is True else loggers or False


def _is_switched_off(tracking: Tracking) -> bool:
    return "disabled" in (tracking.mode, os.environ.get("WANDB_MODE"))


def _arguments_of(logger: WandbLogger, tracking: Tracking) -> dict[str, Any]:
    """Those that its user gave. Naming a logger does not by itself send anything."""
    unset = (None, "lightning_logs")
    given = {n: v for n, v in logger._wandb_init.items() if v not in unset and n != "dir"}
    is_asked = "online" in (tracking.mode, os.environ.get("WANDB_MODE"))
    mode = "online" if is_asked and not logger._offline else "offline"
    if not (is_asked or logger._offline or "mode" in given):
        messages.info(
            "The WandbLogger stays offline. To send what it logs, add --wandb.mode online."
        )
    return {"mode": mode, "prefix": logger._prefix, "log_model": logger._log_model} | given


def project_name(asked: str) -> str:
    """Without the characters that W&B refuses."""
    return re.sub(r"[/\\#?%:]", "-", asked)
