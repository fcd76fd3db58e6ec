"""`anomexpert report`."""

from argparse import Namespace
from dataclasses import replace

from anomexpert.errors import require
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.reports.accuracy.folds import method_of_study
from anomexpert_experiments.reports.accuracy.moved import at_operating_point
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.writing import write_report
from anomexpert_experiments.reports.results import read_results
from anomexpert_experiments.reports.study_files import write_study_report
from anomexpert_experiments.runs.opening import DataOptions
from anomexpert_experiments.serve.labelled import write_labelled
from anomexpert_experiments.serve.records import ABOUT


def main(given: Namespace) -> int:
    if (given.folder / ABOUT).is_file():
        require(given.labels, f"Give the true diagnoses of {given.folder} as --labels SHEET.")
        layout = DataOptions.of(given).applied_to({}).sheet
        given.folder = write_labelled(given.folder, given.labels.expanduser(), layout)
    else:
        require(
            not (given.labels or given.config or given.settings),
            f"--labels and data settings are for a folder of `serve`, and {given.folder} is none.",
        )
    is_run = (given.folder / "metrics.json").is_file()
    require(
        is_run or (given.folder / INDEX).is_file(),
        f"{given.folder} is not a study, a finished run or the result of a test: it has no "
        "study.json and no metrics.json.",
    )
    require(not (is_run and given.method), f"--method is for a study, and {given.folder} is none.")
    require(
        given.margin is None or 0 < given.margin < 0.5,
        f"--margin is {given.margin}. Give a fraction between 0 and 0.5, such as 0.03.",
    )
    require(
        given.against is None or (given.against / "metrics.json").is_file(),
        f"--against is {given.against}, which is no finished run and no result of a test.",
    )
    if is_run or given.method:
        stored = (
            Stored(given.folder)
            if is_run
            else method_of_study(read_results(given.folder), given.method)
        )
        stored = replace(stored, positive=given.positive, readers=given.reader)
        stored = replace(stored, against=given.against, margin=given.margin)
        if given.operating_point is not None:
            stored = at_operating_point(stored, given.operating_point)
        print(write_report(stored).as_text(stored.out))
        return 0
    for flag in ("positive", "operating_point", "reader", "against", "margin"):
        require(not getattr(given, flag), f"--{flag} is for one run or one --method of a study.")
    results, _, text = write_study_report(given.folder)
    print(text)
    return int(not results.complete)
