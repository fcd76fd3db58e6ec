"""The curves of a study, each a figure of its own, by its title."""

import math
import textwrap
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from anomexpert.evaluation.accuracy import mean_curve
from anomexpert.evaluation.bootstrap import Array
from anomexpert.pages.charts import mark_as_synthetic, new_chart
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.study_tables import COMPARED_TITLES

PANEL_HEIGHT, LINE_HEIGHT = 2.7, 0.19
LEGEND_LETTERS = 36
SMALL_PANEL, PANELS_IN_A_ROW = 2.2, 3
SYMBOLS = {
    "model.num_prototypes": "Prototypes, K",
    "model.top_k": "Selected planes, top-k",
    "model.prototype_loss_weight": "Prototype loss weight, λ",
}


def roc_figures(results: StudyResults) -> dict[str, Figure]:
    curves: dict[str, dict[str, tuple[Array, Array]]] = {}
    for method, repeats in results.repeats.items():
        for seeds in zip(*(repeat.of_each_class for repeat in repeats), strict=True):
            sample = repeats[0].sample
            if sample.ranked_sites(seeds[0].present):
                each = [sample.roc(question.scores, question.present) for question in seeds]
                curves.setdefault(seeds[0].name, {})[method] = mean_curve(each)
    figures = {}
    for name, by_method in curves.items():
        figures[name], panel = _lines(results, by_method)
        panel.plot([0, 1], [0, 1], ":", color="0.7", linewidth=1)
        panel.set(xlabel="1 − specificity", ylabel="Sensitivity")
    return figures


def training_figures(results: StudyResults) -> dict[str, Figure]:
    titles = {
        "train/loss": "Training loss (each method's own)",
        "val/loss": "Validation loss (the same for all)",
        "val/f1": "Validation macro-F1",
    }
    if not results.has_classes:
        titles["val/mae"] = "Validation mean absolute error"
    means = {}
    for method in results.repeats:
        histories = [run.history for run in results.finished(method)]
        # Up to the first early stop, so that every point averages the same runs.
        means[method] = pd.concat(histories).groupby("epoch").mean().head(min(map(len, histories)))
    figures = {}
    for key, title in titles.items():
        # The models of folds may have no validation cases.
        known = {method: curve[key].dropna() for method, curve in means.items() if key in curve}
        if not known:
            continue
        curves = {method: (y.index.to_numpy(), y.to_numpy()) for method, y in known.items()}
        figures[title], panel = _lines(results, curves)
        panel.set(xlabel="Epoch")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figures


def sweep_figures(results: StudyResults, summary: pd.DataFrame) -> dict[str, Figure]:
    """A figure for each swept setting."""
    figures = {setting: new_chart(PANEL_HEIGHT)[0] for setting in _swept_settings(results)}
    _draw_sweeps(results, summary, {name: figure.axes[0] for name, figure in figures.items()})
    return figures


def sensitivity_figure(results: StudyResults, summary: pd.DataFrame) -> Figure | None:
    """All swept settings side by side, for a manuscript. None if the study has no sweep."""
    if not (settings := _swept_settings(results)):
        return None
    columns = min(len(settings), PANELS_IN_A_ROW)
    rows = math.ceil(len(settings) / columns)
    figure = Figure(figsize=(SMALL_PANEL * columns, SMALL_PANEL * rows), layout="constrained")
    panels = {s: figure.add_subplot(rows, columns, n + 1) for n, s in enumerate(settings)}
    _draw_sweeps(results, summary, panels)
    for index, (setting, panel) in enumerate(panels.items()):
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_xlabel(SYMBOLS.get(setting, setting.removeprefix("model.")))
        if index % columns:
            panel.set_ylabel("")
    if results.synthetic:
        mark_as_synthetic(figure)
    return figure


def _swept_settings(results: StudyResults) -> list[str]:
    return list(dict.fromkeys(key for swept in results.variants.values() for key in swept))


def _draw_sweeps(results: StudyResults, summary: pd.DataFrame, panels: Mapping[str, Axes]) -> None:
    """All panels have the same scale, so that the settings can be compared."""
    factor, unit = (100, " (%)") if results.has_classes else (1, "")
    split = "validation" if results.scores_validation else "test"
    split = "out of fold" if results.is_out_of_fold else split
    columns = [f"{results.metric}_mean", f"{results.metric}_std"]
    scores = factor * summary.set_index("method")[columns]
    for setting, panel in panels.items():
        values = {
            name: swept[setting] for name, swept in results.variants.items() if setting in swept
        }
        names = list(values)
        if all(isinstance(value, int | float) for value in values.values()):
            names.sort(key=values.__getitem__)
        means, spreads = scores.loc[names].to_numpy(float).T
        panel.errorbar(range(len(names)), means, np.nan_to_num(spreads), marker="o", capsize=3)
        letters = max(6, LEGEND_LETTERS // len(names))
        panel.set_xticks(range(len(names)), [textwrap.fill(str(values[n]), letters) for n in names])
        panel.set(ylabel=f"{COMPARED_TITLES[results.metric]}{unit}, {split}")
    limits = [limit for panel in panels.values() for limit in panel.get_ylim()]
    for panel in panels.values():
        panel.set_ylim(min(limits), max(limits))


def _lines(results: StudyResults, curves: Mapping[str, tuple[Array, Array]]) -> tuple[Figure, Axes]:
    """A line for each method, above their legend."""
    # A label that starts with an underscore would be left out.
    labels = [f" {textwrap.fill(method, LEGEND_LETTERS)}" for method in curves]
    columns = 2 if max(map(len, labels)) <= LEGEND_LETTERS / 2 else 1
    rows = math.ceil(sum(1 + label.count("\n") for label in labels) / columns)
    figure, panel = new_chart(PANEL_HEIGHT + LINE_HEIGHT * rows)
    lines = [panel.add_line(_line(results, method, *curve)) for method, curve in curves.items()]
    panel.autoscale_view()
    figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False)
    return figure, panel


def _line(results: StudyResults, method: str, x: Array, y: Array) -> Line2D:
    marker = "o" if len(x) == 1 else ""
    if method == results.reference:
        return Line2D(x, y, color="black", linewidth=2, marker=marker)
    lap, colour = divmod(list(results.variants).index(method), 10)
    line = Line2D(x, y, color=f"C{colour}", linewidth=1.2, marker=marker)
    line.set_linestyle((0, (4, lap)) if lap else "solid")
    return line
