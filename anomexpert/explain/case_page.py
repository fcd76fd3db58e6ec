"""One case's diagnosis, as a page."""

from collections.abc import Sequence
from typing import Any

from anomexpert.data.images.cache import ImageCache
from anomexpert.explain.pictures import pictures_of, prototype_title
from anomexpert.inference.predictions import (
    Prediction,
    evidence_for,
    leading_classes,
    variable_evidence,
)
from anomexpert.module import CaseClassifier
from anomexpert.pages import render
from anomexpert.tasks import MultiLabel

PICTURE_SIDE = 256
MOST_PLANES, IMAGES_OF_A_PLANE = 6, 3
SMALLEST_SHARE = 0.1
# A class can select a plane that the exam all but lacks. Its name would then mislead.
FAINT_MASS = 0.25


def case_page(models: Sequence[CaseClassifier], prediction: Prediction, cache: ImageCache) -> str:
    model, images, diagnosis = models[0], prediction.case.images, prediction.diagnosis
    planes = [""] * len(images)
    if diagnosis.assignments is not None:
        planes = [prototype_title(model, k) for k in diagnosis.assignments.argmax(dim=1).tolist()]
    probabilities = prediction.calibrated or prediction.probabilities

    def section(name: str) -> dict[str, Any]:
        evidence = evidence_for(model, diagnosis, name).tolist()
        return {
            "name": name,
            "variables": variable_evidence(model, prediction.case, name),
            "selected": _selected_planes(model, prediction, name),
            "ranked": sorted(zip(images, evidence, planes, strict=True), key=lambda row: -row[1]),
            "largest": max(map(abs, evidence)) or 1,
        }

    return render(
        __package__,
        "case.html",
        prediction=prediction,
        methods=[member.method_name for member in models],
        synthetic=any(member.trained_on_synthetic for member in models),
        probabilities=sorted(probabilities.items(), key=lambda item: -item[1]),
        sections=list(map(section, leading_classes(model, prediction))),
        multi_label=isinstance(model.diagnostic_task, MultiLabel),
        values={own.name: own.text_of(prediction.case) for own in model.clinical_variables},
        ignores_images=model.ignores_images,
        signed=model.evidence_is_signed,
        pixels=pictures_of(images, cache, PICTURE_SIDE, square=False),
    )


def _selected_planes(
    model: CaseClassifier, prediction: Prediction, name: str
) -> list[dict[str, Any]]:
    """The planes that this class selected, each with its main images."""
    diagnosis = prediction.diagnosis
    if diagnosis.assignments is None or diagnosis.selection is None:
        return []
    weights = diagnosis.selection[model.class_names.index(name)]
    planes = []
    for number in weights.argsort(descending=True)[:MOST_PLANES].tolist():
        if weights[number] > 0:
            shares = diagnosis.assignments[:, number] / diagnosis.assignments[:, number].sum()
            order = shares.argsort(descending=True)[:IMAGES_OF_A_PLANE].tolist()
            shown = [i for i in order if shares[i] >= SMALLEST_SHARE] or order[:1]
            planes.append(
                {
                    "title": prototype_title(model, number),
                    "weight": weights[number].item(),
                    "faint": diagnosis.assignments[:, number].sum().item() < FAINT_MASS,
                    "images": [(prediction.case.images[i], shares[i].item()) for i in shown],
                }
            )
    return planes
