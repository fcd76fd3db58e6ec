"""Grades, several diagnoses and rules of inclusion, through the commands."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn import metrics

import anomexpert

pytestmark = pytest.mark.slow
SEVERAL = ["--data.target.kind", "multilabel"]
GRADES = ["--data.target", "{kind: ordinal, order: [none, mild, bad]}"]
STUDY = ["--folds", 3, "--keep-test", "--seeds", 1, "--jobs", 1]


def relabelled(exams, folder, labels):
    table = pd.read_csv(exams)
    table["image"] = [exams.parent / image for image in table["image"]]
    table["label"] = [labels[int(case[-2:]) % len(labels)] for case in table["case"]]
    table.to_csv(folder / "sheet.csv", index=False)
    return folder / "sheet.csv"


def results(folder):
    return json.loads((folder / "metrics.json").read_text())


def flags(labels):
    return labels.str.get_dummies("; ").reindex(columns=["cyst", "spot"], fill_value=0)


@pytest.fixture(scope="module")
def several(cli, tiny, exams, tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    sheet = relabelled(exams, folder, ["Normal", "spot", "cyst", "spot;cyst"])
    data = ["--data.source", sheet, *SEVERAL]
    study = ["--methods", "AttentionMIL", *STUDY, "--out", folder / "study"]
    cli("benchmark", "--base", tiny, *study, *data)
    cli("fit", "--config", tiny, "--model", "AnomExpertPlus", *data, "--out", folder / "run")
    return folder


def test_a_multi_label_run_scores_its_own_decisions(several, cli, tmp_path):
    run = several / "run"
    table, scores = pd.read_csv(run / "predictions.csv"), results(run)["test"]
    assert list(table.filter(regex="^p_")) == ["p_cyst", "p_spot"]
    each = pd.read_csv(run / "diagnoses.csv")
    called = table[["calibrated_cyst", "calibrated_spot"]].to_numpy() >= each["threshold"].values
    assert (flags(table["predicted"]) == called).all(axis=None)
    f1 = metrics.f1_score(flags(table["label"]), called, average=None)
    assert (scores["f1"], each["f1"].tolist()) == (pytest.approx(f1.mean()), pytest.approx(f1))

    cli("export", run, "--no-onnx", "--out", tmp_path / "model")
    source = ["--data.source", several / "sheet.csv"]
    cli("test", tmp_path / "model", *source, "--out", tmp_path / "test")
    assert results(tmp_path / "test")["test"] == pytest.approx(scores)
    cli("predict", run, run, several / "sheet.csv", "--out", tmp_path / "new")
    new = pd.read_csv(tmp_path / "new/predictions.csv").set_index("case")
    assert new["predicted"][table["case"]].tolist() == table["predicted"].tolist()
    for number, predicted in enumerate(new["predicted"], 1):
        page = next(tmp_path.glob(f"new/cases/{number}-*")).read_text()
        assert (
            all(
                f"for and against {name}<" in page for name in ("cyst", "spot") if name in predicted
            )
            or "unfamiliar" in page
        )
    cli("explain", run, "--out", tmp_path / "explain")
    explained = json.loads((tmp_path / "explain/explanation.json").read_text())
    # An unfamiliar case is given no diagnosis, so it has no error to explain.
    is_wrong = (flags(table["label"]) != called).any(axis=1)
    assert explained["errors"] == (is_wrong & (table["refer"] != "unfamiliar")).sum() > 0


def test_multi_label_pages_fit_a_phone_and_paper(several, read_page):
    page = read_page(several / "study/report.html")
    rows = page.locator("details td:first-child").all_text_contents()
    assert rows == ["any anomaly", "cyst", "spot"]
    read_page(several / "run/report.html")


def test_a_multi_label_study_and_its_ensemble(several, cli, tmp_path):
    runs = sorted(several.glob("study/runs/*/*/"))
    pooled = pd.concat(pd.read_csv(run / "val-predictions.csv") for run in runs)
    f1 = metrics.f1_score(flags(pooled["label"]), flags(pooled["predicted"]), average="macro")
    table = pd.read_csv(several / "study/table.csv").set_index("method")
    assert table["f1_mean"]["AttentionMIL"] == pytest.approx(f1)

    cli("export", several / "study", "--method", "AttentionMIL", "--out", tmp_path / "model")
    pixels = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8)
    batch = anomexpert.CaseBatch(pixels, (4,), torch.empty(0))
    mean = torch.cat([anomexpert.load(run)(batch).logits.sigmoid() for run in runs]).mean(dim=0)
    model = anomexpert.load(tmp_path / "model")
    assert model(batch).logits.sigmoid()[0].tolist() == pytest.approx(mean.tolist(), abs=1e-5)
    assert len(model.calibration.thresholds) == 2
    session = onnxruntime.InferenceSession(tmp_path / "model/model.onnx")
    (logits,) = session.run(["logits"], {"pixels": pixels.numpy()})
    assert 1 / (1 + np.exp(-logits)) == pytest.approx(mean.tolist(), abs=1e-4)


def test_the_audit_counts_each_diagnosis(several, cli, tmp_path, capsys):
    cli("audit", several / "sheet.csv", *SEVERAL, "--out", tmp_path)
    printed = capsys.readouterr().out
    assert "train: cyst " in printed
    assert "cyst; spot" not in printed


def test_an_ordinal_study_is_tuned_and_compared_by_kappa(cli, refusal, tiny, exams, tmp_path):
    order = ["none", "mild", "bad"]
    data = ["--data.source", relabelled(exams, tmp_path, order), *GRADES]
    (tmp_path / "study.yaml").write_text("{metric: kappa, variants: {DSMIL: {model: DSMIL}}}")
    study = ["--config", tmp_path / "study.yaml", "--base", tiny, *STUDY, "--out", tmp_path / "s"]
    assert "needs data.target.kind ordinal" in refusal("benchmark", *study)
    cli("benchmark", *study, *data, "--tune", 2, "--data.clinical.columns=[site]")
    search = sorted(tmp_path.glob("s/tuning/*/*/search.json"))[0]
    trial = json.loads(search.read_text())["trials"][0]
    assert trial["score"] == results(search.parent / "trial-0")["val"]["kappa"]
    runs = sorted(tmp_path.glob("s/runs/*/*/"))
    tables = [pd.read_csv(run / "val-predictions.csv") for run in runs]

    def kappa(table):
        grades = table["label"], table["predicted"]
        return metrics.cohen_kappa_score(*grades, labels=order, weights="quadratic")

    assert results(runs[0])["classes"] == order
    assert results(runs[0])["val"]["kappa"] == pytest.approx(kappa(tables[0]))
    summary = pd.read_csv(tmp_path / "s/table.csv").set_index("method")
    assert summary["kappa_mean"]["DSMIL"] == pytest.approx(kappa(pd.concat(tables)))
    page = (tmp_path / "s/report.html").read_text()
    assert "in Quadratic kappa, with no rival" in page and "with 1 seed." in page
    assert "paired difference" not in page and "Bold is best" not in page
    cli("export", tmp_path / "s", "--method", "DSMIL", "--no-onnx", "--out", tmp_path / "model")
    cli("test", tmp_path / "model", *data[:2], "--out", tmp_path / "test")
    assert "mae" in results(tmp_path / "test")["test"]


def test_exclusions_are_stored_and_follow_only_the_runs_own_source(cli, tiny, exams, tmp_path):
    sheet, run = relabelled(exams, tmp_path, ["clear", "spot"]), tmp_path / "run"
    rules = ["--data.select.where", "{site: [north, south], scan: {min: 202400019}}"]
    cli("fit", "--config", tiny, "--data.source", sheet, *rules, "--out", run)
    assert list(results(run)["excluded"].values()) in ([8, 1], [1, 8])
    left_out, used = (set(pd.read_csv(run / f)["case"]) for f in ("excluded.csv", "splits.csv"))
    assert (len(left_out), len(left_out | used)) == (9, 24)

    moved = shutil.copy(sheet, tmp_path / "moved.csv")
    cli("test", run, "--data.source", moved, "--out", tmp_path / "moved")
    assert results(tmp_path / "moved")["test"] == pytest.approx(results(run)["test"])
    pd.read_csv(sheet).query("site == 'west'").to_csv(moved, index=False)
    cli("test", run, "--data.source", moved, "--out", tmp_path / "west")
    assert results(tmp_path / "west")["cases"] == {"test": 8}


def test_values_in_quotes_stay_text_and_the_preset_of_grades_is_in_order(recipe_of):
    typed = ["--data.select.where={marks: 'No', code: '007', dose: [1, '2.50']}"]
    typed.append("--data.sheet.rename_labels={'': Normal}")
    data = recipe_of("--config=bus-uclm-grades", *typed).source
    assert data.select.where == {"marks": "No", "code": "007", "dose": [1, "2.50"]}
    assert data.sheet.rename_labels == {"": "Normal"}
    assert data.target.grades == ["Normal", "Benign", "Malignant"]
