"""What spoke for and against a class: a case's images, and its clinical variables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

from torch import Tensor

from anomexpert.bags import Diagnosis
from anomexpert.data.cases import Case, Image
from anomexpert.data.variables import values_of
from anomexpert.inference.decision import Prediction
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.module import CaseClassifier

WORST_ESTIMATES = 10


@dataclass(frozen=True)
class FileEvidence:
    """The evidence of a still, or of a clip's frames in their order."""

    file: Path
    frames: dict[Image, float]

    @property
    def total(self) -> float:
        return sum(self.frames.values())


@dataclass(frozen=True)
class PairEvidence:
    """What the change between two images adds. It is a part of their own evidence."""

    images: tuple[Image, Image]
    value: float


def leading_classes(model: CaseClassifier, prediction: Prediction) -> list[str]:
    """The predicted classes, likeliest first. With no diagnosis, the one that came nearest."""
    if prediction.estimate:
        return model.class_names
    probabilities = prediction.calibrated or prediction.probabilities
    ranked = sorted(probabilities, key=lambda name: -probabilities[name])
    predicted = model.diagnostic_task.classes_in(prediction.predicted)
    return [name for name in ranked if name in predicted] or ranked[:1]


def evidence_for(model: CaseClassifier, diagnosis: Diagnosis, class_name: str) -> Tensor:
    """(images,). Evidence that adds up counts by how much it favours this class over the rest."""
    index = model.class_names.index(class_name)
    if not model.evidence_is_signed:
        return diagnosis.evidence[:, index]
    return model.diagnostic_task.in_favour(diagnosis.evidence, index)


def weight_in_answer(model: CaseClassifier, prediction: Prediction) -> Tensor:
    """(images,): how much the answer rests on each. An estimate may rest on one that lowers it."""
    evidence = evidence_for(model, prediction.diagnosis, leading_classes(model, prediction)[0])
    return evidence.abs() if prediction.estimate else evidence


def variable_evidence(model: CaseClassifier, case: Case, class_name: str) -> dict[str, float]:
    """How much each clinical variable favours this class. Of an ensemble, the members' mean."""
    values = values_of(model.clinical_variables, [case])
    if values is None:
        return {}
    parts = model.variable_parts(values)
    in_favour = model.diagnostic_task.in_favour(parts, model.class_names.index(class_name))
    names = [variable.name for variable in model.clinical_variables]
    return dict(zip(names, in_favour.tolist(), strict=True))


def evidence_by_file(
    model: CaseClassifier, prediction: Prediction, class_name: str
) -> list[FileEvidence]:
    """The highest total first."""
    evidence = evidence_for(model, prediction.diagnosis, class_name).tolist()
    frames: dict[Path, dict[Image, float]] = defaultdict(dict)
    for image, value in zip(prediction.case.images, evidence, strict=True):
        frames[image.file][image] = value
    return sorted(starmap(FileEvidence, frames.items()), key=lambda file: -file.total)


def evidence_by_pair(
    model: CaseClassifier, prediction: Prediction, class_name: str
) -> list[PairEvidence]:
    """The pair that mattered most comes first, whether it spoke for the class or against it."""
    partners, evidence = prediction.diagnosis.partners, prediction.diagnosis.pair_evidence
    if partners is None or evidence is None:
        return []
    values = model.diagnostic_task.in_favour(evidence, model.class_names.index(class_name)).tolist()
    images = prediction.case.images
    pairs = [
        PairEvidence((images[first], images[second]), values[first] + values[second])
        for first, second in enumerate(partners.tolist())
        if first < second
    ]
    return sorted(pairs, key=lambda pair: -abs(pair.value))


def most_novel_image(prediction: Prediction) -> Image:
    """The one with the most novel patch, or the nearest to a usual plane that the case lacks."""
    maps, gaps = prediction.diagnosis.novelty_maps, prediction.diagnosis.plane_gaps
    if gaps is not None and prediction.diagnosis.lacks_a_plane:
        return prediction.case.images[int(gaps.argmax())]
    assert maps is not None
    return prediction.case.images[int(maps.flatten(1).amax(dim=1).argmax())]


def worst_first(predictions: Sequence[Prediction]) -> list[Prediction]:
    """The errors among the cases with a label and an answer, the most confident first.

    For a number: the largest errors, and every other case whose label lies outside its interval.
    """
    answered = [p for p in predictions if p.case.label and p.refer != UNFAMILIAR]
    if not any(p.estimate for p in answered):
        return sorted((p for p in answered if p.misses_label), key=lambda p: -p.confidence)
    answered.sort(key=lambda p: -abs(float(p.predicted) - float(p.case.label)))
    return [p for at, p in enumerate(answered) if at < WORST_ESTIMATES or p.misses_label]


def misleading_images(model: CaseClassifier, error: Prediction) -> list[Image]:
    """Sort the images by how much they spoke for a wrong class, or against a missed one.

    For a number, by how much they moved the estimate away from the label.
    """
    if error.estimate:
        evidence = error.diagnosis.evidence[:, 0]
        is_too_low = error.estimate.value < float(error.case.label)
        order = evidence.argsort(descending=not (is_too_low and model.evidence_is_signed))
        return [error.case.images[index] for index in order.tolist()]
    called = model.diagnostic_task.classes_in(error.predicted)
    name = disputed_classes(model, error)[0]
    evidence = evidence_for(model, error.diagnosis, name)
    is_missed = name not in called
    order = evidence.argsort(descending=not (is_missed and model.evidence_is_signed))
    return [error.case.images[index] for index in order.tolist()]


def disputed_classes(model: CaseClassifier, prediction: Prediction) -> list[str]:
    """The classes that were called wrongly, then the missed ones. Empty without a known label."""
    task, label = model.diagnostic_task, prediction.case.label
    if not (label and task.knows(label)):
        return []
    true, called = task.classes_in(label), task.classes_in(prediction.predicted)
    return [*(n for n in called if n not in true), *(n for n in true if n not in called)]
