"""`anomexpert biliary-atresia`."""

from argparse import Namespace

from anomexpert.files.folders import require_absent
from anomexpert.files.storage import write_table
from anomexpert_experiments.public_sets.biliary_atresia import biliary_atresia_cases


def main(given: Namespace) -> None:
    require_absent(given.out)
    cases = biliary_atresia_cases(given.folder.resolve(), given.out.resolve().parent)
    write_table(given.out, cases)
    print(f"Wrote {cases['case'].nunique()} cases of {len(cases)} images to {given.out}.")
