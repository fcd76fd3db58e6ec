"""`anomexpert test`."""

from anomexpert.files.folders import new_folder
from anomexpert_experiments.cli import options
from anomexpert_experiments.runs.opening import open_trained
from anomexpert_experiments.runs.retesting import retest
from anomexpert_experiments.runs.scoring import summary


def main(arguments: list[str]) -> None:
    parser = options.command_parser(
        "test",
        "Score a run on its test split. With --data.source OTHER, score the test split of that "
        "source, or all of it if it has no splits.",
    )
    options.add_run_options(parser, "the folder of a trained run, or an export")
    given, data = options.parse(parser, arguments)
    trained = open_trained(given.run, given.trust, given.device)
    out = options.out_folder(given, "test")
    with new_folder(out) as files:
        results = retest(trained, data, files)
    print(f"{summary(results)}\nWritten to {out} (metrics.json, predictions.csv)")
