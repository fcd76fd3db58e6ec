"""The figures of `explain`."""

import math
import textwrap
from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd
import PIL.Image
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from anomexpert.data.cases import Image
from anomexpert.data.images.cache import ImageCache, stack_pixels
from anomexpert.data.images.shown import shown_images
from anomexpert.evaluation.bootstrap import Array
from anomexpert.evaluation.calibration import reliability, risk_coverage
from anomexpert.explain.evidence import misleading_images
from anomexpert.explain.prototypes import prototype_title
from anomexpert.inference.decision import Prediction
from anomexpert.module import CaseClassifier
from anomexpert.pages.charts import new_chart
from anomexpert.pages.words import counted

WIDTH, CHART_HEIGHT = 11, 3.0
PICTURE_SIDE, IN_A_STRIP, STRIPS_IN_A_ROW = 128, 4, 3
MOST_ERRORS = 9
PAGE_WIDTH, ON_A_PAGE = 7.0, (5, 3)
"""In a manuscript: the width in inches, then the strips in a row and the images in a strip."""
LETTERS_ABOVE_A_STRIP, LETTER_WIDTH, LINE_HEIGHT = 18, 0.07, 0.16
Strip = tuple[str, Sequence[Image]]


def gallery(model: CaseClassifier, members: dict[int, list[Image]], cache: ImageCache) -> Figure:
    """For each prototype in use, the images that it claims most firmly."""
    strips: list[Strip] = []
    for number, images in members.items():
        strips.append(
            (f"{prototype_title(model, number)}: {counted(len(images), 'image')}", images)
        )
    return _strips(strips, cache)


def confident_errors(
    model: CaseClassifier, errors: Sequence[Prediction], cache: ImageCache
) -> Figure:
    """The first errors, each with the images that misled the model most."""
    strips: list[Strip] = []
    for error in errors[:MOST_ERRORS]:
        title = f"{error.case.name[-32:]} is {error.case.label},\n"
        if error.estimate:
            title += f"estimated at {error.estimate.in_words(model.diagnostic_task)}"
        else:
            title += f"called {error.predicted} ({error.confidence:.0%})"
        title += ", referred" * bool(error.refer)
        strips.append((title, misleading_images(model, error)))
    return _strips(strips, cache)


def selection_map(model: CaseClassifier, weights: torch.Tensor) -> Figure:
    return _heat_map(model, weights.numpy(), model.class_names, "Mean selection weight")


