"""The figures of `explain`."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from anomexpert.data.cases import Image
from anomexpert.data.images.cache import ImageCache, stack_pixels
from anomexpert.evaluation.calibration import reliability, risk_coverage
from anomexpert.explain.pictures import pictures_of, prototype_title
from anomexpert.inference.predictions import Prediction, evidence_for
from anomexpert.module import CaseClassifier

WIDTH = 11
PICTURE_SIDE, IN_A_STRIP, STRIPS_IN_A_ROW = 128, 4, 3
MOST_ERRORS = 9
Strip = tuple[str, Sequence[Image]]


def gallery(
    model: CaseClassifier, assignments: dict[Image, torch.Tensor], cache: ImageCache
) -> Figure:
    """For each prototype in use, the images that it claims most firmly."""
    members: dict[int, list[Image]] = {}
    for image in sorted(assignments, key=lambda image: -assignments[image].max().item()):
        members.setdefault(int(assignments[image].argmax()), []).append(image)
    return _strips(
        [
            (f"{prototype_title(model, k)}: {len(members[k])} images", members[k])
            for k in sorted(members)
        ],
        cache,
    )


def confident_errors(
    model: CaseClassifier, errors: Sequence[Prediction], cache: ImageCache
) -> Figure:
    """Each with the images that spoke most for the wrong class."""

    def wrong_class(error: Prediction) -> str:
        """One that was called wrongly, or else a diagnosis that was missed."""
        true, called = map(model.diagnostic_task.classes_in, (error.case.label, error.predicted))
        return [*(n for n in called if n not in true), *(n for n in true if n not in called)][0]

    strips: list[Strip] = []
    for error in sorted(errors, key=lambda error: error.confidence, reverse=True)[:MOST_ERRORS]:
        order = evidence_for(model, error.diagnosis, wrong_class(error)).argsort(descending=True)
        title = f"{error.case.id[-32:]} is {error.case.label},\n"
        title += f"called {error.predicted} ({error.confidence:.0%})"
        strips.append((title, [error.case.images[index] for index in order.tolist()]))
    return _strips(strips, cache)


def selection_map(model: CaseClassifier, predictions: Sequence[Prediction]) -> Figure:
    selections = [p.diagnosis.selection for p in predictions if p.diagnosis.selection is not None]
    weights = torch.stack(selections).mean(dim=0)
    return _heat_map(model, weights.numpy(), model.class_names, "Mean selection weight")


def plane_map(model: CaseClassifier, images: Sequence[tuple[int, str]], prototypes: int) -> Figure:
    counts = pd.crosstab(pd.Series([p for _, p in images]), pd.Series([k for k, _ in images]))
    counts = counts.reindex(columns=range(prototypes), fill_value=0)
    return _heat_map(model, counts.to_numpy(), list(counts.index), "Images")


def prototype_use(model: CaseClassifier, nearest: Sequence[int], prototypes: int) -> Figure:
    figure, panel = _panel(WIDTH, 2.8)
    counts = Counter(nearest)
    panel.bar(range(prototypes), [counts[number] for number in range(prototypes)])
    panel.axhline(len(nearest) / prototypes, linestyle=":", color="0.4", label="even use")
    panel.set(ylabel="Images", xlim=(-0.6, prototypes - 0.4))
    panel.legend(frameon=False)
    _label_prototypes(panel, model, prototypes)
    return figure


def deletion(curves: dict[str, list[float]]) -> Figure:
    figure, panel = _panel(5.4, 3.6)
    removed = 100 * np.array(curves["removed"])
    panel.plot(removed, curves["strongest_first"], "o-", label="strongest evidence first")
    panel.plot(removed, curves["random"], "o--", color="0.5", label="at random")
    panel.set(xlabel="Images removed (%)", ylabel="Probability of the predicted class", ylim=(0, 1))
    panel.legend(frameon=False)
    return figure


def reliability_plot(versions: dict[str, tuple[NDArray[Any], NDArray[Any]]]) -> Figure:
    figure, panel = _panel(5.4, 3.6)
    panel.plot([0, 1], [0, 1], ":", color="0.6")
    for name, (values, labels) in versions.items():
        confidence, accuracy, cases = reliability(values, labels)
        panel.plot(confidence, accuracy, linewidth=1, label=name)
        panel.scatter(confidence, accuracy, 8 + 200 * cases / len(labels))
    panel.set(xlabel="Confidence (a dot's area shows its cases)", ylabel="Accuracy")
    panel.legend(frameon=False)
    return figure


def risk_plot(probabilities: NDArray[Any], labels: NDArray[Any], threshold: float | None) -> Figure:
    figure, panel = _panel(5.4, 3.6)
    confidence, coverage, risk = risk_coverage(probabilities, labels)
    panel.plot(100 * coverage, 100 * risk)
    if threshold is not None and (kept := int((confidence >= threshold).sum())):
        point = (100 * coverage[kept - 1], 100 * risk[kept - 1])
        panel.plot(*point, "o", color="C3", label="referral threshold, set on validation")
        panel.legend(frameon=False)
    panel.set(xlabel="Cases kept, the most confident first (%)", ylabel="Errors among them (%)")
    return figure


def _panel(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    panel = figure.add_subplot()
    panel.spines[["top", "right"]].set_visible(False)
    return figure, panel


def _heat_map(
    model: CaseClassifier, values: NDArray[Any], rows: Sequence[str], unit: str
) -> Figure:
    figure, panel = _panel(WIDTH, 1.6 + 0.3 * len(rows))
    figure.colorbar(panel.pcolormesh(values, cmap="Blues", vmin=0), label=unit, pad=0.01)
    if values.dtype.kind == "i":
        for row, column in np.argwhere(values):
            colour = "white" if values[row, column] > values.max() / 2 else "black"
            text = str(values[row, column])
            panel.text(
                column + 0.5, row + 0.5, text, ha="center", va="center", size=7, color=colour
            )
    panel.set_yticks(np.arange(len(rows)) + 0.5, rows)
    panel.invert_yaxis()
    _label_prototypes(panel, model, values.shape[1], offset=0.5)
    return figure


def _label_prototypes(panel: Axes, model: CaseClassifier, count: int, offset: float = 0) -> None:
    titles = [prototype_title(model, number) for number in range(count)]
    panel.set_xticks(np.arange(count) + offset, titles, rotation=90)


def _strips(strips: Sequence[Strip], cache: ImageCache) -> Figure:
    shown = [image for _, images in strips for image in images[:IN_A_STRIP]]
    pictures = pictures_of(shown, cache, PICTURE_SIDE, square=True)
    rows, lines = math.ceil(len(strips) / STRIPS_IN_A_ROW), 1 + strips[0][0].count("\n")
    figure = Figure(figsize=(WIDTH, rows * (1.05 + 0.16 * lines) + 0.3), layout="constrained")
    for index, (title, images) in enumerate(strips):
        pixels = stack_pixels([pictures[image] for image in images[:IN_A_STRIP]])
        strip = torch.cat(list(pixels.expand(-1, 3, -1, -1)), dim=2).permute(1, 2, 0)
        panel = figure.add_subplot(rows, STRIPS_IN_A_ROW, index + 1)
        panel.imshow(strip.numpy(), interpolation="none")
        panel.set_xlim(-0.5, IN_A_STRIP * PICTURE_SIDE - 0.5)
        panel.set_title(title, loc="left", size=9, pad=3)
        panel.set_axis_off()
    return figure
