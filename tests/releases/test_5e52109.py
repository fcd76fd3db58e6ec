"""What release 5e52109 stored opens, resumes and predicts with the numbers that it gave then."""

import html
import json
import shutil

import pandas as pd
import pytest
import torch

import anomexpert


@pytest.fixture
def stored(copy_of):
    return copy_of("5e52109")


def scores(folder):
    return json.loads((folder / "metrics.json").read_text())["test"]


@pytest.mark.parametrize("run", ["finished", "odd-finished"])
@pytest.mark.slow
def test_a_finished_run_is_scored_and_explained_again(cli, stored, run, assert_same_table):
    cli("test", stored / run, "--out", stored / "tested")
    assert_same_table(stored / "tested/predictions.csv", stored / run / "predictions.csv", ["site"])
    assert scores(stored / "tested") == pytest.approx(scores(stored / run), abs=1e-4)
    cli("explain", stored / run, "--out", stored / "explained")
    assert json.loads((stored / "explained/explanation.json").read_text())["cases"] == 4


@pytest.mark.parametrize("prefix", ["", "odd-"])
@pytest.mark.slow
def test_an_interrupted_run_ends_as_the_unbroken_one_did(cli, stored, prefix, assert_same_table):
    run, unbroken = stored / f"{prefix}interrupted", stored / f"{prefix}finished"
    assert len(pd.read_csv(run / "history.csv")) == 3
    cli("fit", "--resume", "--out", run)
    assert_same_table(run / "history.csv", unbroken / "history.csv", ["seconds"])
    assert_same_table(run / "predictions.csv", unbroken / "predictions.csv", ["site"], True)


@pytest.mark.parametrize("model", ["finished", "finished/best.ckpt", "export"])
def test_a_run_its_checkpoint_and_its_export_predict_as_before(
    cli, stored, model, assert_same_table
):
    cli("predict", stored / model, stored / "exams.csv", "--out", stored / "again")
    assert_same_table(stored / "again/predictions.csv", stored / "predicted/predictions.csv")
    assert_same_table(stored / "again/evidence.csv", stored / "predicted/evidence.csv", ["file"])


def test_a_run_exports_again(cli, stored):
    cli("export", stored / "finished", "--out", stored / "new", "--no-onnx")
    old, new = (
        anomexpert.load(stored / name).predict(stored / "exams/01") for name in ("export", "new")
    )
    assert new.calibrated == pytest.approx(old.calibrated)


def test_a_checkpoint_from_a_stock_trainer_predicts_as_before(stored):
    found = anomexpert.load(stored / "python.ckpt").predict(stored / "exams/01")
    expected = json.loads((stored / "python.json").read_text())
    assert found.probabilities == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("as_typed", [False, True])
@pytest.mark.slow
def test_a_study_is_reported_and_continued(cli, stored, as_typed, assert_same_table):
    study, before = stored / "study", shutil.copytree(stored / "study", stored / "before")
    cli("report", study)
    assert_same_table(study / "table.csv", before / "table.csv")
    shutil.rmtree(study / "runs/AnomExpertPlus/seed-1")
    methods = ("--methods", "MeanNetMIL", "AnomExpertPlus", "--seeds", 0, 1)
    first_command = ("--base", stored / "tiny.yaml", *methods)
    cli("benchmark", *(first_command if as_typed else ()), "--out", study)
    if torch.__version__ < "2.14":  # It draws other initial weights for the seed that ran again.
        for folder in (study, before):
            pd.read_csv(folder / "runs.csv")[:3].to_csv(folder / "runs.csv", index=False)
    # The run that finishes today gets today's calibration and referral.
    changed = pd.read_csv(before / "runs.csv").filter(regex="seconds|ece$|brier$|uncertain$")
    assert_same_table(study / "runs.csv", before / "runs.csv", changed)
    now, then = (pd.read_csv(folder / "runs.csv")[:3] for folder in (study, before))
    pd.testing.assert_frame_equal(now[changed.columns], then[changed.columns])


def test_a_stored_run_gets_its_report(stored, cli):
    cli("report", stored / "finished")
    found = pd.read_csv(stored / "finished/accuracy.csv").set_index(["class", "measure"])["value"]
    assert (found["spot", "sensitivity"], found["spot", "auc"]) == (0.5, 0.75)
    page = (stored / "finished/report.html").read_text()
    assert "got 2 of 4 cases right" in page
    assert "trained on 14 cases" in page

    # What that release's `test` wrote: no list of cases, no config and no validation.
    tested = stored / "tested"
    tested.mkdir()
    results = json.loads((stored / "finished/metrics.json").read_text())
    del results["val"], results["caveats"]
    (tested / "metrics.json").write_text(json.dumps(results))
    for name in ("predictions.csv", "evidence.csv"):
        (stored / "finished" / name).rename(tested / name)
    cli("report", tested, "--positive", "spot")
    page = html.unescape((tested / "report.html").read_text())
    assert "found 1 of 2 cases labelled 'spot'" in page


def test_its_config_repeats_the_run(cli, stored, assert_same_table):
    if torch.__version__ < "2.14":
        pytest.skip("This version draws other initial weights from the same seed.")
    config = shutil.copy(stored / "finished/config.yaml", stored / "pinned.yaml")
    cli("fit", "--config", config, "--out", stored / "again")
    assert_same_table(
        stored / "again/predictions.csv", stored / "finished/predictions.csv", refitted=True
    )
