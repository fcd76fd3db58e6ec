"""The W&B mirror of a run's files. It gets settings and numbers: no image, case id or path."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from anomexpert.data.cases import Case
from anomexpert.errors import InputError, first_line
from anomexpert.files.storage import read_table
from anomexpert.inference.prediction_files import metadata_column
from anomexpert.presets.layers import flattened
from anomexpert.presets.options import Tracking
from anomexpert_experiments.records.reading import encoder_name
from anomexpert_experiments.runs.checkpointing import EpochRecorder

if TYPE_CHECKING:
    from wandb import Run


@contextmanager
def wandb_run(
    tracking: Tracking, folder: Path, run_id: str, name: str, config: dict[str, Any]
) -> Iterator["Run | None"]:
    """The one W&B run of `folder`. A second call replaces it offline, and continues it online."""
    if tracking.mode == "disabled":
        yield None
        return
    import wandb

    for earlier in (folder / "wandb").glob(f"offline-run-*-{run_id}"):
        shutil.rmtree(earlier)
    try:
        run = wandb.init(
            mode=tracking.mode,
            dir=folder,
            id=run_id,
            resume="allow" if tracking.mode == "online" else None,
            project=project_name(tracking.project),
            entity=tracking.entity,
            group=tracking.study,
            job_type=config.get("variant", name)[:64],
            name=name,
            config=config,
            # By default W&B records the console, the command and its path, the host and packages.
            settings=wandb.Settings(
                silent=True,
                console="off",
                host="anomexpert",
                program="anomexpert",
                disable_git=True,
                disable_code=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            ),
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B did not start: {first_line(error).rstrip('.')}. Check `wandb login`, "
            "--wandb.entity and --wandb.project, or stay offline."
        ) from error
    # Not `with run`, which prints a traceback for any error, also a user's mistake.
    try:
        yield run
    except BaseException:
        # A scheduler's SIGTERM has ended W&B's process too, and that must not hide the reason.
        with suppress(ConnectionError):
            run.finish(1)
        raise
    run.finish()


def project_name(asked: str) -> str:
    """Without the characters that W&B refuses."""
    return re.sub(r"[/\\#?%:]", "-", asked)


def public_settings(resolved: dict[str, Any]) -> dict[str, Any]:
    """The numbers and switches of a run. Free text is left out, since it can be a path or an id."""
    model = resolved["model"]["init_args"]
    # Deeper down lie mappings, whose keys and numbers are the user's labels, sites or patients.
    data = {k: v for k, v in flattened(resolved["data"], "data.").items() if k.count(".") <= 2}
    flat = flattened(model) | data
    # W&B reads a dot as a level of nesting.
    return {key.replace(".", "_"): v for key, v in flat.items() if isinstance(v, int | float)} | {
        "method": resolved["model"]["class_path"].rpartition(".")[2],
        "encoder_name": encoder_name(model["encoder"]),
        "seed": resolved["seed_everything"],
        "epochs": resolved["trainer"]["max_epochs"],
    }


def log_best(run: "Run", results: dict[str, Any]) -> None:
    """W&B's own summary holds the last epoch's values, not those of the best."""
    for split in ("val", "test"):
        run.summary.update({f"best/{split}_{k}": v for k, v in results.get(split, {}).items()})
    run.summary.update({"parameters": results["parameters"]})
    if "best_epoch" in results:
        run.summary.update({"best/epoch": results["best_epoch"]})


def log_mean_curve(run: "Run", histories: pd.DataFrame) -> None:
    """Of a run with folds: each epoch's mean over them."""
    run.define_metric("*", step_metric="epoch")
    for row in histories.groupby("epoch", as_index=False).mean().to_dict("records"):
        run.log({str(name): value for name, value in row.items()})


def log_table(run: "Run", key: str, table: pd.DataFrame) -> None:
    import wandb

    file = wandb.Table(dataframe=table)
    # Unbound, it would also become an artifact, whose manifest gives away the run's local path.
    file.bind_to_run(run, key, step=0)
    run.log({key: file})


def log_predictions(run: "Run", file: Path, cases: Sequence[Case]) -> None:
    """Without patient ids, and without the columns in which any text is rare."""
    private = {"patient", *(metadata_column(name) for case in cases for name in case.rare)}
    log_table(run, "predictions", read_table(file).drop(columns=[*private], errors="ignore"))


class CurveMirror(Checkpoint):
    """Sends the recorder's epochs to W&B. Lightning calls a `Checkpoint` once all is logged."""

    def __init__(self, run: "Run", recorder: EpochRecorder) -> None:
        self.run, self.recorder = run, recorder
        # The server can be ahead of the checkpoint that a run resumes from.
        self._sent = int(run.summary.get("epoch", -1)) if run.resumed else -1
        run.define_metric("*", step_metric="epoch")
        self._send()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._send()

    def _send(self) -> None:
        for row in self.recorder.history:
            if row["epoch"] > self._sent:
                self.run.log(dict(row))
                self._sent = int(row["epoch"])
