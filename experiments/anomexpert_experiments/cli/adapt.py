"""`anomexpert adapt`."""

import textwrap
from argparse import Namespace
from pathlib import Path

from anomexpert.errors import require
from anomexpert.files.folders import first_unused, new_folder
from anomexpert_experiments.runs.adapting import adapt_trained
from anomexpert_experiments.runs.opening import DataOptions, open_trained


def main(given: Namespace) -> None:
    out = given.out or first_unused(Path("adapted"))
    trained = open_trained(given.run, given.trust, given.device)
    require(
        trained.run or not out.resolve().is_relative_to(given.run.resolve()),
        f"{given.run} stays as it is. Give an --out that lies outside it.",
    )
    with new_folder(out) as files:
        options = DataOptions.of(given)
        report = adapt_trained(trained, options, files, not given.no_onnx, given.same_organ)
    for sentence in [*map(str, report.cautions()), *report.answer()]:
        print(textwrap.fill(sentence, 100))
    print(f"\n{report.table().as_text()}\n")
    print(f"Written to {out}: the adapted model, its card README.md, and report.html.")
