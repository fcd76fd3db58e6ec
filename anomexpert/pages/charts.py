"""Matplotlib figures as files, with names in any script."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import matplotlib
from matplotlib import font_manager, patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

CHART_WIDTH = 3.7
"""In inches. A chart of this width fits a phone with its text at full size, and two fit A4."""
DEFAULT_FONT = "DejaVu Sans"

logger = logging.getLogger(__name__)


@contextmanager
def figure_style() -> Iterator[None]:
    """A `$` in a name starts no formula, and an SVG file leaves its text to the browser."""
    style = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    style["pdf.fonttype"] = 42  # TrueType. Publishers refuse the default, Type 3.
    with matplotlib.rc_context(style):  # type: ignore[arg-type]
        yield


def new_chart(height: float, width: float = CHART_WIDTH) -> tuple[Figure, Axes]:
    """A figure with one panel, in inches."""
    figure = Figure(figsize=(width, height), layout="constrained")
    panel = figure.add_subplot()
    panel.spines[["top", "right"]].set_visible(False)
    return figure, panel


def mark_as_synthetic(figure: Figure) -> None:
    figure.supxlabel("Synthetic data", x=0.995, ha="right", size=8, color="0.4")


def figure_bytes(figure: Figure, kind: str, dpi: int = 150) -> bytes:
    """The figure as "svg", "png" or "pdf". Installed fonts fill in what the default font lacks.

    In a PNG or a PDF, a character that no font has is written as its code, with a warning. That
    changes the figure, so make its SVG first: the reader's browser may have a suitable font.
    """
    lacking = _choose_fonts(figure, as_outlines=kind == "pdf")
    if lacking and kind != "svg":
        _write_as_codes(figure, lacking)
    content = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    with warnings.catch_warnings():
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(content, format=kind, dpi=dpi, metadata=undated)
    return content.getvalue()


def font_file_for(text: str) -> str:
    """For a renderer that takes one font: one for the text's script, if any is installed."""
    families = (_family_with(character) for character in text if not character.isascii())
    family = next((f for f in families if f and f != DEFAULT_FONT), DEFAULT_FONT)
    return font_manager.findfont(font_manager.FontProperties(family=[family]))


def _choose_fonts(figure: Figure, as_outlines: bool) -> set[str]:
    """Give each text the fonts that it needs. Return the characters that no font has.

    With `as_outlines`, a text in another font is drawn as shapes. Matplotlib would declare that
    font as TrueType in a PDF even if it is not, as with Noto Sans CJK.
    """
    for panel in figure.axes:
        # A tick has no text until it is asked for.
        panel.get_xticklabels()
        panel.get_yticklabels()
    lacking = set()
    for text in figure.findobj(Text):
        families = {c: _family_with(c) for c in text.get_text() if not c.isascii()}
        lacking |= {character for character, family in families.items() if family is None}
        if others := sorted({family for family in families.values() if family} - {DEFAULT_FONT}):
            text.set_fontfamily([DEFAULT_FONT, *others, "sans-serif"])
            if as_outlines:
                text.set_path_effects([patheffects.Normal()])
    return lacking


@cache
def _family_with(character: str) -> str | None:
    if font_manager.get_font(font_manager.findfont(DEFAULT_FONT)).get_char_index(ord(character)):
        return DEFAULT_FONT
    for file in _installed_fonts():
        with suppress(OSError, RuntimeError):  # A font that matplotlib cannot use.
            font = FT2Font(file)
            # A "last resort" font draws a box for every character.
            is_last_resort = "lastresort" in font.family_name.replace(" ", "").lower()
            if font.get_char_index(ord(character)) and not is_last_resort:
                # Matplotlib lists fonts only on its first use, and misses those installed later.
                font_manager.fontManager.addfont(file)
                return font.family_name
    return None


@cache
def _installed_fonts() -> list[str]:
    return sorted(font_manager.findSystemFonts())


def _write_as_codes(figure: Figure, characters: set[str]) -> None:
    codes = {ord(character): f"(U+{ord(character):04X})" for character in characters}
    for axis in (axis for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)):
        labels = [label.get_text() for label in axis.get_ticklabels()]
        if characters & set("".join(labels)):
            axis.set_ticks(axis.get_ticklocs(), [label.translate(codes) for label in labels])
    for text in figure.findobj(Text):
        text.set_text(text.get_text().translate(codes))
    _warn_once(codes[min(codes)])


@cache
def _warn_once(example: str) -> None:
    logger.warning(
        "No installed font has some characters of your names, so PNG and PDF figures give their "
        f"codes, such as {example}. Install a font for that script, such as Noto Sans CJK."
    )
