"""`predict`: exams without labels, to tables and a page for each."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from anomexpert import CaseClassifier, Prediction, Predictor
from anomexpert.data.cases import Cohort, raise_problems
from anomexpert.data.names import for_passing_on
from anomexpert.ensemble import Ensemble
from anomexpert.explain.case_pages import write_case_pages
from anomexpert.files.storage import write_json, write_table
from anomexpert.inference.prediction_files import (
    evidence_table,
    predictions_table,
)
from anomexpert_experiments.records.names import PREDICTION_FILES
from anomexpert_experiments.records.reading import read_metrics
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.runs.members import fit_on_stored_scores
from anomexpert_experiments.runs.opening import DataOptions, loaded_model, reading_of
from anomexpert_experiments.runs.recording import record_excluded, record_skipped
from anomexpert_experiments.runs.stored_data import read_splits

PREDICTIONS_FORMAT = 1

logger = logging.getLogger(__name__)


def one_model(runs: Sequence[Path], trust: Sequence[str], device: str) -> CaseClassifier:
    """Several models as an ensemble. Its rule is fitted on its own scores where that can be."""
    models = [loaded_model(run, trust, device) for run in runs]
    if len(models) == 1:
        return models[0]
    ensemble = Ensemble.of(models)
    if ensemble.calibration and (scores := _shared_validation(runs)):
        fit_on_stored_scores(ensemble, scores, out_of_fold=False)
    else:
        logger.warning(
            "These models have no validation cases in common, so their decision rules are "
            "averaged and promise nothing."
        )
    return ensemble


def _shared_validation(runs: Sequence[Path]) -> list[ScoredCases]:
    """Each run's validation predictions, if all are of the same cases. Otherwise none."""
    files = [run / PREDICTION_FILES["val"] for run in runs]
    if not all(file.is_file() for file in files):
        return []
    scores = [ScoredCases.read(run, read_metrics(run), "val") for run in runs]
    scores = [replace(each, table=each.table.sort_values("case"), sites=None) for each in scores]
    digests = [read_splits(run).set_index("case")["images_digest"] for run in runs]
    contents = {
        (each.cases, tuple(digest[each.table["case"]]))
        for each, digest in zip(scores, digests, strict=True)
    }
    return scores if len(contents) == 1 else []


def write_predictions(
    model: CaseClassifier, exams: Sequence[Path], options: DataOptions, out: Path
) -> tuple[list[Prediction], Cohort]:
    data = options.applied_to({"reading": reading_of(model)})
    # Patients' images stay off the disk, unless the user names a cache.
    predictor = Predictor(model, data.cache if options.has_flag("cache_dir") else None)
    predictor.cache.shows_burned_in = data.cache.shows_burned_in
    model.input_needs().require_reading(data.cache.reading)
    listed = predictor.listed(exams, data.sheet, data.select, data.clinical, data.scans_only)
    predictions, cohort = predictor.predict_in_parts(listed, data.skip_unreadable, data.scans_only)
    if not predictions:
        raise_problems(cohort.problems or ["No image could be read."])
    pages = write_case_pages(model, predictions, cohort, predictor.cache, out)
    write_table(out / "evidence.csv", evidence_table(model, predictions))
    write_table(out / "predictions.csv", predictions_table(predictions))
    written = for_passing_on(cohort)
    record_skipped(written.skipped, out)
    write_json(
        out / "predictions.json",
        {
            "format_version": PREDICTIONS_FORMAT,
            "trained_on_synthetic": model.provenance.trained_on_synthetic,
            "cases": [json_entry(found, pages[found.case.id]) for found in predictions],
            "excluded": record_excluded(cohort.excluded, out),
            "problems": written.problems,
        },
        holds_ids=True,
    )
    return predictions, cohort


def json_entry(prediction: Prediction, page: str) -> dict[str, Any]:
    names = ("predicted", "refer", "probabilities", "calibrated")
    entry: dict[str, Any] = {"case": prediction.case.id, "page": page}
    if found := prediction.estimate:
        entry |= {"predicted": found.value, "low": found.low, "high": found.high}
        return entry | {"refer": prediction.refer}
    entry |= {name: getattr(prediction, name) for name in names}
    if prediction.novelty is not None:
        entry["novelty"] = prediction.novelty
    if decision := prediction.decision:
        entry["decision"] = asdict(decision) | {"result": decision.result}
    return entry
