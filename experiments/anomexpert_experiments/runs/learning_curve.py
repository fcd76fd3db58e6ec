"""`--learning_curve`: each fold's model again, on 1/8, 1/4 and 1/2 of its patients."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from anomexpert import Predictor, Recipe
from anomexpert.data.cases import Case
from anomexpert.data.splits import dealt_folds
from anomexpert.errors import require
from anomexpert.files.storage import read_table, safe_name, write_table
from anomexpert.inference.prediction_files import output_columns, predictions_table
from anomexpert.tasks import Task
from anomexpert_experiments.records.names import LEARNING_CURVE, TRAINING_PATIENTS
from anomexpert_experiments.runs.folds import Folds
from anomexpert_experiments.runs.run import Run, train_part

SCRATCH = "learning-curve"
EIGHTHS = (1, 2, 4)

logger = logging.getLogger(__name__)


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


def write_learning_curve(whole: Run, folds: Folds, sizes: Sequence[int]) -> None:
    """Every case's out-of-fold probabilities at each size. The models are not kept."""
    if not (whole.folder / LEARNING_CURVE).exists():
        tables = []
        for eighths in sizes:
            parts = [_part(folds, name, eighths) for name in folds.names]
            patients = mean_patients(whole.model.diagnostic_task, parts)
            logger.info(f"Learning curve: the folds again, with {patients} training patients.")
            for name in folds.names:
                table = read_table(_predicted(whole, folds, name, eighths))
                tables.append(table.assign(eighths=eighths, **{TRAINING_PATIENTS: patients}))
        write_table(whole.folder / LEARNING_CURVE, pd.concat(tables))
    shutil.rmtree(whole.folder / SCRATCH, ignore_errors=True)


def _part(folds: Folds, name: str, eighths: int) -> list[Case]:
    """Each size holds the patients of the smaller ones, with the classes in proportion."""
    cases = folds.others(name)
    eighth_of = dealt_folds(cases, 8, folds.seed)
    return [case for case in cases if int(eighth_of[case.patient]) < eighths]


def _predicted(whole: Run, folds: Folds, name: str, eighths: int) -> Path:
    """The file with one fold's probabilities at one size. A resumed run may have it already."""
    folder = whole.folder / SCRATCH / f"{eighths}-eighths-fold-{safe_name(name)}"
    file = folder.with_name(f"{folder.name}.csv")
    if not file.exists():
        cases = folds.for_training(_part(folds, name, eighths))
        run = Run(whole.recipe, folder, cases, part_of=whole)
        train_part(run)
        table = predictions_table(
            Predictor(run.model, run.data.cache).predict(folds.held_out(name))
        )
        write_table(file, table[["case", *output_columns(run.model.diagnostic_task)]])
        shutil.rmtree(folder)
    return file