def prototypes_and_selection(
    model: CaseClassifier, members: dict[int, list[Image]], weights: torch.Tensor, cache: ImageCache
) -> Figure:
    """The gallery above the selection map, on one page of a manuscript."""
    if cache.reading.feature_bags:
        return selection_map(model, weights)
    strips = [
        (textwrap.fill(prototype_title(model, number), LETTERS_ABOVE_A_STRIP), members[number])
        for number in sorted(members)
    ]
    row = 0.68 + LINE_HEIGHT * max(title.count("\n") for title, _ in strips)
    heights = [0.3 + row * math.ceil(len(strips) / ON_A_PAGE[0]), 1 + 0.2 * len(weights)]
    figure = Figure(figsize=(PAGE_WIDTH, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=heights)
    above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    above.suptitle("(a) The images nearest to each prototype in use", x=0.01, ha="left")
    _draw_strips(above, strips, cache, *ON_A_PAGE)
    below.suptitle("(b) Mean selection weight of each prototype, by class", x=0.01, ha="left")
    panel = below.add_subplot()
    _draw_heat_map(panel, weights.numpy(), model.class_names, "Weight")
    # The prototypes' names are in the gallery, and would leave the map no room.
    numbers = np.arange(weights.shape[1])
    panel.set_xticks(numbers + 0.5, [f"P{number}" for number in numbers], rotation=90)
    return figure


def plane_map(model: CaseClassifier, images: Sequence[tuple[int, str]], prototypes: int) -> Figure:
    counts = pd.crosstab(pd.Series([p for _, p in images]), pd.Series([k for k, _ in images]))
    counts = counts.reindex(columns=range(prototypes), fill_value=0)
    return _heat_map(model, counts.to_numpy(), list(counts.index), "Images")


def prototype_use(model: CaseClassifier, images: Sequence[int]) -> Figure:
    """From the number of images that are nearest to each prototype."""
    figure, panel = new_chart(2.8, WIDTH)
    prototypes = len(images)
    panel.bar(range(prototypes), images)
    panel.axhline(sum(images) / prototypes, linestyle=":", color="0.4", label="even use")
    panel.set(ylabel="Images", xlim=(-0.6, prototypes - 0.4))
    panel.legend(frameon=False)
    _label_prototypes(panel, model, prototypes)
    return figure


def deletion(curves: dict[str, list[float]], measure: str, highest: float | None) -> Figure:
    figure, panel = new_chart(CHART_HEIGHT)
    removed = 100 * np.array(curves["removed"])
    panel.plot(removed, curves["strongest_first"], "o-", label="strongest evidence first")
    panel.plot(removed, curves["random"], "o--", color="0.5", label="at random")
    panel.set(xlabel="Images removed (%)", ylabel=measure, ylim=(0, highest))
    panel.legend(frameon=False)
    return figure


def reliability_plot(versions: dict[str, tuple[Array, Array]]) -> Figure:
    figure, panel = new_chart(CHART_HEIGHT)
    panel.plot([0, 1], [0, 1], ":", color="0.6")
    for name, (values, labels) in versions.items():
        confidence, accuracy, cases = reliability(values, labels)
        panel.plot(confidence, accuracy, linewidth=1, label=name)
        panel.scatter(confidence, accuracy, 8 + 200 * cases / len(labels))
    panel.set(xlabel="Confidence (a dot's area shows its cases)", ylabel="Accuracy")
    panel.legend(frameon=False)
    return figure


def risk_plot(probabilities: Array, labels: Array, is_kept: Array) -> Figure:
    figure, panel = new_chart(CHART_HEIGHT)
    _, coverage, risk = risk_coverage(probabilities, labels)
    panel.plot(100 * coverage, 100 * risk)
    if is_kept.any():
        point = (100 * is_kept.mean(), 100 * labels[is_kept].mean())
        panel.plot(*point, "o", color="C3", label="the cases that are not referred")
        panel.legend(frameon=False)
    panel.set(xlabel="Cases kept, the most confident first (%)", ylabel="Errors among them (%)")
    return figure


def _heat_map(model: CaseClassifier, values: Array, rows: Sequence[str], unit: str) -> Figure:
    figure, panel = new_chart(1.6 + 0.3 * len(rows), WIDTH)
    _draw_heat_map(panel, values, rows, unit)
    _label_prototypes(panel, model, values.shape[1], offset=0.5)
    return figure


def _draw_heat_map(panel: Axes, values: Array, rows: Sequence[str], unit: str) -> None:
    panel.figure.colorbar(panel.pcolormesh(values, cmap="Blues", vmin=0), label=unit, pad=0.01)
    if values.dtype.kind == "i":
        for row, column in np.argwhere(values):
            colour = "white" if values[row, column] > values.max() / 2 else "black"
            text = str(values[row, column])
            panel.text(
                column + 0.5, row + 0.5, text, ha="center", va="center", size=7, color=colour
            )
    panel.set_yticks(np.arange(len(rows)) + 0.5, rows)
    panel.invert_yaxis()


def _label_prototypes(panel: Axes, model: CaseClassifier, count: int, offset: float = 0) -> None:
    """The figure grows by the length of the prototypes' names, which stand upright below it."""
    titles = [prototype_title(model, number) for number in range(count)]
    longest = max(map(len, model.provenance.prototype_names.values()), default=0)
    figure = cast(Figure, panel.figure)
    figure.set_figheight(figure.get_figheight() + LETTER_WIDTH * longest)
    panel.set_xticks(np.arange(count) + offset, titles, rotation=90)


def _strips(strips: Sequence[Strip], cache: ImageCache) -> Figure:
    rows, lines = math.ceil(len(strips) / STRIPS_IN_A_ROW), 1 + strips[0][0].count("\n")
    figure = Figure(
        figsize=(WIDTH, rows * (1.05 + LINE_HEIGHT * lines) + 0.3), layout="constrained"
    )
    _draw_strips(figure, strips, cache, STRIPS_IN_A_ROW, IN_A_STRIP)
    return figure


def _draw_strips(
    place: FigureBase, strips: Sequence[Strip], cache: ImageCache, in_a_row: int, in_a_strip: int
) -> None:
    shown = [image for _, images in strips for image in images[:in_a_strip]]
    pictures = {
        image: np.asarray(PIL.Image.fromarray(found.pixels).resize((PICTURE_SIDE, PICTURE_SIDE)))
        for image, found in shown_images(shown, cache, 2 * PICTURE_SIDE).items()
        if found.pixels is not None
    }
    for index, (title, images) in enumerate(strips):
        pixels = stack_pixels([pictures[image] for image in images[:in_a_strip]])
        strip = torch.cat(list(pixels.expand(-1, 3, -1, -1)), dim=2).permute(1, 2, 0)
        panel = place.add_subplot(math.ceil(len(strips) / in_a_row), in_a_row, index + 1)
        panel.imshow(strip.numpy(), interpolation="none")
        panel.set_xlim(-0.5, in_a_strip * PICTURE_SIDE - 0.5)
        panel.set_title(title, loc="left", size=9, pad=3)
        panel.set_axis_off()
