"""`anomexpert predict`."""

import sys
from argparse import Namespace
from itertools import takewhile
from pathlib import Path

from anomexpert import Prediction
from anomexpert.errors import require
from anomexpert.files.folders import first_unused, new_folder
from anomexpert.inference.leaks import TRAINED_WITH_LEAKS
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.saving.export import DESCRIPTION
from anomexpert.tasks import Task
from anomexpert_experiments.runs.opening import DataOptions
from anomexpert_experiments.runs.predicting import one_model, write_predictions

SHOWN_IN_TERMINAL = 20


def main(given: Namespace) -> int:
    out = given.out or first_unused(Path("predictions"))
    runs = [given.run, *takewhile(_is_model, given.exams)]
    exams = given.exams[len(runs) - 1 :]
    require(exams, "Give the exams after the runs: a folder for each case, or one sheet.")

    with new_folder(out) as files:
        model = one_model(runs, given.trust, given.device)
        predictions, cohort = write_predictions(model, exams, DataOptions.of(given), files)

    lines = [_line(model.diagnostic_task, found) for found in predictions[:SHOWN_IN_TERMINAL]]
    print("\n".join([*lines, *cohort.warnings]))
    if cohort.excluded:
        print(f"Cases excluded: {len(cohort.excluded)}, which excluded.csv lists.")
    if cohort.skipped:
        print(f"Files left out: {len(cohort.skipped)}, which skipped.csv lists.")
    for skipped in cohort.skipped[:SHOWN_IN_TERMINAL]:
        print(f"  {skipped.file}: {skipped.reason}")
    if model.provenance.had_leaks:
        print(TRAINED_WITH_LEAKS)
    if model.provenance.trained_on_synthetic:
        print("This model was trained on synthetic data, and knows nothing about real exams.")
    print(
        f"Written to {out}: index.html, a page for each case, predictions.csv and .json. "
        "For research only."
    )
    for problem in cohort.problems:
        print(f"not diagnosed: {problem}", file=sys.stderr)
    return int(bool(cohort.problems))


def _is_model(path: Path) -> bool:
    return path.suffix == ".ckpt" or any((path / n).is_file() for n in ("best.ckpt", DESCRIPTION))


def _line(task: Task, prediction: Prediction) -> str:
    if prediction.refer == UNFAMILIAR:
        return f"{prediction.case.id}: no {task.answer_noun}. Refer: {UNFAMILIAR}."
    if task.learns_from_normal_alone:
        return f"{prediction.case.id}: {prediction.predicted} (novelty {prediction.novelty:.3f})."
    refer = f" Refer: {prediction.refer}." if prediction.refer else ""
    if prediction.estimate:
        return f"{prediction.case.id}: {prediction.estimate.in_words(task)}.{refer}"
    line = f"{prediction.case.id}: {prediction.predicted} ({prediction.confidence:.0%}).{refer}"
    return f"{line} Operating point: {prediction.decision}." if prediction.decision else line
