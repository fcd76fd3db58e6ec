"""`anomexpert export`."""

from argparse import Namespace

from anomexpert.errors import require
from anomexpert.files.folders import new_folder
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.runs.exporting import export_trained, with_operating_point
from anomexpert_experiments.runs.opening import DataOptions, default_out, open_trained
from anomexpert_experiments.studies.final_model import folds_ensemble


def main(given: Namespace) -> None:
    if (given.run / INDEX).is_file():
        trained = folds_ensemble(given.run, given.method, given.trust)
    else:
        require(not given.method, f"--method names a row of a study, and {given.run} is none.")
        trained = open_trained(given.run, given.trust, given.device)
    if given.operating_point is not None:
        trained = with_operating_point(trained, given.positive, given.operating_point)
        print(trained.model.decision_rule.operating_point.in_words(trained.model.diagnostic_task))
    else:
        require(not given.positive, "--positive says what --operating_point is to find. Give both.")
    out = given.out or default_out(given.run, "export")
    with new_folder(out) as files:
        notes = export_trained(trained, DataOptions.of(given), files, not given.no_onnx, given.int8)
    for note in notes:
        print(note)
    print(f"Written to {out}: {', '.join(sorted(file.name for file in out.iterdir()))}.")
    print("README.md is the model card. Say there where the training data came from.")
