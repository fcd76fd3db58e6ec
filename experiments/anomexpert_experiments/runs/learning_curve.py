"""`--learning_curve`: each fold's model again, on 1/8, 1/4 and 1/2 of its patients."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from anomexpert import Predictor, Recipe
from anomexpert.data.cases import Case
from anomexpert.data.splits import dealt_folds
from anomexpert.errors import require
from anomexpert.files.storage import read_table, safe_name, write_table
from anomexpert.fitting.progress import TrainingProgress
from anomexpert.inference.prediction_files import output_columns, predictions_table
from anomexpert.tasks import Task
from anomexpert_experiments.records.names import LEARNING_CURVE, TRAINING_PATIENTS
from anomexpert_experiments.runs.folds import Folds
from anomexpert_experiments.runs.run import Run, train_part

SCRATCH = "learning-curve"
EIGHTHS = (1, 2, 4)


def possible_sizes(recipe: Recipe, folds: Folds) -> list[int]:
    """In eighths. A size is left out if it leaves any fold's model without a class or its masks."""
    sizes = [
        eighths
        for eighths in EIGHTHS
        if not any(
            folds.training_problems(recipe, name, _part(folds, name, eighths))
            for name in folds.names
        )
    ]
    require(
        sizes,
        "There are too few patients for a learning curve: half of a fold's training patients lack "
        "a class, or the masks of data.train_masks. Leave out --learning_curve, merge the rarest "
        "classes, or ask for fewer masks.",
    )
    return sizes


def mean_patients(task: Task, cases_of_folds: Sequence[Sequence[Case]]) -> int:
    """Of those that a fold's model learns from."""
    counts = [
        len({c.person for c in cases if task.learns_from(c.label)}) for cases in cases_of_folds
    ]
    return round(sum(counts) / len(counts))


def work_left(run: Path, folds: Folds, sizes: Sequence[int]) -> float:
    """In trainings of a fold's whole model."""
    if (run / LEARNING_CURVE).exists():
        return 0
    return sum(n / 8 for n in sizes for name in folds.names if not _file_of(run, name, n).exists())


def write_learning_curve(
    whole: Run, folds: Folds, sizes: Sequence[int], progress: TrainingProgress
) -> None:
    """Every case's out-of-fold probabilities at each size. The models are not kept."""
    if not (whole.folder / LEARNING_CURVE).exists():
        tables = []
        for eighths in sizes:
            parts = [_part(folds, name, eighths) for name in folds.names]
            patients = mean_patients(whole.model.diagnostic_task, parts)
            for name in folds.names:
                table = read_table(_predicted(whole, folds, name, eighths, progress))
                tables.append(table.assign(eighths=eighths, **{TRAINING_PATIENTS: patients}))
        write_table(whole.folder / LEARNING_CURVE, pd.concat(tables))
    shutil.rmtree(whole.folder / SCRATCH, ignore_errors=True)


def _part(folds: Folds, name: str, eighths: int) -> list[Case]:
    """Each size holds the patients of the smaller ones, with the classes in proportion."""
    cases = folds.others(name)
    eighth_of = dealt_folds(cases, 8, folds.seed)
    return [case for case in cases if int(eighth_of[case.patient]) < eighths]


def _file_of(run: Path, name: str, eighths: int) -> Path:
    return run / SCRATCH / f"{eighths}-eighths-fold-{safe_name(name)}.csv"


def _predicted(
    whole: Run, folds: Folds, name: str, eighths: int, progress: TrainingProgress
) -> Path:
    """The file with one fold's probabilities at one size. A resumed run may have it already."""
    file = _file_of(whole.folder, name, eighths)
    folder = file.with_suffix("")
    if not file.exists():
        cases = folds.for_training(_part(folds, name, eighths))
        run = Run(whole.recipe, folder, cases, part_of=whole)
        with progress.part(f"Learning curve, fold {name}, on {len(cases)} cases", eighths / 8):
            train_part(run, progress)
        table = predictions_table(
            Predictor(run.model, run.data.cache).predict(folds.held_out(name))
        )
        write_table(file, table[["case", *output_columns(run.model.diagnostic_task)]])
        shutil.rmtree(folder)
    return file
