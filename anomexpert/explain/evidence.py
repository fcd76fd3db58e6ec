"""A case's images in the order of their evidence."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from anomexpert.data.cases import Image
from anomexpert.inference.predictions import Prediction, evidence_for
from anomexpert.module import CaseClassifier


@dataclass(frozen=True)
class FileEvidence:
    """Of a still, or of a clip with its frames in their order."""

    file: Path
    frames: dict[Image, float]

    @property
    def total(self) -> float:
        return sum(self.frames.values())


def evidence_by_file(
    model: CaseClassifier, prediction: Prediction, class_name: str
) -> list[FileEvidence]:
    """The highest total first."""
    evidence = evidence_for(model, prediction.diagnosis, class_name).tolist()
    frames: dict[Path, dict[Image, float]] = defaultdict(dict)
    for image, value in zip(prediction.case.images, evidence, strict=True):
        frames[image.file][image] = value
    return sorted((FileEvidence(*own) for own in frames.items()), key=lambda own: -own.total)


def misleading_images(model: CaseClassifier, error: Prediction) -> list[Image]:
    """By how much they spoke for a class that was called wrongly, or against a missed one."""
    called = model.diagnostic_task.classes_in(error.predicted)
    name = disputed_classes(model, error)[0]
    evidence = evidence_for(model, error.diagnosis, name)
    is_missed = name not in called
    order = evidence.argsort(descending=not (is_missed and model.evidence_is_signed))
    return [error.case.images[index] for index in order.tolist()]


def disputed_classes(model: CaseClassifier, prediction: Prediction) -> list[str]:
    """Those that were called wrongly, then those that were missed. None without a known label."""
    task, label = model.diagnostic_task, prediction.case.label
    if not (label and task.knows(label)):
        return []
    true, called = task.classes_in(label), task.classes_in(prediction.predicted)
    return [*(n for n in called if n not in true), *(n for n in true if n not in called)]
