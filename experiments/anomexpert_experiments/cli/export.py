"""`anomexpert export`."""

import math
from pathlib import Path

from anomexpert import CaseBagDataModule, CaseClassifier
from anomexpert.files.storage import write_text
from anomexpert.saving.export import write_export
from anomexpert.saving.int8 import agreement, write_int8
from anomexpert.saving.onnx import NotExportable, write_onnx
from anomexpert_experiments.cli import options
from anomexpert_experiments.reports.card import model_card

INT8_CHECKED_CASES = 50


def main(arguments: list[str]) -> None:
    parser = options.command_parser(
        "export", "Write a run's model as a folder to hand on, with no case id and no path."
    )
    options.add_run_options(parser)
    onnx = parser.add_mutually_exclusive_group()
    onnx.add_argument("--no-onnx", action="store_true", help="leave out model.onnx")
    onnx.add_argument(
        "--int8", action="store_true", help="add model-int8.onnx, checked on validation cases"
    )
    given, overrides = options.parse(parser, arguments)
    run = options.open_run(given, "export")
    model, out = run.model, run.out
    data = options.own_data(run, given, overrides) if given.int8 else None

    notes = []
    if not given.no_onnx:
        try:
            write_onnx(model, out / "model.onnx")
            notes = [_add_int8(model, data, out)] if data else []
        except NotExportable as reason:
            print(f"There is no ONNX file: {reason}. The rest of the export works without it.")
    has_onnx = (out / "model.onnx").exists()
    write_text(out / "README.md", model_card(model, run.results, run.config, has_onnx, notes))
    write_export(model, out)
    print(f"Written to {out}: {', '.join(sorted(file.name for file in out.iterdir()))}.")
    print("README.md is the model card. Say there where the training data came from.")


def _add_int8(model: CaseClassifier, data: CaseBagDataModule, out: Path) -> str:
    file = out / "model-int8.onnx"
    write_int8(out / "model.onnx", file)
    cases = data.cases_in("val")
    cases = cases[:: math.ceil(len(cases) / INT8_CHECKED_CASES)]
    found = agreement(model, file, data.cache.case_pixels(cases, model.encoder.config.image_size))
    note = f"`{file.name}` is approximate. On validation cases it gives {found}."
    print(note)
    return note
