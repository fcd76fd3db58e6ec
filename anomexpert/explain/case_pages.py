"""A page for each case, and the index that leads to them."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from anomexpert.data.cases import Cohort, Image, Skipped
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.shown import short_names, shown_images
from anomexpert.data.names import for_passing_on, without_roots
from anomexpert.explain.evidence import (
    FileEvidence,
    PairEvidence,
    disputed_classes,
    evidence_by_file,
    evidence_by_pair,
    leading_classes,
    most_novel_image,
    variable_evidence,
    worst_first,
)
from anomexpert.explain.heat_maps import meaning_of_colour, with_heat_maps
from anomexpert.explain.mask_outlines import with_outlines
from anomexpert.explain.prototypes import SelectedPlane, prototype_title, selected_planes
from anomexpert.explain.verdict import (
    confidence_in_words,
    exam_cautions,
    model_cautions,
    verdict,
    why_not_likeliest,
)
from anomexpert.files.storage import safe_name, write_text
from anomexpert.inference.decision import Prediction
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.module import CaseClassifier
from anomexpert.pages import render
from anomexpert.pages.text_table import Cell, TextTable
from anomexpert.progress import progress_bar

PICTURE_SIDE = 720
MOST_ROWS_OF_A_BAG = 100


def write_case_pages(
    model: CaseClassifier,
    predictions: Sequence[Prediction],
    cohort: Cohort,
    cache: ImageCache,
    out: Path,
    only: Container[str] | None = None,
    overview: str = "",
    model_of: Mapping[str, CaseClassifier] | None = None,
) -> dict[str, str]:
    """Write `index.html` and `cases/`, and return each case's page, by its id.

    `overview` is a page in `out` to which all of them lead back. `model_of` has the model of any
    case that another than `model` has diagnosed, by the case's id.
    """
    skipped = defaultdict(list)
    for file in cohort.skipped:
        skipped[file.case].append(file)
    pages = {
        prediction.case.id: f"cases/{number}-{safe_name(prediction.case.id)}.html"
        for number, prediction in enumerate(predictions, 1)
        if only is None or prediction.case.id in only
    }
    # The walk through all cases follows the index, which has the referred cases first.
    in_turn = sorted((p for p in predictions if p.case.id in pages), key=lambda p: not p.refer)
    cases = [pages[p.case.id] for p in in_turn]
    errors = [pages[p.case.id] for p in worst_first(predictions) if p.case.id in pages]
    for prediction in progress_bar("Writing pages", in_turn, delay=1):
        id = prediction.case.id
        walks = [_Walk("error", errors, pages[id]), _Walk("case", cases, pages[id])]
        its_model = (model_of or {}).get(id, model)
        page = case_page(its_model, prediction, cache, skipped[id], walks, overview)
        write_text(out / pages[id], page, holds_ids=True)

    referred, others = ([p for p in predictions if bool(p.refer) == to] for to in (True, False))
    groups = {"To refer": referred, "Not referred": others}
    index = render(
        __package__,
        "index.html",
        count=len(predictions),
        referred=len(referred),
        answers=Counter(verdict(model, p).answer for p in others if not p.estimate).most_common(),
        of_number=any(p.estimate for p in predictions),
        incomplete=sum(bool(exam_cautions(model, p.case)) for p in predictions),
        tables=[
            cases_table(title, model, rows, pages, model_of)
            for title, rows in groups.items()
            if rows
        ],
        errors=errors,
        has_layers=any(
            p.diagnosis.heat_maps is not None or any(image.mask for image in p.case.images)
            for p in in_turn
        ),
        without_page=len(predictions) - len(pages),
        cohort=for_passing_on(cohort),
        overview=overview,
        cautions=model_cautions(model),
        synthetic=model.provenance.trained_on_synthetic,
    )
    write_text(out / "index.html", index, holds_ids=True)
    return pages


def cases_table(
    title: str,
    model: CaseClassifier,
    predictions: Sequence[Prediction],
    pages: dict[str, str],
    model_of: Mapping[str, CaseClassifier] | None = None,
) -> TextTable:
    """One row for each case. A column that no case fills is left out."""

    def cells(prediction: Prediction) -> dict[str, Cell]:
        case, task = prediction.case, model.diagnostic_task
        has_answer = prediction.refer != UNFAMILIAR
        estimate, answer = prediction.estimate, f"no {task.answer_noun}"
        if has_answer:
            answer = (
                estimate.in_words(task) if estimate else task.label_in_words(prediction.predicted)
            )
        wrong = "the label is outside the interval" if estimate else "differs from the label"
        remarks = [wrong] if has_answer and prediction.misses_label else []
        if why_not_likeliest((model_of or {}).get(case.id, model), prediction):
            remarks.append("chosen by a threshold")
        if exam_cautions(model, case):
            remarks.append("may be incomplete")
        decision = prediction.decision if has_answer else None
        has_confidence = has_answer and not (estimate or task.learns_from_normal_alone)
        texts = {
            "Source": case.whereabouts,
            "Refer": prediction.refer,
            "Estimate (interval)" if estimate else "Prediction": answer,
            "Confidence": confidence_in_words(prediction.confidence) if has_confidence else "",
            "Novelty": "" if prediction.novelty is None else f"{prediction.novelty:.3f}",
            "Operating point": f"{decision.result} for {decision.condition}" if decision else "",
            "Label": task.label_in_words(case.label),
            "Images": str(len(case.images)),
            "Remark": "; ".join(remarks),
        }
        link = Cell(case.name, link=pages.get(case.id, ""))
        return {"Case": link} | {name: Cell(text) for name, text in texts.items()}

    rows = list(map(cells, predictions))
    header = [name for name in rows[0] if any(row[name].text for row in rows)]
    return TextTable(title, header, [[row[name] for name in header] for row in rows])


@dataclass(frozen=True)
class _Walk:
    """The pages that Next and Previous go through, seen from one that may not be among them."""

    noun: str
    pages: list[str]
    here: str

    @cached_property
    def number(self) -> int:
        """From 1. It is 0 for a page that is not among them, whose next page is then the first."""
        return self.pages.index(self.here) + 1 if self.here in self.pages else 0

    def page(self, step: int) -> str:
        """Empty beyond the ends."""
        number = self.number + step
        return self.pages[number - 1] if 1 <= number <= len(self.pages) else ""


@dataclass(frozen=True)
class _Section:
    """What spoke for and against one class."""

    name: str
    files: list[FileEvidence]
    pairs: list[PairEvidence]
    planes: list[SelectedPlane]
    variables: dict[str, float]
    has_pictures: bool

    @cached_property
    def evidence(self) -> dict[Image, float]:
        return {image: value for file in self.files for image, value in file.frames.items()}

    @cached_property
    def largest(self) -> float:
        return max(map(abs, self.evidence.values())) or 1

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
    skipped: Sequence[Skipped],
    walks: Sequence[_Walk] = (),
    overview: str = "",
    notes: Sequence[str] = (),
) -> str:
    """`notes` stand under the answer, before the cautions."""
    case, assignments = prediction.case, prediction.diagnosis.assignments
    task, has_pictures = model.diagnostic_task, not cache.reading.feature_bags
    nearest = [] if assignments is None else assignments.argmax(dim=1).tolist()
    names = dict.fromkeys(leading_classes(model, prediction) + disputed_classes(model, prediction))
    shown = with_outlines(shown_images(case.images, cache, PICTURE_SIDE, cases=[case]), case.images)
    is_novel = prediction.refer == NOVEL or not task.learns_from(prediction.predicted)
    if task.learns_from_normal_alone:
        names = dict.fromkeys(model.class_names[:1])  # Both classes have the same evidence.
    return render(
        __package__,
        "case.html",
        prediction=prediction,
        walks=[walk for walk in walks if walk.pages not in ([], [walk.here])],
        overview=overview,
        verdict=verdict(model, prediction),
        cautions=exam_cautions(model, case) + model_cautions(model),
        notes=notes,
        skipped=[s._replace(reason=without_roots(s.reason, [s.file.parent])) for s in skipped],
        files=short_names(
            [*(image.file for image in case.images), *(s.file for s in skipped)], [case]
        ),
        method=model.method_name,
        synthetic=model.provenance.trained_on_synthetic,
        probabilities=prediction.probabilities and _probabilities_table(model, prediction),
        task=task,
        of_number=bool(prediction.estimate),
        sections=[
            _Section(
                task.output_in_words(name),
                evidence_by_file(model, prediction, name),
                evidence_by_pair(model, prediction, name),
                selected_planes(model, prediction, name),
                variable_evidence(model, case, name),
                has_pictures,
            )
            for name in names
        ],
        label=task.label_in_words(case.label),
        novel_image=most_novel_image(prediction) if is_novel else None,
        of_novelty=task.learns_from_normal_alone,
        multi_label=not task.has_one_class_a_case,
        values={v.name: v.text_of(case) for v in model.clinical_variables},
        ignores_images=model.ignores_images,
        signed=model.evidence_is_signed,
        has_pictures=has_pictures,
        shown=shown if prediction.refer == UNFAMILIAR else with_heat_maps(shown, [prediction]),
        meaning_of_colour=meaning_of_colour(is_novel or task.learns_from_normal_alone),
        ids={image: f"image-{number}" for number, image in enumerate(case.images, 1)},
        planes={i: prototype_title(model, k) for i, k in zip(case.images, nearest, strict=False)},
    )


def _probabilities_table(model: CaseClassifier, prediction: Prediction) -> TextTable:
    task, found = model.diagnostic_task, prediction.calibrated or prediction.probabilities
    called = task.classes_in(prediction.predicted)
    thresholds = model.calibration.thresholds if model.calibration else None
    columns = task.probability_rows(found, thresholds, prediction.predicted)
    rows = []
    for name, further in columns.items():
        probability = Cell(f"{found[name]:.1%}", shade=found[name])
        rows.append([Cell(name, rank=int(name in called)), probability, *further.values()])
    title = "Probabilities" if prediction.calibrated else "Probabilities (not calibrated)"
    return TextTable(title, [task.class_noun, "Probability", *columns[task.class_names[0]]], rows)
