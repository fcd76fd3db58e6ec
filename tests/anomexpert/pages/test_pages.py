"""The parts that every page is made of, in a browser and on paper."""

import re
import subprocess

import numpy as np
import PIL.Image
import pytest
from matplotlib.figure import Figure

from anomexpert import pages
from anomexpert.data.images.shown import ShownImage
from anomexpert.pages import charts
from anomexpert.pages.charts import CHART_WIDTH, figure_bytes, figure_style
from anomexpert.pages.text_table import Cell, TextTable
from anomexpert.pages.words import terms_in

TEMPLATE = """{% extends "page.html" %}{% from "table.html" import show %}
{% from "figure.html" import bar, chart, picture %}
{% block title %}{{ "1.2.840." * 12 }}{% endblock %}
{% block content %}{{ bar(0.9, against=true) }}<p>An NMI of 1.</p>
{% for table in tables %}{{ show(table) }}{% endfor %}
<details><summary>Closed</summary>folded away</details>{{ chart(figure, "Counts") }}
<div class="pictures">{% call picture("one", image) %}{% endcall %}</div>
{% endblock %}"""


def bars(name):
    figure = Figure(figsize=(CHART_WIDTH, 2), layout="constrained")
    figure.add_subplot(title=name).barh([name], [1])
    return figure


def table(header, text):
    rows = [
        [
            Cell(f"Thanatophoric dysplasia {row}"),
            *(Cell(text.format(n)) for n in range(len(header))),
        ]
        for row in range(3)
    ]
    return TextTable("A caption that is longer than a phone is wide " * 2, ["Class", *header], rows)


@pytest.mark.slow
def test_a_list_of_cases_stays_in_one_piece(read_page, tmp_path):
    header = "Case,Source,Refer,Prediction,Confidence,Operating point,Label,Images,Remark"
    row = ["1.2.826.0.1.3680043.8.498." + "7" * 38, "exams.csv, row 1204", "uncertain"]
    row += ["Holoprosencephaly", "over 99.9%", "positive for any anomaly", "Holoprosencephaly"]
    cases = TextTable("", header.split(","), [[*row, 12, "differs from the label"]])
    text = '{% extends "page.html" %}{% from "table.html" import show %}'
    text += "{% block content %}{{ show(cases, whole=true) }}{% endblock %}"
    template = pages._environment(pages.__name__).from_string(text)
    (tmp_path / "page.html").write_text(template.render(cases=cases), encoding="utf-8")
    assert read_page(tmp_path / "page.html").locator("table").count() == 1


@pytest.mark.slow
def test_a_crowded_page_loses_nothing(read_page, program, tmp_path):
    tables = [
        table([f"Holoprosencephaly type {n}" for n in range(30)], "{}"),
        table([f"Maternal_body_mass_index_at_booking_{n}" for n in range(12)], "{}.5 (18 to 41)"),
        table(["Case"], "1.2.826.0.1.3680043.8.498.{}" + "7" * 38),
    ]
    scan = ShownImage(tmp_path / "a #1.dcm", "scan", np.zeros((300, 400), np.uint8))
    with figure_style():
        template = pages._environment(pages.__name__).from_string(TEMPLATE)
        text = template.render(tables=tables, figure=bars("a"), image=scan)
    (tmp_path / "page.html").write_text(text, encoding="utf-8")
    page = read_page(tmp_path / "page.html")
    assert page.locator("td:not(:first-child)").count() == 3 * (30 + 12 + 1)
    assert page.locator("dt").all_inner_texts() == ["NMI"]

    on_paper = subprocess.check_output([program("pdftotext"), page.printed, "-"], text=True)
    assert "folded away" in on_paper
    command = [program("pdftoppm"), "-singlefile", "-r", "50", page.printed, tmp_path / "first"]
    subprocess.run(command, check=True)
    paper = np.array(PIL.Image.open(tmp_path / "first.ppm"), int)
    assert (abs(paper - (0xD9, 0x73, 0x0D)).sum(axis=2) < 10).sum() > 500  # the bar

    for image in page.locator("img").all():
        image.scroll_into_view_if_needed()
        small, place = image.bounding_box(), page.evaluate("scrollY")
        image.click()
        assert image.bounding_box()["height"] > max(600, 2 * small["height"])
        page.locator(":popover-open .close").click()
        assert image.bounding_box() == small and page.evaluate("scrollY") == place
        image.click()
        page.keyboard.press("Escape")
        assert image.bounding_box() == small and page.evaluate("scrollY") == place
    assert str(tmp_path) not in text and "<script" not in text


@pytest.fixture
def installed_fonts(monkeypatch):
    def install(*files):
        monkeypatch.setattr(charts, "_installed_fonts", lambda: list(map(str, files)))
        charts._family_with.cache_clear()

    yield install
    charts._family_with.cache_clear()


@pytest.mark.filterwarnings("error:Glyph")
def test_a_name_is_drawn_by_a_font_that_has_it(installed_fonts, program, tmp_path):
    from fontTools.fontBuilder import FontBuilder
    from fontTools.pens.ttGlyphPen import TTGlyphPen

    def polygon(*corners):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        for corner in corners:
            pen.lineTo(corner)
        pen.closePath()
        return pen.glyph()

    glyphs = {
        name: polygon((x, 700), (700, 0)) for name, x in ((".notdef", 9), ("a", 0), ("b", 700))
    }
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord("心"): "a", ord("脑"): "b"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (800, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Two Signs", "styleName": "Regular", "psName": "TwoSigns"})
    font.setupOS2()
    font.setupPost()
    font.save(tmp_path / "two.ttf")
    installed_fonts(tmp_path / "missing.ttf", tmp_path / "two.ttf")
    with figure_style():
        heart, brain = bars("心"), bars("脑")
        assert figure_bytes(heart, "png") != figure_bytes(brain, "png")
        pdfs = [figure_bytes(figure, "pdf") for figure in (heart, brain)]
    assert heart.axes[0].get_title() == "心" and pdfs[0] != pdfs[1]
    # Publishers refuse Type 3 fonts, and those that are not embedded.
    fonts = subprocess.check_output([program("pdffonts"), "-"], input=pdfs[0]).splitlines()[2:]
    assert fonts and all(re.search(rb"DejaVuSans +CID TrueType +\S+ +yes", line) for line in fonts)


@pytest.mark.filterwarnings("error:Glyph")
def test_with_no_such_font_a_name_is_given_by_its_code(installed_fonts, caplog):
    installed_fonts()
    with figure_style():
        figure = bars("肾 1")
        assert "肾 1" in figure_bytes(figure, "svg").decode() and not caplog.text
        assert figure_bytes(figure, "png") == figure_bytes(bars("(U+80BE) 1"), "png")
    assert "No installed font" in caplog.text


@pytest.mark.parametrize(
    ("html", "terms"),
    [
        ("<td>3 seeds</td><td>Macro F1</td>", ["F1", "Macro average", "Seed"]),
        ("Recall of the calibrated model", ["Calibration", "Sensitivity, recall"]),
        ("Bag size alone", ["Bag size"]),
        ("A feature bag", []),
        ("Two prototypes", ["Prototype, P0, P1…"]),
        ('<p class="seed">f1.png, in mixed precision</p>', []),
    ],
)
def test_a_page_explains_the_terms_that_it_uses(html, terms):
    assert list(terms_in(html)) == terms
