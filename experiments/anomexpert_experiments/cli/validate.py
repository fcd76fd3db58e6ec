"""`anomexpert validate`."""

from argparse import Namespace

from anomexpert.errors import require
from anomexpert.files.folders import new_folder
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.writing import write_report
from anomexpert_experiments.runs.chosen_checkpoint import open_given
from anomexpert_experiments.runs.opening import DataOptions, default_out
from anomexpert_experiments.runs.validating import validate


def main(given: Namespace) -> None:
    trained = open_given(given)
    require(trained.run, "Only a run has validation cases. To score other cases, use `test`.")
    assert trained.run is not None
    out = given.out or default_out(trained.run, "validate")
    with new_folder(out) as files:
        validate(trained, DataOptions.of(given), files)
    print(write_report(Stored(out)).as_text(out))
