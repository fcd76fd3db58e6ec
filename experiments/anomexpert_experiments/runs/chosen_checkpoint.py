"""Scoring a checkpoint that the user names, such as one that their ModelCheckpoint wrote."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from anomexpert.errors import require
from anomexpert.saving.checkpoints import read_checkpoint
from anomexpert.training.data import OurData
from anomexpert_experiments.runs.opening import DataOptions, Trained, loaded_model, open_trained


def open_given(given: Namespace) -> Trained:
    """What `test` and `validate` score: a run, an export, or a checkpoint with or without a run."""
    folder, file = given.run, given.ckpt_path
    require(folder or file, "Give the folder of a run, or a checkpoint as --ckpt_path.")
    if folder and folder.is_file():
        require(not file, f"{folder} and --ckpt_path are two checkpoints. Give one.")
        folder, file = None, folder
    if file is None:
        return open_trained(folder, given.trust, given.device)
    if folder and str(file) in ("best", "last"):
        file = folder / f"{file}.ckpt"
    model = loaded_model(file, given.trust, given.device)
    if (run := folder or _run_around(file)) is None:
        require(
            DataOptions.of(given).names_a_source(),
            f"{file} is not the model of a finished run: `test` it with --data.source.",
        )
        if model.calibration is None:
            model.provenance.caveats.append("The checkpoint has no calibration or referral rule.")
        return Trained(model, None, {}, {})
    trained = open_trained(run, given.trust, given.device)
    if (run / "best.ckpt").is_file() and file.samefile(run / "best.ckpt"):
        return trained
    seen, of_run = model.provenance.seen_images, trained.model.provenance.seen_images
    require(
        trained.run
        and "folds" not in trained.results
        and (seen is None or (of_run is not None and seen.equal(of_run))),
        f"{file} was not trained on the cases of {run}. Give it alone, with --data.source.",
    )
    if model.calibration is None:
        # A calibration belongs to one set of weights, and only the chosen epoch was given one.
        OurData(trained.own_data(_of_own_source(given)), model).calibrate()
    epoch = read_checkpoint(file).get("epoch", -1) + 1
    results = trained.results | {"best_epoch": epoch}
    if epoch != (chosen := trained.results["best_epoch"]):
        note = f"These are the scores of epoch {epoch}. The run itself chose epoch {chosen}."
        results["caveats"] = [*results["caveats"], note]
    return replace(trained, model=model, results=results)


def _run_around(file: Path) -> Path | None:
    """The finished run in which the file lies. A fold's model is not the model of its run."""
    for folder in file.absolute().parents[:2]:
        if (folder / "metrics.json").is_file() and (folder / "config.yaml").is_file():
            return folder
    return None


def _of_own_source(given: Namespace) -> DataOptions:
    """If `test` is given another source, the calibration still needs the run's own."""
    options = DataOptions.of(given)
    is_other = options.names_a_source() or options.has_flag("split")
    return DataOptions([], []) if is_other else options
