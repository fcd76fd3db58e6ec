"""What does not belong to an exam is no evidence, in `predict` and in `serve` alike."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import anomexpert
from anomexpert.files.storage import read_table
from anomexpert.inference.referral import Referral

pytestmark = pytest.mark.slow


@pytest.fixture
def with_strays(exams, tmp_path):
    """An exam's folder, with pictures of bright stripes, which no training image resembles."""

    def folder(count):
        exam = shutil.copytree(exams.parent / "secret04", tmp_path / "exam")
        for number in range(count):
            stripes = np.random.default_rng(number).integers(0, 60, (40, 48), dtype=np.uint8)
            stripes[np.arange(40) % 8 < 5] += 195
            Image.fromarray(stripes).save(exam / f"stray{number}.png")
        return exam

    return folder


def test_an_image_of_something_else_is_left_out_and_named(
    cli, exported, serve, exams, with_strays, expected, tmp_path
):
    exam, without = with_strays(1), expected(sorted(exams.parent.glob("secret04/*")))
    cli("predict", exported, exam, "--out", tmp_path / "predicted")
    assert float(read_table(tmp_path / "predicted/predictions.csv")["p_spot"].item()) == without
    (skipped,) = read_table(tmp_path / "predicted/skipped.csv").itertuples()
    assert skipped.file.endswith("stray0.png") and "another organ" in skipped.reason

    server = serve()
    answer = server.upload(exam.iterdir()).json()
    assert answer["probabilities"]["spot"] == without
    assert [file["file"] for file in answer["skipped"]] == ["stray0.png"]
    assert "stray0.png: it is far from every training image" in server.get(answer["page"]).text


def test_a_case_is_referred_if_its_finding_left_with_an_image(exported, with_strays, monkeypatch):
    model, exam = anomexpert.load(exported), with_strays(1)
    model.decision_rule = replace(model.decision_rule, referral=Referral())
    aggregate = model.aggregate

    def spot_in_the_stray(bags):
        logits = torch.where((bags.sizes == 7)[:, None], *torch.tensor([[-99.0, 99], [99, -99]]))
        return replace(aggregate(bags), logits=logits)

    monkeypatch.setattr(model, "aggregate", spot_in_the_stray)
    found = model.predict(exam)
    assert (found.predicted, found.refer, found.not_ruled_out) == ("clear", "uncertain", ("spot",))
    (exam / "stray0.png").unlink()
    assert model.predict(exam).refer == ""


def test_an_exam_that_is_mostly_something_else_is_referred_whole(serve, with_strays):
    answer = serve().upload(with_strays(7).iterdir()).json()
    assert (answer["refer"], answer["skipped"]) == ("unfamiliar", [])


def test_an_impossible_clinical_value_refers_the_case(cli, aged, serve, exams, tmp_path):
    # In training, the ages were 20 to 33.
    ages = {"-99": True, "999": True, "310": True, "-1": True, "36": False, "": False}
    files, server = sorted(exams.parent.glob("secret04/*")), serve(model=aged)
    rows = [f"c{age},{file},{age}" for age in ages for file in files]
    (tmp_path / "new.csv").write_text("\n".join(["case,image,age", *rows]))
    cli("predict", aged, tmp_path / "new.csv", "--out", tmp_path / "predicted")
    table = read_table(tmp_path / "predicted/predictions.csv").set_index("case")
    for age, is_impossible in ages.items():
        answer = server.upload(files, {"age": age}).json()
        assert (answer["refer"] == "unfamiliar") == is_impossible
        assert answer["refer"] == table.loc[f"c{age}", "refer"]
        assert ("The value of age is unlike" in server.get(answer["page"]).text) == is_impossible
