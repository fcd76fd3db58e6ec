"""A served folder with its true diagnoses, written as the result of a `test` for the report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from anomexpert.data.cases import Case, Cohort, Excluded, Image, raise_problems
from anomexpert.data.needs import labelled_for
from anomexpert.data.privacy import with_identities
from anomexpert.data.sources.known_exams import ExamIds, LabelRows, labels_of_exams
from anomexpert.data.sources.labels import with_doubts_about_labels, with_target
from anomexpert.data.sources.sheets import SheetFormat
from anomexpert.errors import require
from anomexpert.files.storage import write_table
from anomexpert.inference.outcomes import Outcomes
from anomexpert.inference.prediction_files import (
    CALIBRATED_PREFIX,
    is_our_column,
    metadata_column,
)
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR
from anomexpert.tasks import Task
from anomexpert_experiments.records.reading import task_of
from anomexpert_experiments.records.results import Results
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.runs.recording import record_excluded, write_cohort
from anomexpert_experiments.runs.scoring import support
from anomexpert_experiments.serve.exams import Exam, Result
from anomexpert_experiments.serve.records import read_about, read_exams

ACCURACY, ERRORS = "accuracy", "errors"


def write_labelled(folder: Path, sheet: Path, layout: SheetFormat) -> Path:
    """Returns the folder that it wrote. The results are those that were given at the time."""
    about = read_about(folder)["metrics"]
    task, (stored, damaged) = task_of(about), read_exams(folder)
    out = folder / (ACCURACY if task.has_classes else ERRORS)
    # The last result of an exam that has changed may be that of other images, or another patient.
    stored = [replace(exam, is_outdated=True) if exam.pending else exam for exam in stored]
    exams = sorted((e for e in stored if not e.withdrawn), key=lambda exam: exam.opened)
    ids = [ExamIds(exam.case, exam.accession, exam.patient) for exam in exams]
    found, warnings = labels_of_exams(sheet, ids, layout, task.target)
    # A second patient under one study's UID gets that UID with a suffix. The PatientID may have
    # been corrected, so the UID alone does not say whose label it is.
    shared = {e.case.rpartition("-")[0] for e in exams if e.case.endswith(f"-{e.key[:8]}")}
    cases, results = [], []
    # An exam whose images all moved to another patient lives on there.
    excluded = [Excluded(e.case, "withdrawn") for e in stored if e.withdrawn and e.files]
    excluded += [Excluded(file.stem, "damaged record") for file in damaged]
    for exam, rows in zip(exams, found, strict=True):
        require(
            rows.patient or not (rows.label and exam.patient and exam.case in shared),
            f"The study {exam.case} was sent under two PatientIDs. Name its patient in {sheet}.",
        )
        if exam.standing and rows.label:
            cases.append(_case(exam, exam.standing, rows))
            results.append(exam.standing)
        else:
            excluded.append(Excluded(exam.case, "no label" if exam.standing else "no result"))
    require(cases, f"No exam in {folder} has both a result and a label in {sheet}.")
    cohort = with_target(Cohort(cases, names_patients=True), task.target)
    if not task.has_classes:  # A class that the model does not know is refused below.
        cohort = with_doubts_about_labels(cohort, task.target, layout)
    raise_problems(cohort.problems + cohort.doubts)
    cases = labelled_for(task, with_identities(cohort, layout.keep_columns).cases)

    table = _table(cases, results)
    out.mkdir(0o700, exist_ok=True)
    (out / "excluded.csv").unlink(missing_ok=True)
    write_table(out / "predictions.csv", table)
    write_cohort(cases, out)
    outcomes = None
    if task.has_classes:
        outcomes = {
            "test": Outcomes.count(task, table["label"], table["predicted"], table["refer"])
        }
    if lacking := sum(bool(result.entry["skipped"]) for result in results):
        warnings.append(f"Exams of which the model did not see every file: {lacking}.")
    if unchecked := sum(result.has_training_image is None for result in results):
        warnings.append(f"Exams in which only unchanged training files were sought: {unchecked}.")
    replace(
        Results.of(about),
        test=_scores(task, table),
        outcomes=outcomes,
        support={"test": support(cases, task)},
        cases={"test": len(cases)},
        excluded=record_excluded(excluded, out),
        source="the exams that the model was served",
        caveats=[*about["caveats"], *warnings],
        leaks=_leaks(results),
    ).write(out)
    return out


def _case(exam: Exam, result: Result, rows: LabelRows) -> Case:
    images = (Image(Path()),) * result.row["images"]
    patient = exam.patient or rows.patient or exam.case
    return Case(exam.case, images, patient, rows.label, "test", result.variables | rows.metadata)


def _table(cases: Sequence[Case], results: Sequence[Result]) -> pd.DataFrame:
    return pd.DataFrame(
        {"case": case.id, "patient": case.patient, "label": case.label}
        | {n: cell for n, cell in result.row.items() if is_our_column(n) and n != "patient"}
        | {metadata_column(n): text for n, text in case.metadata.items() if n not in case.private}
        for case, result in zip(cases, results, strict=True)
    )


def _scores(task: Task, table: pd.DataFrame) -> dict[str, float]:
    scored = ScoredCases(table, task)
    scores, calibrated = scored.scores(), [CALIBRATED_PREFIX + name for name in task.class_names]
    if calibrated[0] not in table:
        return scores
    if not task.learns_from_normal_alone:
        probabilities = torch.tensor(table[calibrated].to_numpy(float))
        scores |= task.calibration_metrics(probabilities, torch.from_numpy(scored.labels))
    return scores | {why: float((table["refer"] == why).mean()) for why in (UNCERTAIN, UNFAMILIAR)}


def _leaks(results: Sequence[Result]) -> dict[str, Any]:
    """A count is None where finding nothing proves nothing."""
    unchecked = sum(result.has_training_patient is None for result in results)
    patients = sum(bool(r.has_training_patient) and not r.has_training_image for r in results)
    why = f"{unchecked} of these exams name none, or the served model could not recognise any"
    return {
        "cases_seen_in_training": sum(bool(result.has_training_image) for result in results)
        or None,
        "patient_ids_seen_in_training": patients or (None if unchecked else 0),
        "patients_not_checked": why if unchecked else "",
    }
