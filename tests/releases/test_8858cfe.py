"""What release 8858cfe stored opens, resumes and predicts with the numbers that it gave then.

Its models round their patches to float16. Another processor rounds a few of them the other way, so
that release's own code moves a few probabilities by 0.001 there, and by 0.008 after training.
"""

import json
import shutil
from functools import partial

import pandas as pd
import pytest
import requests
import torch

from anomexpert_experiments.cli import flags
from anomexpert_experiments.records.reading import read_metrics
from anomexpert_experiments.reports.scored import rescored
from anomexpert_experiments.serve.records import open_model, read_exams
from anomexpert_experiments.serve.server import serving
from anomexpert_experiments.serve.settings import Settings

SAME_INITIAL_WEIGHTS = pytest.mark.skipif(
    torch.__version__ < "2.14", reason="This version draws other weights from the same seed."
)


@pytest.fixture
def stored(copy_of):
    return copy_of("8858cfe")


@pytest.fixture
def assert_same_table(assert_same_table):
    return partial(assert_same_table, worst=0.01)


def assert_same_probabilities(found, expected):
    """For a model whose training ends today. It gets today's calibration and referral."""
    new, old = (
        pd.read_csv(file, index_col="case").filter(regex="^(p_|fold$)").sort_index()
        for file in (found, expected)
    )
    assert not old.empty
    pd.testing.assert_frame_equal(new[old.columns], old, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("model", "first"),
    [
        *((name, name) for name in ("finished", "folds", "novelty")),
        ("export", "finished"),
        ("ensemble", "folds"),
    ],
)
def test_each_kind_of_model_decides_as_before(cli, stored, assert_same_table, model, first):
    cli("predict", stored / model, stored / "site.csv", "--out", stored / "again")
    for name in ("predictions.csv", "evidence.csv"):
        assert_same_table(stored / "again" / name, stored / "predicted" / first / name)


def test_an_adapted_model_decides_as_before(cli, stored, assert_same_table):
    """These cases set its referral threshold, so one lies right on it and may fall either way."""
    cli("predict", stored / "adapted", stored / "site.csv", "--out", stored / "again")
    found, expected = stored / "again", stored / "predicted/adapted"
    assert_same_table(found / "evidence.csv", expected / "evidence.csv")
    files = [folder / "predictions.csv" for folder in (found, expected)]
    assert_same_table(*files, ignoring=["refer"])
    new, old = (pd.read_csv(file, keep_default_na=False)["refer"] for file in files)
    assert (new != old).sum() <= 1


@pytest.mark.parametrize("run", ["finished", "folds"])
def test_a_run_keeps_its_thresholds_in_a_new_export(cli, stored, assert_same_table, run):
    cli("export", stored / run, "--no-onnx", "--out", stored / "new")
    cli("predict", stored / "new", stored / "site.csv", "--out", stored / "again")
    expected = stored / "predicted" / run / "predictions.csv"
    assert_same_table(stored / "again/predictions.csv", expected)


@pytest.mark.parametrize("run", ["finished", "novelty"])
def test_a_run_is_tested_on_its_own_split_as_before(cli, stored, assert_same_table, run):
    cli("test", stored / run, "--out", stored / "again")
    assert_same_table(stored / "again/predictions.csv", stored / run / "predictions.csv")


@pytest.mark.parametrize("folder", ["finished", "folds", "novelty", "tested"])
def test_a_report_is_made_anew_with_the_same_auc(cli, stored, folder):
    auc = json.loads((stored / folder / "metrics.json").read_text())["test"]["auc"]
    (stored / folder / "accuracy.csv").unlink()
    cli("report", stored / folder)
    assert (stored / folder / "report.html").is_file()
    table = pd.read_csv(stored / folder / "accuracy.csv")
    assert pytest.approx(auc, abs=1e-4) in table.query("measure == 'auc'")["value"].tolist()


@pytest.mark.slow
def test_an_interrupted_run_ends_as_the_unbroken_one_did(cli, stored, assert_same_table):
    run = stored / "interrupted"
    assert len(pd.read_csv(run / "history.csv")) == 2
    cli("fit", "--resume", "--out", run)
    assert_same_table(run / "history.csv", stored / "finished/history.csv", ["seconds"])
    assert_same_probabilities(run / "predictions.csv", stored / "finished/predictions.csv")


@SAME_INITIAL_WEIGHTS
@pytest.mark.slow
def test_interrupted_folds_end_as_the_unbroken_ones_did(cli, stored):
    """The first fold was done, the second half done, and the third had not begun."""
    run = stored / "folds-interrupted"
    cli("fit", "--resume", "--out", run)
    assert_same_probabilities(run / "predictions.csv", stored / "folds/predictions.csv")


def test_a_study_with_folds_is_reported_anew(cli, stored):
    study = stored / "study"
    before = pd.read_csv(shutil.move(study / "runs.csv", stored / "before.csv"))
    cli("report", study)
    assert pd.read_csv(study / "runs.csv")["auc"].tolist() == pytest.approx(before["auc"].tolist())


