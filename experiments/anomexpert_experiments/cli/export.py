"""`anomexpert export`."""

from argparse import Namespace

from anomexpert.errors import require
from anomexpert.files.folders import new_folder
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.runs.exporting import export_trained
from anomexpert_experiments.runs.opening import DataOptions, default_out, open_trained
from anomexpert_experiments.studies.final_model import folds_ensemble


def main(given: Namespace) -> None:
    if (given.run / INDEX).is_file():
        trained = folds_ensemble(given.run, given.method, given.trust)
    else:
        require(not given.method, f"--method names a row of a study, and {given.run} is none.")
        trained = open_trained(given.run, given.trust, given.device)
    out = given.out or default_out(given.run, "export")
    with new_folder(out) as files:
        notes = export_trained(trained, DataOptions.of(given), files, not given.no_onnx, given.int8)
    for note in notes:
        print(note)
    print(f"Written to {out}: {', '.join(sorted(file.name for file in out.iterdir()))}.")
    print("README.md is the model card. Say there where the training data came from.")
