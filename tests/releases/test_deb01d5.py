"""What release deb01d5 stored opens, resumes and predicts with the numbers that it gave then."""

import json
import re
import shutil

import pandas as pd
import PIL.Image
import pytest
import torch

import anomexpert
from anomexpert import Recipe

SAME_INITIAL_WEIGHTS = pytest.mark.skipif(
    torch.__version__ < "2.14", reason="This version draws other weights from the same seed."
)


@pytest.fixture
def stored(copy_of):
    return copy_of("deb01d5")


@pytest.mark.parametrize(
    ("model", "first"),
    [
        *((name, name) for name in ("finished", "multilabel", "ordinal", "ensemble")),
        ("export", "finished"),
    ],
)
def test_each_kind_of_model_decides_as_before(cli, stored, assert_same_table, model, first):
    sheet = stored / f"{model if model in ('multilabel', 'ordinal') else 'exams'}.csv"
    cli("predict", stored / model, sheet, "--out", stored / "again")
    for name, ignoring in (("predictions.csv", []), ("evidence.csv", ["file"])):
        assert_same_table(stored / "again" / name, stored / "predicted" / first / name, ignoring)


@pytest.mark.parametrize("run", ["finished", "multilabel", "ordinal"])
def test_a_run_is_tested_and_reported_as_before(cli, stored, assert_same_table, run):
    cli("test", stored / run, "--out", stored / "again")
    for name in ("predictions.csv", "accuracy.csv", *["diagnoses.csv"] * (run == "multilabel")):
        assert_same_table(stored / "again" / name, stored / run / name)
    old, new = (json.loads((stored / f / "metrics.json").read_text()) for f in (run, "again"))
    # `finished` has an operating point, which its accuracy and F1 used to ignore.
    same = ("auc", "ece", "brier", "uncertain") if run == "finished" else old["test"]
    assert {n: new["test"][n] for n in same} == pytest.approx(
        {n: old["test"][n] for n in same}, abs=1e-5
    )


@pytest.mark.parametrize("name", ["finished", "export", "ensemble", "multilabel"])
def test_a_stored_decision_promises_nothing(stored, name):
    model = anomexpert.load(stored / name)
    promises = model.decision_rule.promises(model.diagnostic_task)
    assert promises
    assert all("promises no" in text for text in promises)


def test_a_stored_report_stops_promising_a_sensitivity(cli, stored):
    file = stored / "finished/metrics.json"
    file.write_text(file.read_text().replace('"youden"', '"sensitivity=0.9"'))
    cli("report", stored / "finished")
    page = (stored / "finished/report.html").read_text()
    assert "It promises no sensitivity" in page
    assert "fixed for a sensitivity" not in page
    # One case was called `spot` though it is negative. Two of six were then counted as right.
    assert pd.read_csv(stored / "finished/report/overall.csv")["Test"][0].startswith("16.7")


def test_a_stored_test_gets_its_report(cli, stored, assert_same_table):
    before = shutil.move(stored / "tested/accuracy.csv", stored / "before.csv")
    cli("report", stored / "tested")
    assert_same_table(stored / "tested/accuracy.csv", before)


def test_the_folds_give_the_same_ensemble_again(cli, stored, assert_same_table):
    cli("export", stored / "folds", "--no-onnx", "--out", stored / "new")
    cli("predict", stored / "new", stored / "exams.csv", "--out", stored / "again")
    expected = stored / "predicted/ensemble/predictions.csv"
    assert_same_table(stored / "again/predictions.csv", expected, refitted=True)


@pytest.mark.parametrize("as_typed", [False, True])
@pytest.mark.slow
def test_an_interrupted_run_ends_as_the_unbroken_one_did(cli, stored, assert_same_table, as_typed):
    run = stored / "interrupted"
    assert len(pd.read_csv(run / "history.csv")) == 3
    first_command = ("--config", stored / "tiny.yaml", "--model.width=8", "--positive=spot")
    cli("fit", *(first_command if as_typed else ()), "--resume", "--out", run)
    assert_same_table(run / "history.csv", stored / "finished/history.csv", ["seconds"])
    assert_same_table(run / "predictions.csv", stored / "finished/predictions.csv", refitted=True)


@SAME_INITIAL_WEIGHTS
@pytest.mark.parametrize("name", ["comparison", "strong", "ablation"])
@pytest.mark.slow
def test_a_half_finished_study_goes_on_without_its_preset(cli, stored, assert_same_table, name):
    """`comparison` is tuned, `strong` has settings for single methods, and `ablation` folds."""
    study = stored / "studies" / name
    (finished,) = study.glob("runs/*/*/metrics.json")
    as_stored = finished.read_bytes()
    cli("benchmark", "--out", study, "--jobs=1")
    assert finished.read_bytes() == as_stored
    assert list(study.glob("runs/*/*/sanity.json"))
    # The runs that finish today get today's calibration and referral.
    columns = pd.read_csv(study.with_suffix(".csv")).filter(regex="seconds|ece$|brier$|uncertain$")
    assert_same_table(study / "runs.csv", study.with_suffix(".csv"), columns)
    assert (
        f"Recipe: {'strong' if name == 'strong' else 'frozen'}." in (study / "table.md").read_text()
    )

    # It has stored its definition by now, and goes on from that.
    shutil.rmtree(next(study.glob("runs/A*/seed-*/")))
    cli("benchmark", "--out", study, "--jobs=1")
    assert_same_table(study / "runs.csv", study.with_suffix(".csv"), columns)


def test_a_deleted_preset_is_refused_with_the_way_on(refusal, stored):
    message = refusal("benchmark", "--config=comparison", "--out", stored / "studies/comparison")
    assert "give neither --config nor --base" in message


def test_a_run_keeps_a_case_that_a_new_run_would_refuse(cli, refusal, stored, assert_same_table):
    run = stored / "finished"
    for file in (stored / "exams.csv", *run.glob("*.csv")):
        file.write_text(re.sub(r"(?m)^c0,", "01-Jan,", file.read_text()))
    assert "a date" in refusal("fit", "--config", run / "config.yaml", "--out", stored / "new")
    cli("test", run, "--out", stored / "again")
    assert_same_table(stored / "again/accuracy.csv", run / "accuracy.csv")


def test_changed_metadata_stops_a_stored_run(refusal, stored):
    run, sheet = stored / "interrupted", pd.read_csv(stored / "exams.csv")
    sheet.assign(age=sheet["age"] + 1).to_csv(stored / "exams.csv", index=False)
    message = refusal("fit", "--config", run / "config.yaml", "--out", run, "--resume")
    assert "cases with other metadata" in message


def test_a_column_named_mask_stays_metadata_of_a_stored_run(cli, refusal, stored):
    run, sheet = stored / "interrupted", pd.read_csv(stored / "exams.csv")
    # That release wrote this table for the sheet with `cells`.
    shutil.copy(stored / "splits-with-masks.csv", run / "splits.csv")
    cells = ["", "1,1,4,4", "worn"] * 10
    resume = ("fit", "--config", run / "config.yaml", "--out", run, "--resume")
    sheet.assign(mask="worn").to_csv(stored / "exams.csv", index=False)
    assert "cases with other metadata" in refusal(*resume)
    sheet.assign(mask=cells).to_csv(stored / "exams.csv", index=False)
    cli(*resume)
    assert (run / "metrics.json").is_file()


def test_a_run_keeps_its_masks(stored):
    PIL.Image.new("L", (16, 16)).save(stored / "exams/00/mask.png")
    recipe = Recipe(stored / "finished/config.yaml")
    assert "mask.png" in {image.file.name for image in recipe.source.source_cases[0].images}
