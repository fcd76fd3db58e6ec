"""One case's diagnosis, as a page."""

from collections.abc import Sequence
from dataclasses import dataclass

from anomexpert.data.cases import Image, Skipped
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.shown import short_names, shown_images
from anomexpert.explain.evidence import FileEvidence, disputed_classes, evidence_by_file
from anomexpert.explain.prototypes import SelectedPlane, prototype_title, selected_planes
from anomexpert.explain.verdict import exam_cautions, label_in_words, model_cautions, verdict
from anomexpert.inference.predictions import Prediction, leading_classes, variable_evidence
from anomexpert.inference.uncertainty import mean_thresholds
from anomexpert.module import CaseClassifier
from anomexpert.pages import render
from anomexpert.pages.tables import Cell, TextTable
from anomexpert.tasks import MultiLabel, Ordinal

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
        return max(abs(value) for own in self.files for value in own.frames.values()) or 1

    @property
    def clips(self) -> list[FileEvidence]:
        return [own for own in self.files if len(own.frames) > 1 and self.has_pictures]

    @property
    def singles(self) -> dict[Image, float]:
        """The stills, or the strongest rows of feature bags."""
        clips = {own.file for own in self.clips}
        each = [item for own in self.files if own.file not in clips for item in own.frames.items()]
        each.sort(key=lambda item: -item[1])
        return dict(each if self.has_pictures else each[:MOST_ROWS_OF_A_BAG])


def case_page(
    models: Sequence[CaseClassifier],
    prediction: Prediction,
    cache: ImageCache,
    skipped: Sequence[Skipped] = (),
) -> str:
    model, case, assignments = models[0], prediction.case, prediction.diagnosis.assignments
    task, has_pictures = model.diagnostic_task, not cache.reading.feature_bags
    nearest = [] if assignments is None else assignments.argmax(dim=1).tolist()
    names = dict.fromkeys(leading_classes(model, prediction) + disputed_classes(model, prediction))
    return render(
        __package__,
        "case.html",
        prediction=prediction,
        verdict=verdict(models, prediction),
        cautions=exam_cautions(model, case) + model_cautions(model),
        skipped=skipped,
        files=short_names([*(image.file for image in case.images), *(s.file for s in skipped)]),
        methods=[member.method_name for member in models],
        synthetic=any(member.trained_on_synthetic for member in models),
        probabilities=_probabilities_table(models, prediction),
        sections=[
            _Section(
                label_in_words(task, name),
                evidence_by_file(model, prediction, name),
                selected_planes(model, prediction, name),
                variable_evidence(model, case, name),
                has_pictures,
            )
            for name in names
        ],
        label=label_in_words(task, case.label),
        multi_label=isinstance(task, MultiLabel),
        values={own.name: own.text_of(case) for own in model.clinical_variables},
        ignores_images=model.ignores_images,
        signed=model.evidence_is_signed,
        has_pictures=has_pictures,
        shown=shown_images(case.images, cache, PICTURE_SIDE),
        ids={image: f"image-{number}" for number, image in enumerate(case.images, 1)},
        planes={i: prototype_title(model, k) for i, k in zip(case.images, nearest, strict=False)},
    )


def _probabilities_table(models: Sequence[CaseClassifier], prediction: Prediction) -> TextTable:
    """Grades stay in their order, and each diagnosis of several stands beside its threshold."""
    task, found = models[0].diagnostic_task, prediction.calibrated or prediction.probabilities
    called = task.classes_in(prediction.predicted)
    rows = {
        name: [Cell(name, rank=int(name in called)), Cell(f"{p:.1%}", shade=p)]
        for name, p in found.items()
    }
    title = "Probabilities" if prediction.calibrated else "Probabilities (not calibrated)"
    if isinstance(task, Ordinal):
        for index, row in enumerate(rows.values()):
            row.append(Cell(f"{sum(list(found.values())[index:]):.1%}"))
        return TextTable(title, ["Grade", "Probability", "This or worse"], list(rows.values()))
    header = ["Class", "Probability"]
    if isinstance(task, MultiLabel):
        header = ["Diagnosis", "Probability", "Threshold", "Found"]
        members = [(m.calibration, prediction.diagnosis) for m in models if m.calibration]
        thresholds = mean_thresholds(members) if prediction.calibrated else None
        for name, threshold in zip(rows, thresholds or [0.5] * len(rows), strict=True):
            rows[name] += [Cell(f"{threshold:.1%}"), Cell("yes" if name in called else "no")]
    return TextTable(title, header, [rows[name] for name in sorted(found, key=lambda n: -found[n])])
