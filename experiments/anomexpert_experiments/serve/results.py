"""From a prediction to all that is kept of it: a row, an answer, a page and DICOM objects."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from markupsafe import escape

from anomexpert import CaseClassifier, Prediction, Predictor
from anomexpert.data.cases import Case, Cohort
from anomexpert.data.identity import canonical
from anomexpert.explain.case_pages import case_page
from anomexpert.explain.verdict import exam_cautions, model_cautions, verdict
from anomexpert.files.storage import printable
from anomexpert.inference.leaks import seen_patients
from anomexpert.inference.prediction_files import predictions_table
from anomexpert.pages.words import counted
from anomexpert_experiments.runs.predicting import json_entry
from anomexpert_experiments.serve import result_objects
from anomexpert_experiments.serve.arrivals import folder_of, shown_name
from anomexpert_experiments.serve.key_images import draw_summary, key_images
from anomexpert_experiments.serve.records import DICOM, Exam, Result
from anomexpert_experiments.serve.statement import Statement

OWN_COLUMNS = ("accession", "images", "files_left_out", "result", "model", "time")


@dataclass(frozen=True)
class Decided:
    predictor: Predictor
    model_id: str
    exam: Exam
    files: list[str]
    prediction: Prediction
    cohort: Cohort
    folder: Path

    @property
    def model(self) -> CaseClassifier:
        assert isinstance(self.predictor.model, CaseClassifier)
        return self.predictor.model


def is_repeat(decided: Decided) -> bool:
    """Whether the same images came again, perhaps in another transfer syntax, to the same end."""
    earlier, found = decided.exam.result, decided.prediction
    if earlier is None or earlier.files != decided.files:
        return False
    before = earlier.entry["probabilities"]
    is_close = all(math.isclose(p, before[c], abs_tol=1e-6) for c, p in found.probabilities.items())
    said = (earlier.refer, earlier.row["accession"], earlier.variables)
    return is_close and said == (found.refer, decided.exam.accession, found.case.metadata)


def publish(decided: Decided) -> tuple[Result, dict[str, bytes]]:
    """The result, and the content of its files by their places in the folder."""
    exam, prediction, cohort = decided.exam, decided.prediction, decided.cohort
    model, cache = decided.model, decided.predictor.cache
    statement = _statement(decided)
    time = statement.time.isoformat(timespec="seconds")

    page = case_page(model, prediction, cache, cohort.skipped, notes=statement.origin)
    page = with_shown_names(page, exam, decided.folder, escape)
    files, report_uids = {exam.page: printable(page).encode()}, []
    if sources := result_objects.sources_of(prediction.case):
        pictures, legend = key_images(model, prediction, cache)
        named = [p._replace(name=with_shown_names(p.name, exam, decided.folder)) for p in pictures]
        summary = draw_summary(statement, named, legend)
        earlier = exam.result.report_uids if exam.result else []
        report = result_objects.structured_report(statement, sources, earlier)
        capture = result_objects.secondary_capture(statement, sources, summary)
        report_uids = [str(report.SeriesInstanceUID), str(report.SOPInstanceUID)]
        for kind, dataset in {"report": report, "images": capture}.items():
            name = f"{DICOM}/{exam.key}-{statement.number}-{kind}.dcm"
            files[name] = result_objects.encoded(dataset)

    counts = (len(prediction.case.images), len(cohort.skipped), statement.number)
    own = dict(zip(OWN_COLUMNS, (exam.accession, *counts, decided.model_id, time), strict=True))
    (row,) = predictions_table([prediction]).to_dict("records")
    cells = {f"sheet_{name}" if name in own else str(name): cell for name, cell in row.items()}
    entry = json_entry(prediction, exam.page) | {
        "answer": statement.answer,
        "notes": statement.cautions + statement.origin + [statement.purpose],
        "skipped": [
            {"file": shown_name(exam, skipped.file.name), "reason": skipped.reason}
            for skipped in cohort.skipped
        ],
        **{name: own[name] for name in ("result", "model", "time")},
    }
    result = Result(
        statement.number,
        time,
        decided.files,
        statement.answer,
        prediction.refer,
        cells | own,
        entry,
        report_uids,
        prediction.case.metadata,
        bool(model.has_seen(cache.case_keys([prediction.case]))[0].any()),
        _has_training_patient(model, exam),
    )
    return result, files


def with_shown_names(text: str, exam: Exam, folder: Path, quote: Callable[[str], str] = str) -> str:
    """The text with the names that a person knows, in place of the stored files' paths."""
    text = text.replace(str(folder_of(folder, exam.key)), exam.key)
    stored = rf"{exam.key}[/\\]((?:file|\d+-\d+)-[\w-]+(?:\.\w+)?)"
    return re.sub(stored, lambda found: quote(shown_name(exam, found[1])), text)


def _has_training_patient(model: CaseClassifier, exam: Exam) -> bool | None:
    if not exam.patient:
        return None
    ids = frozenset([canonical(exam.patient)])
    seen = seen_patients(model, [Case(exam.case, (), exam.patient, patient_ids=ids)])
    return seen[0] if seen else None


def _statement(decided: Decided) -> Statement:
    model, prediction, earlier = decided.model, decided.prediction, decided.exam.result
    cautions = exam_cautions(model, prediction.case) + model_cautions(model)
    if skipped := decided.cohort.skipped:
        cautions.append(f"The model did not see {counted(len(skipped), 'file')} of this exam.")
    if prediction.refer:
        # A class or a number beside a referral would be read as a diagnosis, so there is none.
        answer = f"Referred ({prediction.refer}): no diagnosis"
        reasons, probabilities = ["A person has to read this exam."], {}
    else:
        found, task = verdict(model, prediction), model.diagnostic_task
        answer, reasons = found.answer, found.reasons
        probabilities = {task.label_in_words(c): p for c, p in prediction.calibrated.items()}
        if task.learns_from_normal_alone:
            probabilities = {}  # Its scores would be read as probabilities of disease.
    return Statement(
        answer,
        reasons,
        prediction.refer,
        probabilities,
        cautions,
        model.method_name,
        decided.model_id,
        model.provenance.trained_on_synthetic,
        datetime.now().astimezone(),
        earlier.number + 1 if earlier else 1,
        datetime.fromisoformat(earlier.time) if earlier else None,
    )
