"""`predict`: exams without labels, to tables and a page for each."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from anomexpert import CaseClassifier, Prediction, Predictor
from anomexpert.data.cases import Cohort, raise_problems
from anomexpert.explain.case_pages import write_case_pages
from anomexpert.files.storage import write_json, write_table
from anomexpert.inference.prediction_files import evidence_table, predictions_table
from anomexpert_experiments.runs.opening import DataOptions, reading_of
from anomexpert_experiments.runs.records import record_excluded, record_skipped

PREDICTIONS_FORMAT = 1


def write_predictions(
    model: CaseClassifier, exams: Sequence[Path], options: DataOptions, out: Path
) -> tuple[list[Prediction], Cohort]:
    data = options.applied_to({"reading": reading_of(model)})
    # Patients' images stay off the disk, unless the user names a cache.
    predictor = Predictor(model, data.cache if options.has_flag("cache_dir") else None)
    model.input_needs().require_reading(data.cache.reading)
    cohort = predictor.read(
        exams, data.sheet, data.select, data.clinical, data.skip_unreadable, data.scans_only
    )
    if not cohort.cases:
        raise_problems(cohort.problems or ["No image could be read."])
    predictions = predictor.predict(cohort.cases)
    pages = write_case_pages(model, predictions, cohort, predictor.cache, out)
    write_table(out / "evidence.csv", evidence_table(model, predictions))
    write_table(out / "predictions.csv", predictions_table(predictions))
    record_skipped(cohort.skipped, out)
    write_json(
        out / "predictions.json",
        {
            "format_version": PREDICTIONS_FORMAT,
            "trained_on_synthetic": model.provenance.trained_on_synthetic,
            "cases": [_entry(found, pages[found.case.id]) for found in predictions],
            "excluded": record_excluded(cohort.excluded, out),
            "problems": cohort.problems,
        },
    )
    return predictions, cohort


def _entry(prediction: Prediction, page: str) -> dict[str, Any]:
    names = ("predicted", "refer", "probabilities", "calibrated")
    entry = {"case": prediction.case.id, "page": page} | {n: getattr(prediction, n) for n in names}
    if decision := prediction.decision:
        entry["decision"] = asdict(decision) | {"result": decision.result}
    return entry
