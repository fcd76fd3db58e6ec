"""`predict`: exams without labels, to tables and a page for each."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from anomexpert import CaseClassifier, Prediction
from anomexpert.data.cases import Cohort, raise_problems
from anomexpert.explain.case_index import write_case_pages
from anomexpert.files.storage import write_json, write_table
from anomexpert.inference.exams import predict_exams
from anomexpert.inference.tables import evidence_table, predictions_table
from anomexpert_experiments.runs.opening import DataOptions, reading_of
from anomexpert_experiments.runs.records import record_excluded, record_skipped

PREDICTIONS_FORMAT = 1


def write_predictions(
    models: Sequence[CaseClassifier], exams: Sequence[Path], options: DataOptions, out: Path
) -> tuple[list[Prediction], Cohort]:
    with tempfile.TemporaryDirectory() as cache:
        data = options.applied_to({"cache_dir": cache, "reading": reading_of(models[0])})
        predictions, cohort = predict_exams(models, data, exams)
        if not predictions:
            raise_problems(cohort.problems or ["No image could be read."])
        pages = write_case_pages(models, predictions, cohort, data.cache, out)

    write_table(out / "evidence.csv", evidence_table(models[0], predictions))
    write_table(out / "predictions.csv", predictions_table(predictions))
    record_skipped(cohort.skipped, out)
    write_json(
        out / "predictions.json",
        {
            "format_version": PREDICTIONS_FORMAT,
            "trained_on_synthetic": any(model.trained_on_synthetic for model in models),
            "cases": [_entry(own, pages[own.case.id]) for own in predictions],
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
