"""Everything that `explain` writes about a model and its test cases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from anomexpert.data.cases import Case, Cohort
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.images.shown import shown_images
from anomexpert.explain.case_pages import cases_table, write_case_pages
from anomexpert.explain.evidence import misleading_images
from anomexpert.explain.explanation import Explanation
from anomexpert.explain.heat_maps import meaning_of_colour, with_heat_maps
from anomexpert.explain.mask_outlines import with_outlines
from anomexpert.explain.prototypes import mean_selection, prototype_title
from anomexpert.explain.verdict import confidence_in_words, model_cautions, why_not_likeliest
from anomexpert.files.storage import write_bytes, write_json, write_text
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.uncertainty import COLLAPSED, show_a_collapse
from anomexpert.module import CaseClassifier
from anomexpert.pages import render
from anomexpert.pages.charts import figure_bytes, figure_style
from anomexpert.pages.text_table import Cell, TextTable
from anomexpert.saving.export import PROTOTYPE_NAMES

PICTURE_SIDE, IN_A_CARD = 512, 3
ERRORS_WITH_PICTURES = 60
OTHER_CASES_WITH_PAGES = 300
"""Besides those that are wrong, referred or in the gallery. A page holds all of a case's images."""
PLANES_OF_A_CLASS = 3
HINT = "# Name the prototypes that you recognise, and copy this file into the run's folder.\n"


def explain(
    model: CaseClassifier,
    data: CaseBagDataModule,
    training: Sequence[Case],
    cases: Sequence[Case],
    out: Path,
    model_of: Mapping[str, CaseClassifier] | None = None,
) -> dict[str, Any]:
    """Write the figures, the pages and `explanation.json`, and return the last."""
    with figure_style():
        found = Explanation(model, data.cache, training, cases, model_of)
        _write_pages(found, data.cohort, out)
        for name, figure in found.figures.items():
            for kind in ("png", "pdf"):
                write_bytes(out / f"{name}.{kind}", figure_bytes(figure, kind))
    if names := found.prototype_names:
        write_text(out / PROTOTYPE_NAMES, HINT + yaml.safe_dump(names, allow_unicode=True))
    write_json(out / "explanation.json", found.scores)
    return found.scores


def _write_pages(found: Explanation, source: Cohort, out: Path) -> None:
    """`explain.html`, with the pages of the cases that it leads to."""
    model, predictions = found.model, found.predictions
    errors, members, task = found.errors, found.members, model.diagnostic_task
    cases = {image: p.case for p in predictions for image in p.case.images}
    gallery = [image for images in members.values() for image in images[:IN_A_CARD]]
    pictured = [
        (error, misleading_images(model, error)[:IN_A_CARD])
        for error in errors[:ERRORS_WITH_PICTURES]
    ]
    wanted = {p.case.id for p in (*errors, *predictions[:OTHER_CASES_WITH_PAGES])}
    wanted |= {p.case.id for p in predictions if p.refer} | {cases[image].id for image in gallery}
    ids = {p.case.id for p in predictions}
    skipped = [file for file in source.skipped if file.case in ids]
    cohort = Cohort(skipped=skipped, roots=source.roots)
    pages = write_case_pages(
        model, predictions, cohort, found.cache, out, wanted, "explain.html", found.model_of
    )

    shown = gallery + [image for _, images in pictured for image in images]
    has_collapsed = any(
        show_a_collapse([p.diagnosis for p in part]) for part in found.by_model.values()
    )
    others = errors[len(pictured) :]
    pictures = shown_images(shown, found.cache, PICTURE_SIDE, cases=(p.case for p in predictions))
    # The maps of a case that is referred as novel mean something else than this page's legend says.
    mapped = [prediction for prediction in predictions if prediction.refer != NOVEL]
    page = render(
        __package__,
        "explain.html" if task.has_classes else "explain_number.html",
        task=task,
        amount=task.amount,
        scores=found.scores,
        figures=found.figures,
        cautions=list(dict.fromkeys([COLLAPSED] * has_collapsed + model_cautions(model))),
        outcomes=found.outcomes,
        rule=model.decision_rule.promises(task) + model.decision_rule.cautions(task),
        errors=pictured,
        first_error=errors and errors[0],
        other_errors=others
        and cases_table("The other errors", model, others, pages, found.model_of),
        members=members,
        true_planes={
            number: Counter(image.plane for image in images if image.plane).most_common()
            for number, images in members.items()
        },
        in_a_card=IN_A_CARD,
        selection="selection" in found.figures and _selection_table(found),
        planes="prototypes" in found.scores and _planes_table(found.scores),
        calibration="calibration" in found.scores and _calibration_table(found.scores),
        cases=cases,
        pages=pages,
        shown=with_heat_maps(with_outlines(pictures, shown), mapped),
        referrals={p.case.id: p.refer and f"Referred as {p.refer}" for p in predictions},
        why_not_likeliest=lambda p: why_not_likeliest(found.model_of.get(p.case.id, model), p),
        meaning_of_colour=meaning_of_colour(task.learns_from_normal_alone),
        has_pictures=not found.cache.reading.feature_bags,
        title_of=lambda number: prototype_title(model, number),
        in_words=model.diagnostic_task.label_in_words,
        confidence=confidence_in_words,
    )
    write_text(out / "explain.html", page, holds_ids=True)


def _selection_table(found: Explanation) -> TextTable:
    model, weights = found.model, mean_selection(found.by_model[found.model])
    top = weights.topk(min(PLANES_OF_A_CLASS, weights.shape[1]))

    def plane(weight: float, number: int) -> Cell:
        link = f"#P{number}" if number in found.members else ""
        text = f"{prototype_title(model, number)}: {weight:.0%}"
        return Cell(text, link=link) if weight > 0 else Cell("")

    rows = [
        [name, *map(plane, values.tolist(), numbers.tolist())]
        for name, values, numbers in zip(model.class_names, *top, strict=True)
    ]
    noun = model.diagnostic_task.class_noun
    header = [noun, "First", "Second", "Third"][: len(rows[0])]
    return TextTable(
        f"The prototypes that each {noun.lower()} selects most, by mean weight", header, rows
    )


def _planes_table(scores: dict[str, Any]) -> TextTable:
    rows = [
        [name, f"{row['plane_accuracy']:.2f}", f"{row['plane_nmi']:.2f}", row["prototypes_used"]]
        for name, row in (("Prototypes", scores["prototypes"]), ("k-means", scores["kmeans"]))
    ]
    title = "Against the true planes, beside k-means with the same encoder and as many groups"
    return TextTable(title, ["Groups", "Plane accuracy", "NMI", "In use"], rows)


def _calibration_table(scores: dict[str, Any]) -> TextTable:
    rows = [
        [name, f"{row['ece']:.3f}", f"{row['brier']:.3f}"]
        for name, row in scores["calibration"].items()
    ]
    return TextTable("Lower is better", ["Probabilities", "Calibration error", "Brier score"], rows)
