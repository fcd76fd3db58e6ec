"""`anomexpert biliary-atresia`."""

import argparse
from pathlib import Path

from anomexpert.errors import require
from anomexpert.files.storage import write_table
from anomexpert_experiments.public_sets.biliary_atresia import biliary_atresia_cases


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "anomexpert biliary-atresia",
        description="Write the sheet of Zhou et al.'s gallbladder images, with their external "
        "cohort as the test split.",
    )
    parser.add_argument("folder", type=Path, help="the downloaded repository, or its data folder")
    parser.add_argument("--out", type=Path, default=Path("cases.csv"), help="the new sheet")
    given = parser.parse_args(arguments)
    require(
        not given.out.exists(), f"{given.out} exists, and is left as it is. Choose another --out."
    )
    cases = biliary_atresia_cases(given.folder.resolve(), given.out.resolve().parent)
    write_table(given.out, cases)
    print(f"Wrote {cases['case'].nunique()} cases of {len(cases)} images to {given.out}.")
