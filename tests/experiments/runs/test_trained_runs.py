"""`test` and `predict`."""

import json
import shutil

import pandas as pd
import pytest


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_test_repeats_the_runs_own_result(cli, run, exams, tmp_path):
    cli("test", run, "--out", tmp_path / "a")
    # The sheet has no splits, and naming it again must not bring the training cases in.
    cli("test", "--data.source", exams, run, "--out", tmp_path / "b")
    moved = shutil.copytree(exams.parent, tmp_path / "moved") / exams.name
    cli("test", run, "--data.source", moved, "--out", tmp_path / "c")
    for out in (tmp_path / name for name in "abc"):
        assert metrics(out)["test"] == metrics(run)["test"]
        assert (out / "predictions.csv").read_text() == (run / "predictions.csv").read_text()


def test_another_source_is_scored_in_the_models_class_order(cli, run, exams, tmp_path, capsys):
    copy = shutil.copytree(exams.parent, tmp_path / "copy")
    table = pd.read_csv(exams)
    table[table["label"] == "spot"].to_csv(copy / "spots.csv", index=False)
    trained = pd.read_csv(run / "splits.csv").query("label == 'spot' and split != 'test'")
    shutil.copy(copy / "secret00/0.png", copy / trained["case"].iloc[0] / "0.png")
    cli("test", run, "--data.source", copy / "spots.csv", "--out", tmp_path / "out")
    predictions = pd.read_csv(tmp_path / "out/predictions.csv")
    found = metrics(tmp_path / "out")
    assert len(predictions) == 12
    assert found["test"]["accuracy"] == pytest.approx((predictions["p_spot"] > 0.5).mean())
    assert found["test"]["auc"] is None
    assert f"LEAK: {len(trained)} of these cases" in capsys.readouterr().out
    assert found["patient_ids_seen_in_training"] == 0


def test_an_unknown_class_is_named(refusal, run, make_exams, tmp_path):
    sheet = make_exams(tmp_path / "data", labels=("clear", "cyst"))
    assert "Unknown class 'cyst'" in refusal(
        "test", run, "--data.source", sheet, "--out", tmp_path / "o"
    )


def test_predict_gives_the_probabilities_of_the_run(cli, run, exams, tmp_path):
    expected = pd.read_csv(run / "predictions.csv").iloc[::-2]
    cli("predict", run, *(exams.parent / case for case in expected["case"]), "--out", tmp_path)
    found = pd.read_csv(tmp_path / "predictions.csv")
    assert found["case"].tolist() == expected["case"].tolist()
    assert found["p_spot"].tolist() == pytest.approx(expected["p_spot"].tolist(), abs=1e-5)


def test_bad_requests_are_named(refusal, run, exams, tmp_path):
    case = exams.parent / "secret00"
    assert "has no images" in refusal("predict", run, tmp_path, "--out", tmp_path / "out")
    assert "not empty" in refusal("predict", run, case, "--out", run)
    assert "no checkpoint" in refusal("predict", tmp_path, case, "--out", tmp_path / "out")
    assert "not the folder of a finished run" in refusal("test", tmp_path)
