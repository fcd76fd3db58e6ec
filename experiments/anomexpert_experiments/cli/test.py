"""`anomexpert test`."""

from argparse import Namespace
from pathlib import Path

from anomexpert.files.folders import new_folder
from anomexpert_experiments.records.notes import data_notes, never_seen_in_words
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.writing import write_report
from anomexpert_experiments.runs.chosen_checkpoint import open_given
from anomexpert_experiments.runs.opening import DataOptions, default_out
from anomexpert_experiments.runs.retesting import retest


def main(given: Namespace) -> None:
    trained = open_given(given)
    out = given.out or default_out(trained.run or Path(), "test")
    with new_folder(out) as files:
        results = retest(trained, DataOptions.of(given), files)
        if "test" in results:
            Stored(files, given.positive, given.reader).check()
    if "test" not in results:  # The model knows the class of no case, so there is no accuracy.
        print(*never_seen_in_words(results), *data_notes(results), sep="\n")
        print(f"Written to {out} (metrics.json, predictions.csv)")
        return
    print(write_report(Stored(out, given.positive, given.reader)).as_text(out))
