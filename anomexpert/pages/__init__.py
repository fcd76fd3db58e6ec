"""Self-contained HTML pages, in which users' text stays text."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jinja2
import matplotlib
import PIL.Image
from matplotlib.figure import Figure
from numpy.typing import NDArray


def render(package: str, template: str, **values: Any) -> str:
    """Fill a template of `package`. It can extend `page.html` and use two filters.

    `figure` turns a matplotlib figure, and `picture` an array of pixels, into an image's address.
    """
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __name__)])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters.update(figure=_figure_address, picture=_picture_address)
    return environment.get_template(template).render(values)


@contextmanager
def figure_style() -> Iterator[None]:
    """A `$` in a name starts no formula, and the browser's fonts draw what matplotlib's lack."""
    style = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _figure_address(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"


def _picture_address(pixels: NDArray[Any]) -> str:
    content = io.BytesIO()
    PIL.Image.fromarray(pixels).save(content, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
