"""`anomexpert test`."""

from argparse import Namespace

from anomexpert.files.folders import new_folder
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.writing import FILES, write_report
from anomexpert_experiments.runs.opening import DataOptions, default_out, open_trained
from anomexpert_experiments.runs.retesting import retest
from anomexpert_experiments.runs.scoring import summary


def main(given: Namespace) -> None:
    trained = open_trained(given.run, given.trust, given.device)
    out = given.out or default_out(given.run, "test")
    with new_folder(out) as files:
        results = retest(trained, DataOptions.of(given), files)
        Stored(files, given.positive, given.reader).check()
    print(summary(results))
    print(f"\n{write_report(Stored(out, given.positive, given.reader))}\n")
    print(f"Written to {out} ({FILES}, metrics.json, predictions.csv)")
