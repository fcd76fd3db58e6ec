"""The curves of a study."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from anomexpert.evaluation.bootstrap import Array
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.tables import TITLES

FALSE_POSITIVE_RATES = np.linspace(0, 1, 201)
PANELS_IN_A_ROW = 3


def roc_figure(results: StudyResults) -> Figure:
    classes = list(dict.fromkeys(c for found in results.repeats.values() for c in found[0].classes))
    figure, panels = _panels(len(classes))
    for panel, name in zip(panels, classes, strict=True):
        for method, repeats in results.repeats.items():
            positive = repeats[0].has(name)
            if positive.any() and not positive.all():
                index = repeats[0].classes.index(name)
                curves = [roc_curve(r.probabilities[:, index], positive) for r in repeats]
                rates = FALSE_POSITIVE_RATES
                _line(panel, results, method, np.r_[0, rates], np.r_[0, np.mean(curves, axis=0)])
        panel.plot([0, 1], [0, 1], ":", color="0.7", linewidth=1)
        panel.set(title=name, xlabel="1 − specificity", ylabel="Sensitivity")
    return _with_legend(figure, results)


def roc_curve(scores: Array, positive: Array) -> Array:
    """The true positive rate at each of `FALSE_POSITIVE_RATES`."""
    _, level = np.unique(-scores, return_inverse=True)
    false, true = (np.r_[0, np.bincount(level, group).cumsum()] for group in (~positive, positive))
    return np.asarray(np.interp(FALSE_POSITIVE_RATES, false / false[-1], true / true[-1]))


def training_figure(results: StudyResults) -> Figure:
    titles = {
        "train/loss": "Training loss (each method's own)",
        "val/loss": "Validation loss (the same for all)",
        "val/f1": "Validation macro-F1",
    }
    figure, panels = _panels(len(titles))
    for method in results.repeats:
        histories = [run.history for run in results.finished(method)]
        # Up to the first early stop, so that every point averages the same runs.
        curves = pd.concat(histories).groupby("epoch").mean().head(min(map(len, histories)))
        for panel, (key, title) in zip(panels, titles.items(), strict=True):
            curve = curves[key].dropna()
            _line(panel, results, method, curve.index.to_numpy(), curve.to_numpy())
            panel.set(title=title, xlabel="Epoch")
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _with_legend(figure, results)


def sensitivity_figure(results: StudyResults, summary: pd.DataFrame) -> Figure | None:
    settings = list(dict.fromkeys(key for swept in results.variants.values() for key in swept))
    if not settings:
        return None
    figure, panels = _panels(len(settings), share_y=True)
    scores = 100 * summary.set_index("method")[[f"{results.metric}_mean", f"{results.metric}_std"]]
    for panel, setting in zip(panels, settings, strict=True):
        values = {
            name: swept[setting] for name, swept in results.variants.items() if setting in swept
        }
        names = list(values)
        if all(isinstance(value, int | float) for value in values.values()):
            names.sort(key=values.__getitem__)
        means, spreads = scores.loc[names].to_numpy(float).T
        panel.errorbar(range(len(names)), means, np.nan_to_num(spreads), marker="o", capsize=3)
        panel.set_xticks(range(len(names)), [str(values[name]) for name in names])
        panel.set(xlabel=setting, ylabel=f"{TITLES[results.metric]} (%), {results.split}")
    return figure


def _panels(count: int, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / PANELS_IN_A_ROW)
    figure = Figure(figsize=(11.5, 3.1 * rows), layout="constrained")
    panels: list[Axes] = []
    for index in range(count):
        shared = panels[0] if share_y and panels else None
        panels.append(
            figure.add_subplot(rows, min(count, PANELS_IN_A_ROW), index + 1, sharey=shared)
        )
        panels[-1].spines[["top", "right"]].set_visible(False)
    return figure, panels


def _style(results: StudyResults, method: str) -> Line2D:
    if method == results.reference:
        return Line2D([], [], color="black", linewidth=2)
    lap, colour = divmod(list(results.variants).index(method), 10)
    dashes = (0, (4, lap))
    return Line2D([], [], color=f"C{colour}", linewidth=1.2, linestyle=dashes if lap else "solid")


def _line(panel: Axes, results: StudyResults, method: str, x: Array, y: Array) -> None:
    line = _style(results, method)
    line.set_data(x, y)
    panel.add_line(line)
    panel.autoscale_view()


def _with_legend(figure: Figure, results: StudyResults) -> Figure:
    lines = [_style(results, method) for method in results.repeats]
    # A label that starts with an underscore would be left out.
    labels = [f" {method}" for method in results.repeats]
    figure.legend(lines, labels, loc="outside right upper", frameon=False)
    return figure
