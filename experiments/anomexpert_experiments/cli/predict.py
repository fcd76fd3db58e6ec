"""`anomexpert predict`."""

import tempfile
from dataclasses import asdict
from pathlib import Path

from anomexpert import ImageReading, load
from anomexpert.data.frames import with_frames
from anomexpert.data.unlabelled import read_exams
from anomexpert.errors import require
from anomexpert.inference import PROBABILITY_PREFIX, diagnose, evidence_table, predictions_table
from anomexpert.storage import write_table
from anomexpert_experiments.cli import options
from anomexpert_experiments.runs.records import first_unused, record_skipped, require_unused


def main(arguments: list[str]) -> None:
    parser = options.command_parser("predict", "Diagnose exams that have no label.")
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a trained run")
    parser.add_argument(
        "exams", type=Path, nargs="+", metavar="CASE_FOLDER", help="one for each case, or one sheet"
    )
    parser.add_argument("--out", type=Path, help="default: a new folder, predictions")
    options.add_model_options(parser)
    given, overrides = options.parse(parser, arguments)
    out = given.out or first_unused(Path("predictions"))
    require_unused(out)

    model = load(given.run, given.trust).to(options.device_named(given.device))
    with tempfile.TemporaryDirectory() as cache:
        stored = {"cache_dir": cache, "reading": asdict(model.reading or ImageReading())}
        data = options.data_module(stored, given.config, overrides)
        cohort = with_frames(read_exams(given.exams, data.sheet), data.cache, data.skip_unreadable)
        cases = cohort.sound_cases()
        require(cases, "No image could be read.")
        diagnoses = list(diagnose(model, data.loader(cases, model)))
    table = predictions_table(cases, diagnoses, model.class_names)
    write_table(out / "evidence.csv", evidence_table(cases, diagnoses, model.class_names))
    write_table(out / "predictions.csv", table)
    for warning in cohort.warnings:
        print(warning)
    if skipped := record_skipped(cohort.skipped, out):
        print(f"Files left out: {skipped}, which skipped.csv lists.")
    for _, row in table.head(20).iterrows():
        probability = row[PROBABILITY_PREFIX + row["predicted"]]
        print(f"{row['case']}: {row['predicted']} ({probability:.3f})")
    if model.trained_on_synthetic:
        print("This model was trained on SYNTHETIC data, and knows nothing about real exams.")
    print(f"Written to {out / 'predictions.csv'}. For research only.")
