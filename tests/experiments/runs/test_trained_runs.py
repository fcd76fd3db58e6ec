"""`test`, `explain` and `predict`, on a run and on its export."""

import json
import shutil

import pandas as pd
import PIL.Image
import pytest

pytestmark = pytest.mark.slow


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
    assert f"Leak: {len(trained)} of these cases" in capsys.readouterr().out
    assert found["patient_ids_seen_in_training"] is None


def test_a_class_in_another_letter_case_is_no_new_class(refusal, run, make_exams, tmp_path):
    sheet = make_exams(tmp_path / "data", labels=("clear", "Spot"))
    assert "Unknown class 'Spot'" in refusal(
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


@pytest.fixture(scope="module")
def export(cli, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    cli("export", run, "--out", folder, "--no-onnx")
    return folder


def with_splits(run, exams, file):
    """The sheet of the exams, with the run's splits as a column."""
    table = pd.read_csv(exams).merge(pd.read_csv(run / "splits.csv")[["case", "split"]])
    table.assign(image=f"{exams.parent}/" + table["image"]).to_csv(file, index=False)
    return file


@pytest.mark.parametrize("model", ["run", "export"])
def test_one_training_image_under_a_new_name_is_a_leak(cli, request, run, exams, tmp_path, model):
    by_split = pd.read_csv(run / "splits.csv").groupby("split")["case"].first()
    for case, split in (("clear/a", "train"), ("spot/b", "val"), ("spot/c", "test")):
        folder = shutil.copytree(exams.parent / by_split["test"], tmp_path / "new" / case)
        shutil.copy(exams.parent / by_split[split] / "1.png", folder / "renamed.png")
    trained = request.getfixturevalue(model)
    cli("test", trained, "--data.source", tmp_path / "new", "--out", tmp_path / "out")
    assert metrics(tmp_path / "out")["cases_seen_in_training"] == 2


def test_test_says_what_changed_in_the_runs_own_source(cli, tiny, make_exams, tmp_path, capsys):
    sheet, run = make_exams(tmp_path / "data"), tmp_path / "run"
    cli("fit", "-c", tiny, "--data.source", sheet, "--out", run, "--trainer.max_epochs=1")
    cli("test", run)
    assert "source has changed" not in capsys.readouterr().out
    relabelled, redrawn = pd.read_csv(run / "predictions.csv")["case"][:2]
    table = pd.read_csv(sheet)
    rows = table["case"] == relabelled
    table.loc[rows, "label"] = table["label"][rows].map({"clear": "spot", "spot": "clear"})
    table.to_csv(sheet, index=False)
    PIL.Image.new("L", (40, 40), 9).save(sheet.parent / redrawn / "0.png")
    cli("test", run)
    said = " ".join(capsys.readouterr().out.split())  # Cautions are wrapped.
    assert f"other labels: 1 ('{relabelled}')" in said and f"other images: 1 ('{redrawn}')" in said
    assert metrics(run / "test-2")["source_changes"] in said


def test_test_follows_another_split_and_counts_its_leaks(cli, run, exams, tmp_path, capsys):
    cli("test", run, "--data.split.hold_out={site: west}", "--out", tmp_path)
    west = set(pd.read_csv(exams).query("site == 'west'")["case"])
    assert set(pd.read_csv(tmp_path / "predictions.csv")["case"]) == west
    leaks = west - set(pd.read_csv(run / "predictions.csv")["case"])
    said = capsys.readouterr().out
    assert f"Leak: {len(leaks)} of these cases" in said and "as --data.split says" in said


def test_an_export_is_tested_and_explained_as_its_run(
    cli, run, export, exams, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    before = sorted(export.iterdir())
    source = ("--data.source", with_splits(run, exams, tmp_path / "split.csv"))
    cli("test", export, *source)
    assert metrics(tmp_path / "test")["test"] == pytest.approx(metrics(run)["test"])
    assert metrics(tmp_path / "test")["cases_seen_in_training"] == 0
    cli("explain", export, *source)
    explained = json.loads((tmp_path / "explain/explanation.json").read_text())
    table = pd.read_csv(run / "predictions.csv")
    assert explained["errors"] == (table["label"] != table["predicted"]).sum()
    assert explained["prototypes"]["plane_accuracy"] == metrics(run)["test"]["plane_accuracy"]
    assert explained["cases_seen_in_training"] == 0
    cli("predict", export, *(exams.parent / case for case in table["case"]))
    columns = ["case", "predicted", "p_spot", "calibrated_spot", "refer"]
    found = pd.read_csv(tmp_path / "predictions/predictions.csv")
    pd.testing.assert_frame_equal(found[columns], table[columns], atol=1e-5)
    assert sorted(export.iterdir()) == before, "Case ids were written into the folder to hand on."


def test_an_export_needs_a_source_and_knows_its_training_cases_there(
    cli, refusal, run, export, exams, tmp_path, capsys
):
    assert "give --data.source" in refusal("test", export, "--out", tmp_path)
    tested = len(pd.read_csv(run / "predictions.csv"))
    cli("explain", export, "--data.source", exams, "--out", tmp_path / "own")
    printed = capsys.readouterr().out
    assert f"on {tested} test cases" in printed and "Leak" not in printed

    sheet = pd.read_csv(exams).assign(split="test")
    sheet["image"] = [exams.parent / image for image in sheet["image"]]
    sheet.to_csv(tmp_path / "all.csv", index=False)
    out = tmp_path / "all"
    cli("explain", export, "--data.source", tmp_path / "all.csv", "--out", out)
    leak = f"Leak: {24 - tested} of these cases"
    assert leak in capsys.readouterr().out and leak in (out / "explain.html").read_text()
