"""Self-contained HTML pages, in which users' text stays text.

A template extends `page.html`, and begins with its answer in a `<div class="lead">`. It shows
tables with `show` of `table.html`, and charts and pictures with the macros of `figure.html`. The
page then fits a phone and A4 paper, and ends with the meaning of each technical term that it uses.
"""

import base64
import hashlib
import io
import zlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import PIL.Image
from matplotlib.figure import Figure
from numpy.typing import NDArray

from anomexpert.pages.charts import figure_bytes
from anomexpert.pages.text_table import parts_of
from anomexpert.pages.words import counted, terms_in

# Jinja drops a template's last line break.
_SCRIPT = (files(__name__) / "templates" / "switches.js").read_text("utf-8").removesuffix("\n")
SCRIPT_DIGEST = f"sha256-{base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()}"
"""A page's Content-Security-Policy lets only the script with this digest run."""


def render(package: str, template: str, **values: Any) -> str:
    """Fill a template of `package`.

    The filter `figure` turns a matplotlib figure, and `picture` an array of pixels, into an
    image's address.
    """
    return _environment(package).get_template(template).render(values)


@cache
def _environment(package: str) -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __name__)])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        figure=_figure_address,
        picture=_picture_address,
        layer=_layer_address,
        parts=parts_of,
        terms=terms_in,
        counted=counted,
        anchor=lambda text: f"{zlib.crc32(ascii(text).encode()):08x}",
    )
    environment.globals["script_digest"] = SCRIPT_DIGEST
    return environment


def _figure_address(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(figure_bytes(figure, 'svg')).decode()}"


def _layer_address(layer: PIL.Image.Image) -> str:
    content = io.BytesIO()
    layer.save(content, "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"


def _picture_address(pixels: NDArray[Any], longest_side: int | None = None) -> str:
    content, picture = io.BytesIO(), PIL.Image.fromarray(pixels)
    if longest_side:
        picture.thumbnail((longest_side, longest_side))
    picture.save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
