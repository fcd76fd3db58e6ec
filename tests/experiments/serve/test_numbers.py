"""Serving a model that estimates a number."""

import json

import pandas as pd
import pydicom
import pytest

pytestmark = pytest.mark.slow


def test_an_estimate_reaches_the_table_the_pacs_and_the_report(
    cli, serve, scan, tiny, exams, words_in, tmp_path
):
    table = pd.read_csv(exams)
    table["label"] = 40 + table["case"].str[-2:].astype(int)
    table["image"] = [exams.parent / image for image in table["image"]]
    table.to_csv(tmp_path / "numbers.csv", index=False)
    settings = ["--data.source", tmp_path / "numbers.csv", "--data.target.kind=regression"]
    settings += ["--folds=2", "--choose_epoch=last", "--out", tmp_path / "run"]
    cli("fit", "--config", tiny, *settings)
    server = serve(model=tmp_path / "run")
    server.send([file for number in range(4) for file in scan(number)])
    given = server.settled()
    numbers = given[["low", "predicted", "high"]].astype(float)
    assert (numbers.diff(axis=1).iloc[:, 1:] > 0).all(axis=None)

    shown = numbers[given["refer"] == ""].iloc[0]
    reports = [words_in(pydicom.dcmread(file)) for file in server.objects("report")]
    answer = "Estimate {predicted:.2f} (90% interval {low:.2f} to {high:.2f})".format(**shown)
    assert sum(answer in text for text in reports) == 1
    assert len(server.objects("images")) == 4 and "robabilit" not in " ".join(reports)
    assert answer in server.get("exams").text and "estimates a number" in server.get("").text

    sheet = tmp_path / "labels.csv"
    sheet.write_text("case;label\n" + "\n".join(f"1.2.3.{n};{45 + n},5" for n in range(4)))
    cli("report", server.out, "--labels", sheet)
    errors = numbers["predicted"] - [45.5 + int(case[-1]) for case in numbers.index]
    scores = json.loads((server.out / "errors/metrics.json").read_text())["test"]
    assert scores["mae"] == pytest.approx(errors.abs().mean())
