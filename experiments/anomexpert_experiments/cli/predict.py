"""`anomexpert predict`."""

import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from anomexpert import ImageReading, load
from anomexpert.data.cases import Case, Cohort, in_reading_order
from anomexpert.data.folders import images_in
from anomexpert.data.frames import with_frames
from anomexpert.errors import require
from anomexpert.inference import PROBABILITY_PREFIX, diagnose, evidence_table, predictions_table
from anomexpert.storage import write_table
from anomexpert_experiments.cli import options
from anomexpert_experiments.runs.records import first_unused, record_skipped, require_unused


def main(arguments: list[str]) -> None:
    parser = options.command_parser("predict", "Diagnose exams that have no label.")
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a trained run")
    parser.add_argument("folders", type=Path, nargs="+", metavar="CASE_FOLDER")
    parser.add_argument("--out", type=Path, help="default: a new folder, predictions")
    options.add_model_options(parser)
    given, overrides = options.parse(parser, arguments)
    out = given.out or first_unused(Path("predictions"))
    require_unused(out)

    model = load(given.run, given.trust).to(options.device_named(given.device))
    names = Counter(folder.resolve().name for folder in given.folders)
    cases = []
    for folder in given.folders:
        require(folder.is_dir(), f"{folder} is not a folder. Give one folder for each case.")
        images = in_reading_order(images_in(folder))
        require(images, f"Case folder {folder} has no images.")
        name = folder.resolve().name if names[folder.resolve().name] == 1 else str(folder)
        cases.append(Case(name, images, name))
    with tempfile.TemporaryDirectory() as cache:
        stored = {"cache_dir": cache, "reading": asdict(model.reading or ImageReading())}
        data = options.data_module(stored, given.config, overrides)
        cohort = with_frames(Cohort(cases), data.cache, data.skip_unreadable)
        cases = cohort.sound_cases()
        require(cases, "No image could be read.")
        diagnoses = list(diagnose(model, data.loader(cases, model)))
    table = predictions_table(cases, diagnoses, model.class_names)
    write_table(out / "evidence.csv", evidence_table(cases, diagnoses, model.class_names))
    write_table(out / "predictions.csv", table)
    if skipped := record_skipped(cohort.skipped, out):
        print(f"Files left out: {skipped}, which skipped.csv lists.")
    for _, row in table.head(20).iterrows():
        probability = row[PROBABILITY_PREFIX + row["predicted"]]
        print(f"{row['case']}: {row['predicted']} ({probability:.3f})")
    if model.trained_on_synthetic:
        print("This model was trained on SYNTHETIC data, and knows nothing about real exams.")
    print(f"Written to {out / 'predictions.csv'}. For research only.")
