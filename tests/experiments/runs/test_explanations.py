"""`explain`, the pages of `predict`, referral, ensembles and `export`, on a planted task."""

import json
import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from scipy.special import logit
from sklearn.calibration import _SigmoidCalibration
from sklearn.metrics import roc_auc_score

import anomexpert
from anomexpert import CaseBatch, EncoderConfig
from anomexpert.explain import report
from anomexpert.inference.decision import DecisionRule
from anomexpert.saving.int8 import agreement, write_int8
from anomexpert.saving.onnx import write_onnx
from anomexpert_experiments.cli import main

pytestmark = pytest.mark.slow
CLASSES = ("<script>document.title='run'</script>", "$spot$")
NAME = "<b>four-chamber</b>"


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """60 exams of six images. One image has stripes, whose direction is the class."""
    folder, random, rows = tmp_path_factory.mktemp("planted"), np.random.default_rng(0), []
    stripes = np.tile(np.uint8([0, 0, 0, 0, 150, 150, 150, 150]), (32, 4))
    for number in range(60):
        (folder / f"secret{number}").mkdir()
        telling = random.integers(6)
        for index in range(6):
            pixels = random.integers(0, 60, (32, 32), dtype=np.uint8)
            if index == telling:
                pixels += stripes.T if number % 2 else stripes
            PIL.Image.fromarray(pixels).save(folder / f"secret{number}/{index}.png")
            plane = "stripes" if index == telling else "noise"
            image, label = f"secret{number}/{index}.png", CLASSES[number % 2]
            rows.append((f"secret{number}", image, label, plane, int(index == telling)))
    columns = ["case", "image", "label", "plane", "relevance"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "sheet.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def runs(cli, tiny, planted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret-runs")
    for method in ("AnomExpert", "AnomExpertPlus", "AttentionMIL", "TransMIL"):
        options = [
            "--referral_accuracy=0.5",  # Three validation patients of a class allow no more.
            "--model",
            method,
            "--data.source",
            planted / "sheet.csv",
            "--out",
            folder / method,
        ]
        cli("fit", "-c", tiny, *options, *["--trainer.max_epochs=1"] * (method == "TransMIL"))
    (folder / "AnomExpert/prototypes.yaml").write_text(
        "".join(f"P{k}: {NAME}\n" for k in range(30))
    )
    return folder


@pytest.mark.parametrize("method", ["AnomExpert", "AnomExpertPlus", "AttentionMIL"])
def test_explain_finds_the_planted_image(cli, runs, planted, tmp_path, read_page, method):
    cli("explain", runs / method, "--out", tmp_path)
    scores = json.loads((tmp_path / "explanation.json").read_text())
    deletion = scores["deletion"]
    assert deletion["strongest_first"][0] == pytest.approx(deletion["random"][0])
    assert deletion["strongest_first"][2] < deletion["random"][2] - 0.1

    images = pd.read_csv(runs / method / "evidence.csv")
    sheet = pd.read_csv(planted / "sheet.csv").rename(columns={"image": "file"})
    areas = []
    for _, case in images.merge(sheet[["file", "label", "relevance"]]).groupby("case"):
        own, other = CLASSES if case["label"].iloc[0] == CLASSES[0] else CLASSES[::-1]
        lead = case[f"evidence_{own}"] - (method != "AttentionMIL") * case[f"evidence_{other}"]
        areas.append(roc_auc_score(case["relevance"], lead))
    assert scores["evidence_auc"] == pytest.approx(np.mean(areas)) and np.mean(areas) > 0.9

    drawn = {"deletion", "reliability", "risk-coverage"}
    if method != "AttentionMIL":
        drawn |= {"gallery", "selection", "prototype-use", "planes"}
        test = json.loads((runs / method / "metrics.json").read_text())["test"]
        assert scores["prototypes"].items() <= test.items()
        assert scores["kmeans"]["plane_accuracy"] == 1
    for kind in ("png", "pdf"):
        assert {file.stem for file in tmp_path.glob(f"*.{kind}")} - {"errors"} == drawn
    page = read_page(tmp_path / "explain.html")
    assert page.title() == f"How {method} decides"
    assert page.locator(".chart img").count() == 3
    assert page.locator(".prototype").count() == scores.get("prototypes", {}).get(
        "prototypes_used", 0
    )


