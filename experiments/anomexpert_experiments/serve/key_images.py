"""The picture that a viewer shows: the answer, the probabilities and the key images."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import PIL.Image
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFont, ImageOps

from anomexpert import CaseClassifier, Prediction
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.shown import shown_images
from anomexpert.explain.evidence import leading_classes, weight_in_answer
from anomexpert.explain.heat_maps import meaning_of_colour, overlaid
from anomexpert.inference.pointing import mapped_images
from anomexpert.pages.charts import font_file_for
from anomexpert.pages.words import counted
from anomexpert_experiments.serve.statement import Statement

WIDTH, MARGIN, IN_A_ROW, MOST_CLASSES = 1280, 24, 3, 8
TILE = (400, 300)
WHITE, GREY, AMBER, BLUE = "#ffffff", "#b8c0c8", "#ffc247", "#4aa3e8"
_SCALE = "The heat maps run from blue (low) to yellow (high)."
_NO_MAPS = "This model has no heat maps."


class KeyImage(NamedTuple):
    name: str
    pixels: NDArray[Any]
    under_heat_map: NDArray[Any] | None


def key_images(
    model: CaseClassifier, prediction: Prediction, cache: ImageCache
) -> tuple[list[KeyImage], str]:
    """The images that the answer rests on most, and a legend that says what they are."""
    images, maps = prediction.case.images, {}
    if prediction.refer or model.ignores_images:
        # A coloured spot beside a referral would be read as a finding.
        chosen = list(images[:IN_A_ROW])
        legend = "The exam's first images. They are no evidence for anything."
    else:
        name = leading_classes(model, prediction)[0]
        order = weight_in_answer(model, prediction).argsort(descending=True)
        chosen = [images[index] for index in order[:IN_A_ROW].tolist()]
        maps = {image: heat_map for image, heat_map, _ in mapped_images([prediction])}
        task = model.diagnostic_task
        of_maps = f"{_SCALE} {meaning_of_colour(task.learns_from_normal_alone)}"
        answer = task.output_in_words(name)
        legend = (
            f"Of {counted(len(images), 'image')}, these count most for "
            f"{answer}. {of_maps if maps else _NO_MAPS}"
        )
    shown = shown_images(chosen, cache, TILE[0])
    return [
        KeyImage(shown[image].name, pixels, overlaid(pixels, maps[image]) if maps else None)
        for image in chosen
        if (pixels := shown[image].pixels) is not None
    ], legend


def draw_summary(
    statement: Statement, pictures: Sequence[KeyImage], legend: str
) -> PIL.Image.Image:
    """Light on black, for a reading room."""
    page = _Page()
    page.write(statement.purpose, 22, AMBER)
    page.write(statement.answer, 44, AMBER if statement.refer else WHITE)
    page.write(" ".join(statement.reasons), 22, WHITE)
    page.write(" ".join(statement.origin), 22, AMBER if statement.replaces else GREY)
    for caution in statement.cautions:
        page.write(caution, 22, AMBER)
    ranked = sorted(statement.probabilities.items(), key=lambda item: -item[1])
    for name, probability in ranked[:MOST_CLASSES]:
        page.bar(probability, f"{probability:.1%}  {name}")
    if ranked[MOST_CLASSES:]:
        page.write("The structured report has the other probabilities.", 22, GREY)
    if pictures:
        page.row_of([(picture.name, picture.pixels) for picture in pictures])
    if maps := [("Heat map", p.under_heat_map) for p in pictures if p.under_heat_map is not None]:
        page.row_of(maps)
    page.write(legend, 22, GREY)
    return page.finished()


class _Page:
    """Drawn from top to bottom, on a canvas that grows."""

    def __init__(self) -> None:
        self._strips: list[PIL.Image.Image] = []

    def write(self, text: str, size: int, colour: str) -> None:
        font = _font(text, size)
        lines = _wrapped(text, font, WIDTH - 2 * MARGIN)
        draw = self._strip(round(1.3 * size) * len(lines) + 12)
        for number, line in enumerate(lines):
            draw.text((MARGIN, round(1.3 * size) * number), line, colour, font)

    def bar(self, share: float, text: str) -> None:
        draw, length = self._strip(34), 300
        draw.rectangle((MARGIN, 4, MARGIN + length, 24), "#2a3038")
        draw.rectangle((MARGIN, 4, MARGIN + round(share * length), 24), BLUE)
        left = 2 * MARGIN + length
        _one_line(draw, (left, 0), text, 22, WIDTH - MARGIN - left, WHITE)

    def row_of(self, pictures: Sequence[tuple[str, NDArray[Any]]]) -> None:
        draw = self._strip(TILE[1] + 60)
        step = (WIDTH - 2 * MARGIN - TILE[0]) // (IN_A_ROW - 1)
        for number, (caption, pixels) in enumerate(pictures):
            left = MARGIN + number * step
            tile = ImageOps.pad(PIL.Image.fromarray(pixels).convert("RGB"), TILE)
            self._strips[-1].paste(tile, (left, 16))
            draw.rectangle((left, 16, left + TILE[0], 16 + TILE[1]), outline="#4b5663")
            _one_line(draw, (left, TILE[1] + 22), caption, 18, TILE[0], GREY)

    def finished(self) -> PIL.Image.Image:
        height = sum(strip.height for strip in self._strips) + 2 * MARGIN
        page, top = PIL.Image.new("RGB", (WIDTH, height)), MARGIN
        for strip in self._strips:
            page.paste(strip, (0, top))
            top += strip.height
        return page

    def _strip(self, height: int) -> ImageDraw.ImageDraw:
        self._strips.append(PIL.Image.new("RGB", (WIDTH, height)))
        return ImageDraw.Draw(self._strips[-1])


def _one_line(
    draw: ImageDraw.ImageDraw, at: tuple[int, int], text: str, size: int, width: int, colour: str
) -> None:
    font = _font(text, size)
    first, *rest = _wrapped(text, font, width - size)
    draw.text(at, first + "…" * bool(rest), colour, font)


def _font(text: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_file_for(text), size)


def _wrapped(text: str, font: ImageFont.FreeTypeFont, width: int) -> list[str]:
    """`textwrap` counts characters, so the count is lowered until every line fits."""
    characters = max(1, int(len(text) * width / max(1.0, font.getlength(text))))
    while True:
        lines = textwrap.wrap(text, characters) or [""]
        if characters == 1 or max(map(font.getlength, lines)) <= width:
            return lines
        characters -= 1
