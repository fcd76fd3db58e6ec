"""`anomexpert missing-plane`."""

import argparse
from pathlib import Path

from anomexpert.errors import require
from anomexpert.files.storage import write_table
from anomexpert_experiments.public_sets.missing_plane import missing_plane_exams


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "anomexpert missing-plane",
        description="Build 900 exams from FETAL_PLANES_DB, labelled with the plane they lack.",
    )
    parser.add_argument("sheet", type=Path, help="FETAL_PLANES_DB_data.csv, beside its Images")
    parser.add_argument("--out", type=Path, default=Path("missing-plane.csv"), help="the new sheet")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(arguments)
    require(
        not given.out.exists(), f"{given.out} exists, and is left as it is. Choose another --out."
    )
    require(given.seed >= 0, "--seed must be at least 0.")
    exams = missing_plane_exams(given.sheet.resolve(), given.out.resolve().parent, given.seed)
    write_table(given.out, exams)
    print(f"Wrote {exams['case'].nunique()} exams to {given.out}.")
