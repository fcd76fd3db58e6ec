"""Diagnosing new exams, with one model or an ensemble."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from anomexpert.data.cases import Cohort, raise_problems
from anomexpert.data.clinical import ClinicalFormat
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.images.bag_files import is_bag
from anomexpert.data.images.cache import images_of
from anomexpert.data.images.frames import unreadable_problems, with_frames
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.names import with_printable_names
from anomexpert.data.sources.labels import with_target
from anomexpert.data.sources.second_sheet import chosen_with_variables
from anomexpert.data.sources.unlabelled import read_exams
from anomexpert.data.variables import column_named
from anomexpert.errors import require, some
from anomexpert.files.storage import printable
from anomexpert.inference.diagnoser import Diagnoser
from anomexpert.inference.operating_point import share_a_rule
from anomexpert.inference.predictions import Prediction, conclude, diagnose
from anomexpert.tasks.target import MULTILABEL

logger = logging.getLogger(__name__)


def predict_exams(
    models: Sequence[Diagnoser], data: CaseBagDataModule, paths: Sequence[Path]
) -> tuple[list[Prediction], Cohort]:
    """A case that cannot be diagnosed is left out, and named in the cohort's problems."""
    require(
        all(model.class_names == models[0].class_names for model in models),
        "The models of an ensemble must have the same classes.",
    )
    target = models[0].diagnostic_task.target
    require(
        all(model.diagnostic_task.target.kind == target.kind for model in models),
        "The models of an ensemble must have the same kind of target.",
    )
    points = [model.operating_point for model in models]
    if any(point.rule for point in points) and not share_a_rule(models[0].diagnostic_task, points):
        logger.warning("The models differ in their operating points, so none is applied.")
    for model in models:
        data.require_same_reading(model)
    listed = with_printable_names(read_exams(paths, data.sheet, target))
    if target.kind == MULTILABEL:
        listed = with_target(listed, target)
    clinical = data.clinical.for_model(
        [own for model in models for own in model.clinical_variables]
    )
    listed = chosen_with_variables(listed, clinical, data.select, data.sheet, paths[0], False)
    cohort = with_frames(listed, data.cache, data.skip_unreadable)
    if not data.cache.reading.feature_bags:
        data.cache.pixels(images_of(cohort.cases), models[0].encoder.config.image_size)
    cases = []
    for case in cohort.cases:
        unreadable = unreadable_problems([case], data.cache)
        cohort.problems += unreadable
        if not unreadable and case.id not in cohort.incomplete:
            cases.append(case)
    unlabelled = [replace(case, label="", diagnoses=()) for case in cases]
    diagnoses = [diagnose(model, data.loader(unlabelled, model)) for model in models]
    return [conclude(models, c, own) for c, *own in zip(cases, *diagnoses, strict=True)], cohort


def predict_folder(model: Diagnoser, folder: Path, variables: Mapping[str, object]) -> Prediction:
    require(folder.is_dir() or is_bag(folder), f"{folder} is not the folder of a case.")
    names = [own.name for own in model.clinical_variables]
    absent = [name for name in names if not column_named(name, variables)]
    require(not absent, f"predict lacks the variables {some(absent, 20)}. Give None if unknown.")
    require(names or not variables, "This model was trained without clinical variables.")
    row = pd.DataFrame([{**variables, "case": printable(folder.resolve().name)}])
    with tempfile.TemporaryDirectory() as cache:
        reading, clinical = model.reading or ImageReading(), ClinicalFormat(sheet=row)
        data = CaseBagDataModule(reading=reading, cache_dir=cache, clinical=clinical)
        predictions, cohort = predict_exams([model], data, [folder])
    raise_problems(cohort.problems)
    require(predictions, f"{folder} holds no image that can be read.")
    require(
        len(predictions) == 1,
        f"{folder} holds {len(predictions)} DICOM studies, and each is a case of its own. "
        "Give a folder with one, or use `anomexpert predict`.",
    )
    for warning in cohort.warnings:
        logger.warning(warning)
    for skipped in cohort.skipped:
        logger.warning(f"{skipped.file} is left out, since {skipped.reason}.")
    return predictions[0]