def test_a_class_that_no_case_has_no_longer_counts_as_a_recall_of_zero(stored):
    run = stored / "finished"
    table = pd.read_csv(run / "predictions.csv")
    first, second = sorted(set(table["label"]))
    table["label"], table["predicted"] = first, [second] + [first] * (len(table) - 1)
    table.to_csv(run / "predictions.csv", index=False)
    scores = rescored(run, read_metrics(run))["test"]
    assert (scores["recall"], scores["precision"]) == pytest.approx((1 - 1 / len(table), 1))


def test_a_study_with_folds_gives_the_same_ensemble_again(cli, stored, assert_same_table):
    cli("export", stored / "study", "--method=AnomExpertPlus", "--no-onnx", "--out", stored / "new")
    cli("predict", stored / "new", stored / "site.csv", "--out", stored / "again")
    expected = stored / "predicted/study/predictions.csv"
    assert_same_table(stored / "again/predictions.csv", expected, refitted=True)


@SAME_INITIAL_WEIGHTS
@pytest.mark.slow
def test_an_interrupted_study_goes_on_with_the_folds_that_it_began_with(cli, stored):
    """Its folds hold the sheet's test cases too, and each model learns from one fold."""
    study, unbroken = stored / "study-interrupted", stored / "study"
    finished = {file: file.read_bytes() for file in study.glob("runs/*/*/metrics.json")}
    expected = list(unbroken.glob("runs/*/*/predictions.csv"))
    assert 0 < len(finished) < len(expected) == 6
    cli("benchmark", "--out", study, "--jobs=1")
    assert {file: file.read_bytes() for file in finished} == finished
    for file in expected:
        assert_same_probabilities(study / file.relative_to(unbroken), file)


def test_a_served_folder_is_scored_as_before(cli, stored, assert_same_table):
    served = stored / "served"
    before = shutil.move(served / "accuracy", stored / "before")
    cli("report", served, "--labels", stored / "served-labels.csv")
    assert_same_table(served / "accuracy/predictions.csv", before / "predictions.csv")
    assert (served / "accuracy/report.html").is_file()


def test_a_served_folder_keeps_its_results_and_takes_another_exam(stored, assert_same_table):
    served = stored / "served"
    before = pd.read_csv(served / "predictions.csv", index_col="case")
    pages = sorted(served.glob("cases/*.html"))
    assert len(pages) == len(before) == 6
    arguments = [stored / "export", "--out", served, "--http-port=0", "--dicom-port=0"]
    settings = Settings.of(flags.parse("serve", [str(argument) for argument in arguments]))
    session = requests.Session()
    session.trust_env = False  # No proxy.
    with serving(*open_model(stored / "export"), settings) as running:
        session.headers["Authorization"] = f"Bearer {running.token}"
        for page in pages:
            assert session.get(f"{running.url}/cases/{page.name}", timeout=60).ok
        files = [("files", (file.name, file.read_bytes())) for file in stored.glob("exams/60/*")]
        assert session.post(f"{running.url}/predict", {"case": "c60"}, files=files, timeout=60).ok

    after = pd.read_csv(served / "predictions.csv", index_col="case")
    pd.testing.assert_frame_equal(after.loc[before.index, before.columns], before)
    expected = pd.read_csv(stored / "predicted/finished/predictions.csv", index_col="case")
    assert after.loc["c60", "p_spot"] == pytest.approx(expected.loc["c60", "p_spot"], abs=0.002)


def test_a_served_exam_can_be_sent_again_and_corrected(stored):
    served, session = stored / "served", requests.Session()
    before = pd.read_csv(served / "predictions.csv", index_col="case")
    exams, damaged = read_exams(served)
    kept, emptied = (exam for exam in exams if exam.study)
    assert (len(exams), damaged) == (7, [])
    scans = [file.read_bytes() for file in served.glob(f"received/{kept.key}/*")]
    shutil.rmtree(served / "received" / emptied.key)
    arguments = [stored / "export", "--out", served, "--http-port=0", "--dicom-port=0"]
    settings = Settings.of(flags.parse("serve", [str(argument) for argument in arguments]))
    session.trust_env = False  # No proxy.
    with serving(*open_model(stored / "export"), settings) as running:
        session.headers["Authorization"] = f"Bearer {running.token}"
        files = [("files", (f"{number}.dcm", scan)) for number, scan in enumerate(scans)]
        assert session.post(f"{running.url}/predict", files=files, timeout=60).json()["result"] == 1
        correction = {"action": "correct", "AccessionNumber": "B7"}
        assert session.post(f"{running.url}/{emptied.page}", correction, timeout=60).ok

    after = pd.read_csv(served / "predictions.csv", index_col="case")
    pd.testing.assert_series_equal(after.loc[before.index, "p_spot"], before["p_spot"])
    assert after.loc[emptied.case, ["accession", "result"]].tolist() == ["B7", 2]
    assert after.loc[emptied.case, "patient"] == before.loc[emptied.case, "patient"]
    assert (served / f"dicom/{emptied.key}-2-report.dcm").is_file()
