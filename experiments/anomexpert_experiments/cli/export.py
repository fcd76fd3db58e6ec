"""`anomexpert export`."""

from anomexpert.errors import require
from anomexpert.files.folders import new_folder
from anomexpert_experiments.cli import options, parsers
from anomexpert_experiments.runs.exporting import export_trained
from anomexpert_experiments.runs.opening import open_trained
from anomexpert_experiments.studies.final_model import folds_ensemble, is_study


def main(arguments: list[str]) -> None:
    given, data = options.parse(parsers.export(), arguments)
    if is_study(given.run):
        trained = folds_ensemble(given.run, given.method, given.trust)
    else:
        require(not given.method, f"--method names a row of a study, and {given.run} is none.")
        trained = open_trained(given.run, given.trust, given.device)
    out = options.out_folder(given, "export")
    with new_folder(out) as files:
        notes = export_trained(trained, data, files, not given.no_onnx, given.int8)
    for note in notes:
        print(note)
    print(f"Written to {out}: {', '.join(sorted(file.name for file in out.iterdir()))}.")
    print("README.md is the model card. Say there where the training data came from.")
