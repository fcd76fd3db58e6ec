"""`anomexpert missing-plane`."""

from argparse import Namespace

from anomexpert.errors import require
from anomexpert.files.folders import require_absent
from anomexpert.files.storage import write_table
from anomexpert_experiments.public_sets.missing_plane import missing_plane_exams


def main(given: Namespace) -> None:
    require_absent(given.out)
    require(given.seed >= 0, "--seed must be at least 0.")
    exams = missing_plane_exams(given.sheet.resolve(), given.out.resolve().parent, given.seed)
    write_table(given.out, exams)
    print(f"Wrote {exams['case'].nunique()} exams to {given.out}.")
