"""The scans on a report's first screen."""

import io
import json
import shutil
import stat
from base64 import b64decode

import docx
import numpy as np
import pandas as pd
import PIL.Image
import pytest
from bs4 import BeautifulSoup

from anomexpert.data.phantom import write_phantom

pytestmark = pytest.mark.slow


def test_the_scans_are_private_files_that_show_their_cases(run, exams, read_page):
    page, table = read_page(run / "report.html"), pd.read_csv(run / "predictions.csv")
    entries = json.loads((run / "examples/examples.json").read_text())["cases"]
    captions = page.locator(".examples figcaption").all_inner_texts()
    assert len(entries) == len(captions) == 4
    evidence = pd.read_csv(run / "evidence.csv")
    for entry, caption in zip(entries, captions, strict=True):
        case, label, answer = table.loc[entry["row"], ["case", "label", "predicted"]]
        assert caption.startswith(f"{'Correct' if label == answer else 'Wrong'}: {label}")
        own = evidence[evidence["case"] == case]
        strongest = own["file"][own[f"evidence_{answer}"].idxmax()].rpartition("/")[2]
        files = run / "examples" / entry["file"], exams.parent / case / strongest
        shown, source = (np.array(PIL.Image.open(file).convert("L"), int) for file in files)
        assert abs(shown - source).mean() < 8
    for file in [run / "examples", *(run / "examples").iterdir()]:
        assert stat.S_IMODE(file.stat().st_mode) & 0o77 == 0
        assert "secret" not in file.name and (file.is_dir() or b"secret" not in file.read_bytes())
    for box in (
        page.locator(part).first.bounding_box() for part in (".lead", ".chart", ".examples")
    ):
        assert box["y"] + box["height"] < 768
    assert "data:image/jpeg" not in page.content() and "secret" not in page.content()


def test_a_page_or_a_word_file_that_is_passed_on_holds_no_scan(run):
    page = BeautifulSoup((run / "report.html").read_text(), "html.parser")
    sources = [image["src"].split(",") for image in page("img")]
    assert {kind.split("/case-")[0] for kind, *_ in sources} == {
        "examples",
        "data:image/svg+xml;base64",
    }
    assert not any(b"<image" in b64decode(drawing) for _, *rest in sources for drawing in rest)
    pictures = docx.Document(run / "report/tables.docx").part.package.image_parts
    # A chart is mostly white paper, and these scans are dark.
    shades = [np.median(PIL.Image.open(io.BytesIO(p.blob)).convert("L")) for p in pictures]
    assert len(shades) == len([*run.glob("report/*.pdf")]) and min(shades) > 200


def test_a_phantoms_page_says_so_and_shows_only_planes_that_were_found(cli, tiny, tmp_path):
    sheet, run = write_phantom(tmp_path / "data", 20, anomalies=1), tmp_path / "run"
    cli("fit", "--config", tiny, "--data.source", sheet, "--folds=2", "--out", run)
    page = BeautifulSoup((run / "report.html").read_text(), "html.parser")
    assert "The data is synthetic" in page.select_one("#cautions").text
    assert page.select_one("#cautions code").text.startswith("anomexpert fit --data.source")

    evidence = pd.read_csv(run / "evidence.csv").query("fold == 0")
    truth = pd.read_csv(sheet)
    planes = truth.set_index(truth["image"].str.removeprefix("images/"))["plane"]
    names = evidence["case"] + "/" + evidence["file"].str.rpartition("/")[2]
    counts = pd.crosstab(evidence["prototype"], names.map(planes))
    groups = counts.apply(lambda row: f"{row.idxmax()} {row.max()} of {row.sum()}", axis=1)
    is_pure = counts.max(axis=1) > counts.sum(axis=1) / 2
    assert not is_pure[counts.sum(axis=1) >= 5].all(), "There must be a mixed group to leave out."
    captions = {caption.text for caption in page.select(".planes figcaption")}
    assert captions and captions <= set(groups[is_pure])
    overall = json.loads((run / "metrics.json").read_text())["test"]["plane_accuracy"]
    assert f"In all, {overall:.0%} of the images" in page.select_one(".planes p").text


def test_the_scans_lead_to_an_explanation_once_there_is_one(cli, run, open_page, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("explain*"))

    def links():
        page = open_page(copy / "report.html")
        found = page.locator(".examples a").evaluate_all("all => all.map(link => link.href)")
        return found, page.inner_text("#explanation")

    cli("report", copy, "--positive=spot")
    assert links()[1].endswith("anomexpert explain RUN")
    cli("explain", copy)
    assert links()[0] == [(copy / "explain/explain.html").as_uri()] * 5
    linked = (copy / "report.html").read_text()
    cli("report", copy, "--positive=spot")
    assert (copy / "report.html").read_text() == linked

    shutil.rmtree(copy / "examples")
    cli("report", copy)
    assert "explanation" in links()[1] and not links()[0]
