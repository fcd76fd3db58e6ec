"""What a model's prototypes made of some cases."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from anomexpert.data.cases import Image
from anomexpert.inference.decision import Prediction
from anomexpert.module import CaseClassifier

MOST_PLANES, IMAGES_OF_A_PLANE = 6, 3
SMALLEST_SHARE = 0.1
# A class can select a plane that the exam all but lacks. Its name would then mislead.
FAINT_MASS = 0.25


@dataclass(frozen=True)
class SelectedPlane:
    title: str
    weight: float
    faint: bool
    images: list[tuple[Image, float]]
    """Those that make up most of it, each with its share."""


def prototype_title(model: CaseClassifier, number: int) -> str:
    name = model.provenance.prototype_names.get(number)
    return f"{name} (P{number})" if name else f"P{number}"


def prototype_members(predictions: Sequence[Prediction]) -> dict[int, list[Image]]:
    """For each prototype in use, the distinct images that are nearest to it, the firmest first.

    The prototypes with the most images come first.
    """
    claims: dict[Image, tuple[int, float]] = {}
    for prediction in predictions:
        if prediction.diagnosis.assignments is not None:
            firmness, nearest = prediction.diagnosis.assignments.max(dim=1)
            pairs = zip(nearest.tolist(), (-firmness).tolist(), strict=True)
            claims.update(zip(prediction.case.images, pairs, strict=True))
    members: dict[int, list[Image]] = {}
    for image in sorted(claims, key=claims.__getitem__):
        members.setdefault(claims[image][0], []).append(image)
    return dict(sorted(members.items(), key=lambda item: (-len(item[1]), item[0])))


def mean_selection(predictions: Sequence[Prediction]) -> torch.Tensor:
    """(classes, prototypes)."""
    selections = [p.diagnosis.selection for p in predictions if p.diagnosis.selection is not None]
    return torch.stack(selections).mean(dim=0)


def selected_planes(
    model: CaseClassifier, prediction: Prediction, class_name: str
) -> list[SelectedPlane]:
    assignments, selection = prediction.diagnosis.assignments, prediction.diagnosis.selection
    if assignments is None or selection is None:
        return []
    weights = selection[model.class_names.index(class_name)]
    planes = []
    for number in weights.argsort(descending=True)[:MOST_PLANES].tolist():
        if (weight := weights[number].item()) > 0:
            mass = assignments[:, number].sum().item()
            shares = assignments[:, number] / mass
            order = shares.argsort(descending=True)[:IMAGES_OF_A_PLANE].tolist()
            main = [i for i in order if shares[i] >= SMALLEST_SHARE] or order[:1]
            images = [(prediction.case.images[i], shares[i].item()) for i in main]
            planes.append(
                SelectedPlane(prototype_title(model, number), weight, mass < FAINT_MASS, images)
            )
    return planes
