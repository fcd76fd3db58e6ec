"""What a run adds to its W&B run once it has trained: its scores and its tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from anomexpert.data.cases import Case
from anomexpert.data.privacy import shown_metadata
from anomexpert.files.storage import read_table
from anomexpert.fitting.tracking import RunLogger
from anomexpert.inference.prediction_files import metadata_column

if TYPE_CHECKING:
    from wandb import Run


def log_best(run: "Run", results: dict[str, Any]) -> None:
    """W&B's own summary holds the last epoch's values, not those of the best."""
    for split in ("val", "test"):
        run.summary.update({f"best/{split}_{k}": v for k, v in results.get(split, {}).items()})
    run.summary.update({"parameters": results["parameters"]})
    if "best_epoch" in results:
        run.summary.update({"best/epoch": results["best_epoch"]})


def log_mean_curve(logger: RunLogger, histories: pd.DataFrame) -> None:
    """Of a run with folds: each epoch's mean over them."""
    rows = histories.groupby("epoch", as_index=False).mean().to_dict("records")
    logger.log_epochs([{str(name): value for name, value in row.items()} for row in rows])


def log_table(run: "Run", key: str, table: pd.DataFrame) -> None:
    import wandb

    file = wandb.Table(dataframe=table)
    # Unbound, it would also become an artifact, whose manifest gives away the run's local path.
    file.bind_to_run(run, key, step=0)
    run.log({key: file})


def log_predictions(run: "Run", file: Path, cases: Sequence[Case]) -> None:
    """Without patient ids, and without the columns that may identify someone.

    `keep_columns` puts such a column in the user's own files. It does not send it to a server.
    """
    who = pd.DataFrame({"case": c.id, "patient": c.patient, "label": c.label} for c in cases)
    metadata = pd.DataFrame([case.metadata for case in cases]).fillna("")
    shown = shown_metadata(who, metadata)
    hidden = {name for case in cases for name in case.rare}
    hidden |= {n for n in metadata.columns if n not in shown or (shown[n] != metadata[n]).any()}
    private = ["patient", *map(metadata_column, hidden)]
    log_table(run, "predictions", read_table(file).drop(columns=private, errors="ignore"))
