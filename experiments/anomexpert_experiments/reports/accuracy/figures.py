"""The figures. Their panels are placed by hand, since a layout engine draws each one twice."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve

from anomexpert.evaluation.accuracy import Sample
from anomexpert.evaluation.bootstrap import Array
from anomexpert.pages.charts import CHART_WIDTH
from anomexpert.pages.text_table import width_of
from anomexpert.pages.words import decimal
from anomexpert_experiments.reports.accuracy.cohort import Step, flow
from anomexpert_experiments.reports.accuracy.section import Curve
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.scored import Question

CURVES_IN_A_FIGURE = 9
# In inches.
LINE, MARGIN, SIDE = 0.16, 0.55, 3.0


class Chart(NamedTuple):
    figure: Figure
    title: str
    text: str = ""


def charts(stored: Stored, beside_roc: Sequence[Curve]) -> dict[str, Chart]:
    """All figures, by the names of their files."""
    found = {"flow": flow_chart(stored)}
    found |= _curve_charts(stored, beside_roc)
    if (counts := stored.scored.confusion()) is not None:
        figure = confusion_figure(counts, stored.task.class_names)
        found["confusion"] = Chart(figure, "Confusion matrix, in cases.")
    return found


def flow_chart(stored: Stored) -> Chart:
    return Chart(flow_figure(flow(stored)), "From the source to the analysed cases.")


def _curve_charts(stored: Stored, beside_roc: Sequence[Curve]) -> Iterator[tuple[str, Chart]]:
    """Conditions that all cases have, or none, have no curve."""
    sample = stored.scored.sample
    questions = [question for question in stored.questions if sample.ranked_sites(question.present)]
    kind = "calibrated" if stored.scored.is_calibrated else "uncalibrated"
    dot = "A dot marks the reported sensitivity and specificity."
    if sample.sites is not None:
        dot = f"Averaged within each {stored.scored.site_noun}. A dot marks the model's threshold."
    kinds: dict[str, tuple[Callable[[Axes, Question, str], None], str, str]] = {
        "roc": (partial(_roc, sample), "ROC curve.", dot),
        "precision-recall": (_precision, "Precision and recall.", "Dotted: the share of cases."),
        "calibration": (_calibration, "Calibration.", f"Cases grouped by {kind} probability."),
    }
    if stored.task.learns_from_normal_alone:
        del kinds["calibration"]  # Its score is no probability of disease.
    for page, start in enumerate(range(0, len(questions), CURVES_IN_A_FIGURE), 1):
        shown = questions[start : start + CURVES_IN_A_FIGURE]
        for name, (draw, title, text) in kinds.items():
            labels = [question.name for question in shown]
            if name == "roc":
                areas = (sample.auc(question.scores, question.present).value for question in shown)
                labels = [f"{n}, AUC {decimal(a)}" for n, a in zip(labels, areas, strict=True)]
            others = beside_roc if (name, page) == ("roc", 1) else []
            if others:
                labels[0] = f"Model: {labels[0]}"
            figure = _curves(shown, labels, stored.main, draw, others)
            if page > 1:
                name, text = f"{name}-{page}", f"Part {page}. {text}"
            yield name, Chart(figure, title, text)


def _curves(
    questions: Sequence[Question],
    names: Sequence[str],
    main: Question | None,
    draw: Callable[[Axes, Question, str], None],
    others: Sequence[Curve],
) -> Figure:
    labels = [_wrapped(name, 44) for name in (*names, *(curve.label for curve in others))]
    legend = sum(LINE * len(label.splitlines()) + 0.04 for label in labels) + 0.1
    height = legend + MARGIN + SIDE + 0.1
    figure = Figure(figsize=(CHART_WIDTH, height))
    place = (MARGIN / CHART_WIDTH, (legend + MARGIN) / height, SIDE / CHART_WIDTH, SIDE / height)
    panel = figure.add_axes(place, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    panel.spines[["top", "right"]].set_visible(False)
    lines = []
    for index, question in enumerate(questions):
        colour = "black" if question is main else f"C{index}"
        draw(panel, question, colour)
        lines += panel.plot([], [], color=colour)
    for index, (_, across, up, style) in enumerate(others, len(questions)):
        lines += panel.plot(across, up, style, color=f"C{index}", linewidth=1.3, markersize=4)
    # A label that starts with an underscore would be left out.
    labels = [textwrap.indent(label, " ") for label in labels]
    corner = (0.05, (legend + 0.1) / height)
    figure.legend(lines, labels, loc="upper left", bbox_to_anchor=corner, frameon=False)
    return figure


def _roc(sample: Sample, panel: Axes, question: Question, colour: str) -> None:
    called, present = question.called, question.present
    panel.plot(*sample.roc(question.scores, present), color=colour, linewidth=1.3)
    sites = sample.ranked_sites(present)
    points = [[called[site & group].mean() for group in (~present, present)] for site in sites]
    panel.plot(*np.average(points, 0, [site.sum() for site in sites]), "o", color=colour)
    _diagonal(panel, "1 − specificity", "Sensitivity")


def _precision(panel: Axes, question: Question, colour: str) -> None:
    precision, recall, _ = precision_recall_curve(question.present, question.scores)
    panel.step(recall, precision, where="post", color=colour, linewidth=1.3)
    panel.axhline(question.present.mean(), color=colour, linestyle=":", linewidth=0.8)
    panel.set(xlabel="Recall (sensitivity)", ylabel="Precision (PPV)")


def _calibration(panel: Axes, question: Question, colour: str) -> None:
    groups = int(np.clip(len(question.present) // 10, 1, 10))
    observed, predicted = calibration_curve(
        question.present, question.calibrated, n_bins=groups, strategy="quantile"
    )
    panel.plot(predicted, observed, "o-", color=colour, linewidth=1.3, markersize=4)
    _diagonal(panel, "Mean predicted probability", "Observed share")


def _diagonal(panel: Axes, across: str, up: str) -> None:
    panel.plot([0, 1], [0, 1], ":", color="0.7", linewidth=1, zorder=0)
    panel.set(xlabel=across, ylabel=up)


def confusion_figure(counts: Array, classes: Sequence[str]) -> Figure:
    names = [_wrapped(name, 24) for name in classes]
    margin = 0.6 + 0.08 * max(width_of(line) for name in names for line in name.splitlines())
    cell = max(0.45, LINE * max(len(name.splitlines()) for name in names) + 0.05)
    side = margin + max(2, cell * len(names)) + 0.1
    figure = Figure(figsize=(side, side))
    start, length = margin / side, 1 - (margin + 0.1) / side
    panel = figure.add_axes((start, start, length, length), xlabel="Model", ylabel="Reference")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    places = np.arange(len(names))
    panel.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1.8)
    panel.invert_yaxis()
    panel.set_xticks(places, names, rotation=90)
    panel.set_yticks(places, names)
    for (row, column), count in np.ndenumerate(counts):
        if count or len(names) <= CURVES_IN_A_FIGURE:
            panel.text(column, row, str(count), ha="center", va="center")
    return figure


def flow_figure(steps: Sequence[Step]) -> Figure:
    """Boxes from top to bottom. Those of the cases that leave stand to the right, between them."""
    boxes = []
    for step in steps:
        boxes.append((0.05, _wrapped(step.text, 46)))
        if step.leaving:
            boxes.append((0.9, _wrapped("\n".join(step.leaving), 34)))
    gap = 0.18
    heights = [LINE * len(text.splitlines()) + 0.14 for _, text in boxes]
    total = sum(heights) + gap * (len(boxes) - 1) + 0.1
    figure = Figure(figsize=(CHART_WIDTH, total))
    panel = figure.add_axes((0, 0, 1, 1), xlim=(0, CHART_WIDTH), ylim=(total, 0))
    panel.set_axis_off()

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        style = {"arrowstyle": "-|>", "color": "black", "shrinkA": 0, "shrinkB": 0}
        panel.annotate("", end, start, arrowprops=style)

    top, stem, last_step = 0.05, 0.45, None
    for (left, text), height in zip(boxes, heights, strict=True):
        is_step = left < stem
        fill = "#eef4f9" if is_step else "white"
        panel.add_patch(Rectangle((left, top), CHART_WIDTH - 0.05 - left, height, fc=fill, ec="k"))
        panel.text(left + 0.1, top + height / 2, text, va="center")
        if not is_step:
            arrow((stem, top + height / 2), (left, top + height / 2))
        else:
            if last_step:
                arrow((stem, last_step), (stem, top))
            last_step = top + height
        top += height + gap
    return figure


def _wrapped(text: str, width: int) -> str:
    """Wrap the text into lines as wide as about `width` narrow characters."""

    def narrow(line: str) -> int:
        wide = width_of(line) + sum(map(str.isupper, line)) / 4
        return int(width * len(line) / wide) if line else width

    return "\n".join(textwrap.fill(line, narrow(line)) for line in text.splitlines())
