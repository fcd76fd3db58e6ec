"""`anomexpert test`."""

from anomexpert.files.folders import new_folder
from anomexpert_experiments.cli import options, parsers
from anomexpert_experiments.reports.accuracy.writing import FILES, write_report
from anomexpert_experiments.runs.opening import open_trained
from anomexpert_experiments.runs.retesting import retest
from anomexpert_experiments.runs.scoring import summary


def main(arguments: list[str]) -> None:
    given, data = options.parse(parsers.test(), arguments)
    trained = open_trained(given.run, given.trust, given.device)
    out = options.out_folder(given, "test")
    with new_folder(out) as files:
        results = retest(trained, data, files)
    print(summary(results))
    print(f"\n{write_report(out)}\n")
    print(f"Written to {out} ({FILES}, metrics.json, predictions.csv)")
