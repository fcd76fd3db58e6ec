import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import anomexpert
from anomexpert.presets.names import packaged_methods

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(cli, bags, tmp_path_factory):
    out = tmp_path_factory.mktemp("bags-run")
    cli("fit", "--config=features", *bags.options, "--trainer.max_epochs=12", "--out", out)
    return out


def test_it_learns_the_bags_and_points_at_the_telling_instance(trained):
    assert json.loads((trained / "metrics.json").read_text())["test"]["auc"] == 1
    evidence = pd.read_csv(trained / "evidence.csv").query("case % 2 == 1")
    strongest = evidence.loc[evidence.groupby("case")["evidence_ill"].idxmax()]
    assert set(strongest["frame"]) == {1}


def test_weight_decay_does_not_stop_samil_from_learning_a_faint_signal(cli, tmp_path):
    random, rows = np.random.default_rng(0), ["case,image,label"]
    for case in range(200):
        bag = random.normal(size=(7, 230)).astype(np.float32)
        bag[1, :10] += case % 2
        np.save(tmp_path / f"{case}.npy", bag)
        rows.append(f"{case},{case}.npy,{'ill' if case % 2 else 'well'}")
    (tmp_path / "bags.csv").write_text("\n".join(rows))
    fit = ("fit", "--config=features", "--model=SAMIL", "--data.source", tmp_path / "bags.csv")
    cli(*fit, "--wandb.mode=disabled", "--out", tmp_path / "run")
    # A model whose weights have decayed away stays at ln 2.
    assert pd.read_csv(tmp_path / "run/history.csv")["train/loss"].iloc[-1] < np.log(2) / 2


def test_an_export_tests_and_predicts_as_its_run(cli, trained, bags, tmp_path):
    cli("export", trained, "--out", tmp_path / "model")
    cli("test", tmp_path / "model", "--data.source", bags.sheet, "--out", tmp_path / "test")
    expected = pd.read_csv(trained / "predictions.csv")
    tested = pd.read_csv(tmp_path / "test/predictions.csv")
    assert tested["p_ill"].tolist() == pytest.approx(expected["p_ill"].tolist(), abs=1e-6)

    file = bags.sheet.with_name(f"{expected['case'][0]}.npy")
    chance = pytest.approx(expected["p_ill"][0], abs=1e-5)
    cli("predict", tmp_path / "model", file, "--out", tmp_path / "new")
    assert pd.read_csv(tmp_path / "new/predictions.csv")["p_ill"][0] == chance
    (page,) = (tmp_path / "new/cases").iterdir()
    assert "instances of a feature bag" in page.read_text() and "<img" not in page.read_text()
    assert anomexpert.load(tmp_path / "model").predict(file).probabilities["ill"] == chance
    session = onnxruntime.InferenceSession(tmp_path / "model/model.onnx")
    odds = np.exp(session.run(["logits"], {"features": np.load(file)})[0])
    assert odds[0] / odds.sum() == chance
    assert "feature bags of width 6" in (tmp_path / "model/README.md").read_text()


@pytest.mark.parametrize("method", [name for name in packaged_methods() if name != "AAclsMIL"])
def test_every_method_trains_on_bags(recipe_of, method, bags, stock_trainer):
    recipe = recipe_of("--config=features", f"--model={method}", *bags.options)
    data = recipe.make_data()
    model = recipe.make_model(data)
    before = model.encoder.neck.layers[0].weight.clone()
    stock_trainer(limit_train_batches=1).fit(model, data)
    assert not model.encoder.neck.layers[0].weight.equal(before)


def test_a_studys_folds_make_an_ensemble_that_explains(cli, bags, tmp_path):
    study = ["--base=features", "--methods=AnomExpertPlus", "--folds=3", "--keep-test", "--seeds=0"]
    cli("benchmark", *study, *bags.options, "--trainer.max_epochs=2", "--out", tmp_path / "study")
    cli("export", tmp_path / "study", "--out", tmp_path / "model")
    file = bags.sheet.with_name("1.npy")
    members = [
        anomexpert.load(run.parent) for run in tmp_path.glob("study/runs/*/*/folds/*/best.ckpt")
    ]
    mean = np.mean([member.predict(file).probabilities["ill"] for member in members])
    found = anomexpert.load(tmp_path / "model").predict(file).probabilities["ill"]
    assert found == pytest.approx(mean, abs=1e-6)
    cli("explain", tmp_path / "model", "--data.source", bags.sheet, "--out", tmp_path / "why")
    assert "Prototype use" in (tmp_path / "why/explain.html").read_text()


def test_what_needs_pictures_is_refused(refusal, trained, bags, exams, tmp_path):
    fit = ["fit", *bags.options, "--out", tmp_path / "run"]
    assert "--config features" in refusal(*fit)
    assert "no pictures" in refusal(*fit, "--config=features", "--data.augment=true")
    assert "no backbone" in refusal(*fit, "--config=features", "--model.encoder.name=resnet50")
    assert "not a feature bag" in refusal("test", trained, "--data.source", exams)
    assert "no pictures" in refusal(
        "audit", bags.sheet, "--config=features", "--out", tmp_path / "a"
    )
    assert "--int8" in refusal("export", trained, "--int8", "--out", tmp_path / "model")