def test_explain_shows_errors_and_keeps_off_an_untouched_test_split(
    cli, tiny, tmp_path, open_page, monkeypatch
):
    cli("fit", "-c", tiny, "--out", tmp_path, "--evaluate_test=false", "--model.lr=1e-6")
    monkeypatch.setattr(report, "OTHER_CASES_WITH_PAGES", 0)
    cli("explain", tmp_path)
    scores = json.loads((tmp_path / "explain/explanation.json").read_text())
    table = pd.read_csv(tmp_path / "val-predictions.csv")
    assert scores["split"] == "val"
    diagnosed = table[table["refer"] != "unfamiliar"]
    assert scores["errors"] == (diagnosed["label"] != diagnosed["predicted"]).sum() > 0
    assert (tmp_path / "explain/errors.png").exists()

    wrong = table.query("label != predicted")["case"].tolist()
    page = open_page(tmp_path / "explain/explain.html")
    assert sorted(page.locator(".error > p a").all_inner_texts()) == wrong
    page.locator(".prototype img").first.click()
    referral, case, file = page.locator(":popover-open figcaption > *").all_inner_texts()
    assert referral == f"Referred as {table.set_index('case')['refer'][case]}"
    assert file.startswith(f"{case}/")
    page.locator(":popover-open a.case").click()
    page.wait_for_url("**/cases/*")
    assert page.title() == f"Case {case}"
    # An error's page weighs each image for the answer, and again for the label.
    assert page.locator(".evidence .file", has_text=file).count() == 1 + (case in wrong)

    monkeypatch.setattr(report, "ERRORS_WITH_PICTURES", 0)
    cli("explain", tmp_path, "--out", tmp_path / "listed")
    links = open_page(tmp_path / "listed/explain.html").locator("td a[href^=cases]")
    assert sorted(links.all_inner_texts()) == wrong
    assert all((tmp_path / "listed" / a.get_attribute("href")).exists() for a in links.all())


def test_predict_writes_pages_and_survives_bad_cases(runs, planted, tmp_path, open_page, capsys):
    broken = shutil.copytree(planted / "secret1", tmp_path / "broken")
    (broken / "2.png").write_bytes(b"")
    (tmp_path / "foreign").mkdir()
    for index in range(4):
        PIL.Image.new("RGB", (32, 32), (255, 60 * index, 255)).save(
            tmp_path / f"foreign/{index}.png"
        )
    exams = [broken, planted / "secret0", tmp_path / "missing", tmp_path / "foreign"]
    out = tmp_path / "out"
    assert main(["predict", str(runs / "AnomExpert"), *map(str, exams), "--out", str(out)]) == 1
    assert "2.png of case 'broken'" in capsys.readouterr().err
    written = json.loads((out / "predictions.json").read_text())
    good, foreign = written["cases"]
    assert len(written["problems"]) == 2
    assert (good["predicted"], good["refer"], foreign["refer"]) == (CLASSES[0], "", "unfamiliar")
    assert set(pd.read_csv(out / "evidence.csv")["prototype_name"]) == {NAME}

    page = open_page(out / good["page"])
    assert page.title() == "Case secret0" and page.locator("script, b").count() == 0
    assert page.locator(".answer").inner_text() == CLASSES[0]
    assert f"{100 * good['calibrated'][CLASSES[0]]:.1f}%" in page.locator(".classes").inner_text()
    assert page.locator(".plane", has_text=NAME).count() == 4
    assert "research only" in page.locator(".purpose").inner_text()
    telling = pd.read_csv(planted / "sheet.csv").query("case == 'secret0' and relevance == 1")
    first = page.locator(".evidence figcaption").first.inner_text()
    assert " for" in first and first.endswith(telling["image"].item().split("/")[1])
    page = open_page(out / foreign["page"])
    assert page.locator(".answer").inner_text() == "Refer: unfamiliar images, no diagnosis"
    assert page.locator(".classes").count() == 0
    page = open_page(out / "index.html")
    assert page.locator(".answer").inner_text() == "Refer 1 of 2 cases"
    assert [a.get_attribute("href") for a in page.locator("td a").all()] == [
        foreign["page"],
        good["page"],
    ]
    assert "no diagnosis" in page.locator("table").first.inner_text()
    assert "2.png of case 'broken'" in page.locator("#problems + ul").inner_text()


def test_a_case_that_lacks_one_of_its_rows_is_not_diagnosed(runs, planted, tmp_path):
    rows = [("a", planted / "secret0"), ("b", planted / "secret1/0.png"), ("b", "gone.png")]
    pd.DataFrame(rows, columns=["case", "image"]).to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", runs / "AttentionMIL", tmp_path / "new.csv", "--out", tmp_path / "out"]
    assert main(list(map(str, command))) == 1
    assert pd.read_csv(tmp_path / "out/predictions.csv")["case"].tolist() == ["a"]


