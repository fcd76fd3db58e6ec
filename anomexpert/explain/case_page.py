"""One case's diagnosis, as a page."""

from collections.abc import Sequence
from dataclasses import dataclass

from anomexpert.data.cases import Image, Skipped
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.shown import short_names, shown_images
from anomexpert.explain.evidence import (
    FileEvidence,
    disputed_classes,
    evidence_by_file,
    leading_classes,
    variable_evidence,
)
from anomexpert.explain.prototypes import SelectedPlane, prototype_title, selected_planes
from anomexpert.explain.verdict import exam_cautions, model_cautions, verdict
from anomexpert.inference.decision import Prediction
from anomexpert.module import CaseClassifier
from anomexpert.pages import render
from anomexpert.pages.tables import Cell, TextTable

PICTURE_SIDE = 720
MOST_ROWS_OF_A_BAG = 100


@dataclass(frozen=True)
class _Section:
    """What spoke for and against one class."""

    name: str
    files: list[FileEvidence]
    planes: list[SelectedPlane]
    variables: dict[str, float]
    has_pictures: bool

    @property
    def largest(self) -> float:
        return max(abs(value) for file in self.files for value in file.frames.values()) or 1

    @property
    def clips(self) -> list[FileEvidence]:
        return [file for file in self.files if len(file.frames) > 1 and self.has_pictures]

    @property
    def singles(self) -> dict[Image, float]:
        """The stills, or the strongest rows of feature bags."""
        clips = {clip.file for clip in self.clips}
        stills = (file for file in self.files if file.file not in clips)
        each = [item for file in stills for item in file.frames.items()]
        each.sort(key=lambda item: -item[1])
        return dict(each if self.has_pictures else each[:MOST_ROWS_OF_A_BAG])


def case_page(
    model: CaseClassifier,
    prediction: Prediction,
    cache: ImageCache,
    skipped: Sequence[Skipped] = (),
) -> str:
    case, assignments = prediction.case, prediction.diagnosis.assignments
    task, has_pictures = model.diagnostic_task, not cache.reading.feature_bags
    nearest = [] if assignments is None else assignments.argmax(dim=1).tolist()
    names = dict.fromkeys(leading_classes(model, prediction) + disputed_classes(model, prediction))
    return render(
        __package__,
        "case.html",
        prediction=prediction,
        verdict=verdict(model, prediction),
        cautions=exam_cautions(model, case) + model_cautions(model),
        skipped=skipped,
        files=short_names([*(image.file for image in case.images), *(s.file for s in skipped)]),
        method=model.method_name,
        synthetic=model.provenance.trained_on_synthetic,
        probabilities=_probabilities_table(model, prediction),
        sections=[
            _Section(
                task.label_in_words(name),
                evidence_by_file(model, prediction, name),
                selected_planes(model, prediction, name),
                variable_evidence(model, case, name),
                has_pictures,
            )
            for name in names
        ],
        label=task.label_in_words(case.label),
        multi_label=not task.has_one_class_a_case,
        values={v.name: v.text_of(case) for v in model.clinical_variables},
        ignores_images=model.ignores_images,
        signed=model.evidence_is_signed,
        has_pictures=has_pictures,
        shown=shown_images(case.images, cache, PICTURE_SIDE),
        ids={image: f"image-{number}" for number, image in enumerate(case.images, 1)},
        planes={i: prototype_title(model, k) for i, k in zip(case.images, nearest, strict=False)},
    )


def _probabilities_table(model: CaseClassifier, prediction: Prediction) -> TextTable:
    task, found = model.diagnostic_task, prediction.calibrated or prediction.probabilities
    called = task.classes_in(prediction.predicted)
    thresholds = model.calibration.thresholds if model.calibration else None
    columns = task.probability_rows(found, thresholds)
    rows = [
        [
            Cell(name, rank=int(name in called)),
            Cell(f"{found[name]:.1%}", shade=found[name]),
            *map(Cell, further.values()),
        ]
        for name, further in columns.items()
    ]
    title = "Probabilities" if prediction.calibrated else "Probabilities (not calibrated)"
    return TextTable(title, [task.class_noun, "Probability", *columns[task.class_names[0]]], rows)
