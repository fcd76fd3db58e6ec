"""`export`: a run's model with its card."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from anomexpert import CaseBagDataModule, CaseClassifier
from anomexpert.data.variables import values_of
from anomexpert.errors import InputError, require
from anomexpert.files.storage import write_text
from anomexpert.inference.leaks import note_patients
from anomexpert.saving.export import ONNX, write_export
from anomexpert.saving.int8 import agreement, write_int8
from anomexpert_experiments.records.names import PREDICTION_FILES
from anomexpert_experiments.reports.accuracy import follow_ups, words
from anomexpert_experiments.reports.accuracy.moved import at_operating_point
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.card import model_card
from anomexpert_experiments.reports.numbers.content import number_content
from anomexpert_experiments.reports.scored import rescored
from anomexpert_experiments.runs.members import fit_on_stored_scores
from anomexpert_experiments.runs.opening import DataOptions, Trained
from anomexpert_experiments.runs.stored_data import developing_patients

INT8_CHECKED_CASES = 50


def with_operating_point(trained: Trained, positive: str | None, rule: str) -> Trained:
    """Fit the model's rule again, for this aim, on the scores of its run's held-out cases."""
    if trained.run is None:
        raise InputError(
            "--operating_point needs the held-out scores of one run. Give the folder of a run; a "
            "study has them in runs/."
        )
    moved, model = at_operating_point(Stored(trained.run, positive), rule), trained.model
    held_out = moved.original.held_out
    assert held_out is not None
    model.decision_rule = replace(model.decision_rule, operating_point=moved.point)
    fit_on_stored_scores(model, [held_out], moved.has_rule_from_folds)
    return replace(trained, moved=moved)


def export_trained(
    trained: Trained, options: DataOptions, out: Path, onnx: bool, int8: bool
) -> list[str]:
    """Returns the notes that the card has on approximate files."""
    require(trained.results, "This is an export already. Give the folder of a run or a study.")
    require(trained.run or not int8, "--int8 is checked on a run's validation cases: give a run.")
    require(not (int8 and trained.model.encoder.feature_width), "--int8 is for image encoders.")
    data = trained.own_data(options) if int8 else None
    if trained.run:
        note_patients(trained.model, developing_patients(trained.run))
    write_export(
        trained.model, out, onnx, development=trained.development()._asdict(), home=trained.home()
    )
    has_onnx = (out / ONNX).exists()
    notes = [_add_int8(trained.model, data, out)] if data and has_onnx else []
    results, counts = _results(trained)
    card = model_card(trained.model, results, trained.config, has_onnx, notes, counts)
    write_text(out / "README.md", card)
    return notes


def _results(trained: Trained) -> tuple[dict[str, Any], list[str]]:
    """The scores, and the counts of the test cases, from the tables that the report reads."""
    if (run := trained.run) is None:
        return trained.results, []
    results = rescored(run, trained.results)
    if moved := trained.moved:
        results |= {split: moved.results[split] for split in moved.predictions}
    # A run that was handed on without its tables of patients still has its scores.
    if not ("test" in results and (run / PREDICTION_FILES["test"]).is_file()):
        return results, []
    stored = trained.moved or Stored(run)
    if not stored.task.has_classes:
        content = number_content(stored)
        _, result, _ = content.conclusion.sentences
        return results, [result, *content.conclusion.details, *content.results]
    figures = [
        words.result_in_words(stored),
        follow_ups.pooled_auc_in_words(stored),
        words.figures_in_words(stored),
    ]
    return results, [*filter(None, figures), *stored.scored.outcomes.details()]


def _add_int8(model: CaseClassifier, data: CaseBagDataModule, out: Path) -> str:
    file = out / "model-int8.onnx"
    try:
        write_int8(model, out / ONNX, file)
    # The quantiser has no error class of its own, and the rest of the export must survive it.
    except Exception as error:
        return f"There is no int8 file, since the quantiser failed ({type(error).__name__})."
    # A run with folds has no validation cases of its own.
    kind = "validation" if data.cases_in("val") else "training"
    cases = data.cases_in("val") or data.cases_in("train")
    cases = cases[:: math.ceil(len(cases) / INT8_CHECKED_CASES)]
    pixels = data.cache.case_pixels(cases, model.encoder.image_size)
    found = agreement(model, file, pixels, values_of(model.clinical_variables, cases))
    if not found.is_close:
        file.unlink()
        return (
            f"There is no int8 file, since it decides otherwise. On {kind} cases it gave {found}."
        )
    return f"`{file.name}` is approximate. On {kind} cases it gives {found}."