def test_a_case_below_the_threshold_is_uncertain(recalibrate, runs, planted):
    model, exam = anomexpert.load(runs / "AttentionMIL"), planted / "secret0"
    model.decision_rule = DecisionRule(model.calibration)
    first = model.predict(exam)
    confidence = first.calibrated[first.predicted]
    for margin, refer in ((1e-9, "uncertain"), (-1e-9, "")):
        recalibrate(model, confidence_threshold=confidence + margin)
        assert model.predict(exam).refer == refer


def test_an_ensemble_averages_its_members(cli, refusal, runs, run, planted, tmp_path):
    members, exam = [runs / "AnomExpert", runs / "TransMIL"], planted / "secret3"
    cli("predict", *members, exam, "--out", tmp_path / "out")
    row = pd.read_csv(tmp_path / "out/predictions.csv").iloc[0]
    alone = [anomexpert.load(member).predict(exam) for member in members]
    assert row["p_$spot$"] == pytest.approx(np.mean([p.probabilities["$spot$"] for p in alone]))
    # The members held out the same cases, so the rule is fitted on their mean scores there.
    held_out = [pd.read_csv(member / "val-predictions.csv") for member in members]
    scores = logit(np.mean([table["p_$spot$"] for table in held_out], axis=0))
    platt = _SigmoidCalibration().fit(scores, held_out[0]["label"] == "$spot$")
    expected = platt.predict(logit(np.array([row["p_$spot$"]]))).item()
    assert row["calibrated_$spot$"] == pytest.approx(expected, abs=1e-3)
    assert "same classes" in refusal("predict", members[0], run, exam, "--out", tmp_path / "other")


def test_a_wrong_prototype_number_is_named(runs, tmp_path):
    shutil.copy(runs / "AnomExpert/best.ckpt", tmp_path)
    (tmp_path / "prototypes.yaml").write_text("30: femur")
    with pytest.raises(anomexpert.InputError, match="prototype 30, and the model has 30"):
        anomexpert.load(tmp_path)


@pytest.mark.parametrize("method", ["AnomExpert", "TransMIL"])
def test_an_export_predicts_alike_and_holds_no_id_or_path(
    cli, runs, planted, tmp_path, caplog, method
):
    cli("export", runs / method, "--out", tmp_path, "--int8")
    exported = method == "AnomExpert"
    assert (tmp_path / "model.onnx").exists() == exported
    assert ("TransMIL cannot be exported" in caplog.text) != exported
    for file in tmp_path.iterdir():
        assert not any(
            word in file.read_bytes() for word in (b"secret", b"/tmp", b'.py"', b"site-pack")
        )
    f1 = json.loads((runs / method / "metrics.json").read_text())["test"]["f1"]
    card = (tmp_path / "README.md").read_text()
    assert f"| {100 * f1:.1f} |" in card and "<script>" not in card
    assert (tmp_path / "model-int8.onnx").exists() == ("is approximate" in card) == exported
    original, copy = (anomexpert.load(path) for path in (runs / method, tmp_path))
    assert copy.provenance.prototype_names == original.provenance.prototype_names
    assert (
        copy.predict(planted / "secret5").calibrated
        == original.predict(planted / "secret5").calibrated
    )
    assert copy.calibration.whitening.equal(original.calibration.whitening)


@pytest.mark.parametrize("method", [anomexpert.AnomExpert, anomexpert.AnomExpertPlus])
def test_onnx_runtime_matches_pytorch_for_any_number_of_images(tmp_path, method):
    import onnxruntime

    torch.manual_seed(0)
    encoder = EncoderConfig("test_vit", "random", image_size=32)
    model = method(class_names=list("abc"), encoder=encoder).eval()
    torch.nn.init.normal_(
        model.presence if hasattr(model, "presence") else model.selection.bias, std=0.1
    )
    write_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for images in (1, 5, 17, 94):
        pixels = torch.randint(256, (images, 3, 32, 32), dtype=torch.uint8)
        logits, evidence = session.run(None, {"pixels": pixels.numpy()})
        with torch.no_grad():
            expected = model(CaseBatch(pixels, (images,), torch.tensor([0])))
        assert logits == pytest.approx(expected.logits[0].numpy(), abs=1e-4)
        assert evidence == pytest.approx(expected.evidence[0].numpy(), abs=1e-4)

    write_int8(model, tmp_path / "model.onnx", tmp_path / "int8.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "int8.onnx")
    approximate = torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])
    change = (approximate.softmax(dim=0) - expected.logits[0].softmax(dim=0)).abs().max().item()
    found = agreement(model, tmp_path / "int8.onnx", [pixels])
    assert 1e-5 < change < 0.2 and found.largest_change == pytest.approx(change, abs=1e-5)
