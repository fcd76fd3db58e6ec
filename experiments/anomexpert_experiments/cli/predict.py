"""`anomexpert predict`."""

import sys
import tempfile
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import Any

from anomexpert import ImageReading
from anomexpert.data.cases import raise_problems
from anomexpert.errors import require
from anomexpert.explain.case_page import case_page
from anomexpert.files.storage import safe_name, write_json, write_table, write_text
from anomexpert.inference.exams import predict_exams
from anomexpert.inference.predictions import Prediction, evidence_table, predictions_table
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.saving.checkpoints import is_model
from anomexpert_experiments.cli import options
from anomexpert_experiments.runs.folders import first_unused, require_unused
from anomexpert_experiments.runs.records import record_skipped

PREDICTIONS_FORMAT = 1
SHOWN_IN_TERMINAL = 20


def main(arguments: list[str]) -> int:
    parser = options.command_parser(
        "predict", "Diagnose exams that have no label. The exit status is 1 if some could not be."
    )
    parser.add_argument(
        "runs", type=Path, metavar="RUN", help="a run or an export; several are an ensemble"
    )
    parser.add_argument(
        "exams", type=Path, nargs="+", metavar="CASE_FOLDER", help="one for each case, or one sheet"
    )
    parser.add_argument("--out", type=Path, help="default: a new folder, predictions")
    options.add_model_options(parser)
    given, overrides = options.parse(parser, arguments)
    out = given.out or first_unused(Path("predictions"))
    require_unused(out)
    runs = [given.runs, *takewhile(is_model, given.exams)]
    exams = given.exams[len(runs) - 1 :]
    require(exams, "Give the exams after the runs: a folder for each case, or one sheet.")

    models = [options.loaded_model(run, given) for run in runs]
    with tempfile.TemporaryDirectory() as cache:
        stored = {"cache_dir": cache, "reading": asdict(models[0].reading or ImageReading())}
        data = options.data_module(stored, given.config, overrides)
        predictions, cohort = predict_exams(models, data, exams)
        if not predictions:
            raise_problems(cohort.problems or ["No image could be read."])
        pages = [f"cases/{n}-{safe_name(p.case.id)}.html" for n, p in enumerate(predictions, 1)]
        for page, prediction in zip(pages, predictions, strict=True):
            write_text(out / page, case_page(models, prediction, data.cache))

    synthetic = any(model.trained_on_synthetic for model in models)
    write_table(out / "evidence.csv", evidence_table(models[0], predictions))
    write_table(out / "predictions.csv", predictions_table(predictions))
    write_json(
        out / "predictions.json",
        {
            "format_version": PREDICTIONS_FORMAT,
            "trained_on_synthetic": synthetic,
            "cases": [_entry(*pair) for pair in zip(predictions, pages, strict=True)],
            "problems": cohort.problems,
        },
    )
    print("\n".join([*map(_line, predictions[:SHOWN_IN_TERMINAL]), *cohort.warnings]))
    if skipped := record_skipped(cohort.skipped, out):
        print(f"Files left out: {skipped}, which skipped.csv lists.")
    if synthetic:
        print("This model was trained on SYNTHETIC data, and knows nothing about real exams.")
    print(
        f"Written to {out}: predictions.csv and .json, and a page for each case. For research only."
    )
    for problem in cohort.problems:
        print(f"not diagnosed: {problem}", file=sys.stderr)
    return int(bool(cohort.problems))


def _entry(prediction: Prediction, page: str) -> dict[str, Any]:
    names = ("predicted", "refer", "probabilities", "calibrated")
    return {"case": prediction.case.id, "page": page} | {n: getattr(prediction, n) for n in names}


def _line(prediction: Prediction) -> str:
    if prediction.refer == UNFAMILIAR:
        return f"{prediction.case.id}: no diagnosis. Refer: {UNFAMILIAR}."
    confidence = (prediction.calibrated or prediction.probabilities)[prediction.predicted]
    refer = f" Refer: {prediction.refer}." * bool(prediction.refer)
    return f"{prediction.case.id}: {prediction.predicted} ({confidence:.0%}).{refer}"
