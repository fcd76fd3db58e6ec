"""`anomexpert export`."""

from anomexpert.errors import require
from anomexpert.files.folders import new_folder
from anomexpert_experiments.cli import options
from anomexpert_experiments.runs.exporting import export_trained
from anomexpert_experiments.runs.opening import open_trained
from anomexpert_experiments.studies.final_model import folds_ensemble, is_study


def main(arguments: list[str]) -> None:
    parser = options.command_parser(
        "export", "Write a model as a folder to hand on, with no case id and no path."
    )
    options.add_run_options(parser, "a trained run, or a study for the ensemble of its folds")
    parser.add_argument("--method", metavar="NAME", help="the row of a study that has several")
    onnx = parser.add_mutually_exclusive_group()
    onnx.add_argument("--no-onnx", action="store_true", help="leave out model.onnx")
    onnx.add_argument(
        "--int8", action="store_true", help="add model-int8.onnx, checked on validation cases"
    )
    given, data = options.parse(parser, arguments)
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
