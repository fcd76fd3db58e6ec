"""The scans on a report's first screen."""

import json
import shutil
import stat

import numpy as np
import pandas as pd
import PIL.Image
import pytest

pytestmark = pytest.mark.slow


def test_the_scans_are_private_files_that_show_their_cases(run, exams, read_page):
    page, table = read_page(run / "report.html"), pd.read_csv(run / "predictions.csv")
    entries = json.loads((run / "examples/examples.json").read_text())["cases"]
    captions = page.locator(".examples figcaption").all_inner_texts()
    assert len(entries) == len(captions) == 4
    evidence = pd.read_csv(run / "evidence.csv")
    for entry, caption in zip(entries, captions, strict=True):
        case, label, answer = table.loc[entry["row"], ["case", "label", "predicted"]]
        assert caption.startswith(f"{'Right' if label == answer else 'Wrong'}: {label}")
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
