"""`anomexpert test`."""

from anomexpert.files.folders import new_folder
from anomexpert_experiments.cli import options, parsers
from anomexpert_experiments.runs.opening import open_trained
from anomexpert_experiments.runs.retesting import retest
from anomexpert_experiments.runs.scoring import summary


def main(arguments: list[str]) -> None:
    given, data = options.parse(parsers.test(), arguments)
    trained = open_trained(given.run, given.trust, given.device)
    out = options.out_folder(given, "test")
    with new_folder(out) as files:
        results = retest(trained, data, files)
    print(f"{summary(results)}\nWritten to {out} (metrics.json, predictions.csv)")
