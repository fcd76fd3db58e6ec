import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import anomexpert
from anomexpert import CaseBagDataModule, CaseBatch
from anomexpert.evaluation.calibration import fit_calibration

pytestmark = pytest.mark.slow
PROBABILITIES = ["p_clear", "p_spot"]
FINE_TUNED = [
    *("--model.encoder.frozen", "false", "--model.encoder.keep_neck", "true"),
    *("--model.encoder.readout.stages", "[-2, -1]", "--model.encoder.mirror", "true"),
    *("--frozen_start.epochs", 1, "--frozen_start.lr", 1e-5, "--choose_epoch", "last"),
]


@pytest.fixture(scope="module", params=[[], FINE_TUNED], ids=["frozen", "fine-tuned"])
def final(request, cli, tiny, tmp_path_factory):
    """A study of three folds, and its export."""
    folder = tmp_path_factory.mktemp("final")
    folds = ["--methods", "AnomExpertPlus", "--folds", 3, "--keep-test", "--seeds", 1]
    cli("benchmark", "--base", tiny, *folds, *request.param, "--jobs", 1, "--out", folder / "study")
    onnx = [] if request.param else ["--no-onnx"]
    cli("export", folder / "study", "--method", "AnomExpertPlus", *onnx, "--out", folder / "model")
    return sorted(folder.glob("study/runs/*/*/folds/*/")), folder / "model"


@pytest.mark.usefixtures("keeping_all_images")
def test_the_ensemble_is_the_mean_of_its_folds_on_the_split_that_they_left(
    final, cli, exams, tmp_path
):
    runs, model = final
    cli("test", model, "--data.source", exams, "--out", tmp_path / "test")
    table = pd.read_csv(tmp_path / "test/predictions.csv")
    kept = [case.id for case in CaseBagDataModule(exams).cases_in("test")]
    assert table["case"].tolist() == kept
    assert json.loads((tmp_path / "test/metrics.json").read_text())["cases_seen_in_training"] == 0
    splits = pd.read_csv(runs[0].parents[1] / "splits.csv")
    assert splits["case"][splits["fold"].isna()].tolist() == kept

    members = [anomexpert.load(run) for run in runs]
    each = [
        [m.predict(exams.parent / case).probabilities["spot"] for case in kept] for m in members
    ]
    assert np.ptp(each, axis=0).max() > 1e-3
    assert table["p_spot"].tolist() == pytest.approx(np.mean(each, axis=0), abs=1e-5)

    cli("predict", model, exams.parent / kept[0], "--out", tmp_path / "one")
    alone = pd.read_csv(tmp_path / "one/predictions.csv")
    assert alone["calibrated_spot"][0] == pytest.approx(table["calibrated_spot"][0], abs=1e-5)


def test_it_is_calibrated_out_of_fold(final):
    runs, model = final
    table = pd.read_csv(runs[0].parents[1] / "val-predictions.csv")
    logits, labels = np.log(table[PROBABILITIES].to_numpy()), (table["label"] == "spot").astype(int)

    assert table["case"].is_unique
    temperature, intercepts = fit_calibration(logits, labels.to_numpy())
    calibration = anomexpert.load(model).calibration
    assert calibration.temperature == pytest.approx(temperature, rel=1e-4)
    assert calibration.intercepts == pytest.approx(intercepts, abs=1e-4)
    assert "| out-of-fold |" in (model / "README.md").read_text()


def test_the_export_computes_what_the_ensemble_does(final, cli, exams, tmp_path):
    runs, model = final
    if not (model / "model.onnx").exists():
        # One frozen backbone serves all members.
        assert json.loads((model / "model.json").read_text())["share_backbone"]
        cli("explain", model, "--data.source", exams, "--out", tmp_path)
        explained = json.loads((tmp_path / "explanation.json").read_text())
        assert explained["method"] == "AnomExpertPlus (ensemble of 3)"
        return
    pixels = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8)
    session = onnxruntime.InferenceSession(model / "model.onnx")
    (logits,) = session.run(["logits"], {"pixels": pixels.numpy()})
    batch = CaseBatch(pixels, (4,), torch.tensor([-1]))
    each = torch.cat([anomexpert.load(run)(batch).logits.softmax(1) for run in runs])
    assert np.exp(logits) == pytest.approx(each.mean(dim=0).tolist(), abs=1e-4)


def test_what_cannot_be_a_final_model_is_refused(final, refusal, tmp_path):
    runs, _ = final
    run, study = runs[0].parents[1], runs[0].parents[4]
    assert "one of 'AnomExpertPlus'" in refusal("export", study, "--method", "DSMIL")
    assert "is none" in refusal("export", run, "--method", "DSMIL")
    assert "needs --folds" in refusal("benchmark", "--keep-test", "--out", tmp_path)
    finished = run / "metrics.json"
    aside = finished.rename(tmp_path / "metrics.json")
    try:
        assert "1 runs of AnomExpertPlus have not finished" in refusal("export", study)
    finally:
        aside.rename(finished)
