"""`anomexpert export`."""

import argparse
from pathlib import Path

from anomexpert.export import write_export
from anomexpert.onnx_export import NotExportable, write_onnx
from anomexpert.storage import write_text
from anomexpert.yaml_files import read_yaml
from anomexpert_experiments.cli import options
from anomexpert_experiments.reports.card import model_card
from anomexpert_experiments.runs import records


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "anomexpert export",
        description="Write a run's model as a folder to hand on, with no case id and no path.",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a trained run")
    parser.add_argument("--out", type=Path, help="default: a new folder in RUN")
    parser.add_argument("--no-onnx", action="store_true", help="leave out model.onnx")
    options.add_model_options(parser)
    given = parser.parse_args(arguments)
    results = records.results_of(given.run)
    out = given.out or records.first_unused(given.run / "export")
    records.require_unused(out)

    model = options.loaded_model(given.run, given)
    if not given.no_onnx:
        try:
            write_onnx(model, out / "model.onnx")
        except NotExportable as reason:
            print(f"There is no ONNX file: {reason}. The rest of the export works without it.")
    config = read_yaml(given.run / "config.yaml")
    write_text(out / "README.md", model_card(model, results, config, (out / "model.onnx").exists()))
    write_export(model, out)
    print(f"Written to {out}: {', '.join(sorted(file.name for file in out.iterdir()))}.")
    print("README.md is the model card. Say there where the training data came from.")
