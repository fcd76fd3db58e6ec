"""`fit --folds`."""

import gc
import json
import weakref

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from anomexpert import CaseBagDataModule, Predictor, load
from anomexpert_experiments.runs import training
from anomexpert_experiments.runs.folds import Folds
from anomexpert_experiments.runs.run import Run

UNFROZEN = ["--model.encoder.frozen=false", "--model.encoder.keep_neck=true"]


def table(file):
    return pd.read_csv(file, dtype={"fold": str}, keep_default_na=False).set_index("case")


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def auc_within_sites(rows):
    """The sites have equal sizes."""
    sites = rows.groupby("site")
    return np.mean([roc_auc_score(site["label"] == "spot", site["p_spot"]) for _, site in sites])


@pytest.fixture(scope="module")
def fit(cli, tiny):
    def run(out, *more):
        aim = ("--positive=spot", "--operating_point=youden")
        cli("fit", "-c", tiny, "--choose_epoch=last", *aim, "--out", out, *more)
        return out

    return run


@pytest.fixture(scope="module")
def by_site(fit, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("folds"), "--folds=site", "--wandb.mode=offline")


@pytest.fixture
def sheet_with(exams, tmp_path):
    def write(change):
        rows = pd.read_csv(exams)
        rows["image"] = [exams.parent / name for name in rows["image"]]
        change(rows).to_csv(tmp_path / "changed.csv", index=False)
        return f"--data.source={tmp_path / 'changed.csv'}"

    return write


@pytest.mark.usefixtures("keeping_all_images")
def test_every_case_is_scored_by_the_model_that_trained_on_all_other_folds(by_site, exams):
    predictions, results = table(by_site / "predictions.csv"), metrics(by_site)
    assert len(predictions) == 24 and (predictions["fold"] == predictions["site"]).all()
    assert results["test"]["auc"] == pytest.approx(auc_within_sites(predictions))
    sizes = [fold["cases"] for fold in results["folds"]]
    assert sizes == [{"train": 16, "val": 0, "held_out": 8}] * 3
    images = pd.read_csv(exams)["site"]
    for site, rows in predictions.groupby("fold"):
        model = load(by_site / "folds" / f"fold-{site}")
        assert len(model.provenance.seen_images) == (images != site).sum()
        for case, row in rows.iterrows():
            found = model.predict(exams.parent / case)
            assert found.calibrated["spot"] == pytest.approx(row["calibrated_spot"], abs=1e-4)
    assert "3 folds by the source" in (by_site / "report.html").read_text()


def test_a_folds_labels_reach_no_weight_of_its_model(fit, by_site, sheet_with, tmp_path):
    def flipped(rows):
        other = rows["label"].map({"spot": "clear", "clear": "spot"})
        return rows.assign(label=other.where(rows["site"] == "north", rows["label"]))

    before = table(by_site / "predictions.csv")
    after = table(fit(tmp_path / "run", "--folds=site", sheet_with(flipped)) / "predictions.csv")
    north = before["fold"] == "north"
    assert (before["p_spot"] == after["p_spot"]).tolist() == north.tolist()


def test_a_folds_decision_is_fitted_on_the_other_folds(by_site):
    predictions = table(by_site / "predictions.csv")
    for site, others in ((s, predictions[predictions["fold"] != s]) for s in ("north", "west")):
        point = load(by_site / "folds" / f"fold-{site}").decision_rule.operating_point
        assert (point.cases_with, point.cases_without) == (8, 8)
        # One temperature keeps the order of the scores, so Youden's index is that of the raw ones.
        ill, scores = others["label"] == "spot", others["p_spot"]
        best = max((scores[ill] >= t).mean() + (scores[~ill] < t).mean() for t in scores)
        assert point.sensitivity + point.specificity == pytest.approx(best)
    assert load(by_site).decision_rule.operating_point.cases_with == 12


def test_the_run_is_the_mean_of_its_folds_with_one_backbone(cli, by_site, exams, tmp_path):
    exam = exams.parent / "secret03"
    each = [load(fold).predict(exam).probabilities["spot"] for fold in by_site.glob("folds/*")]
    cli("export", by_site, "--out", tmp_path / "export", "--no-onnx")
    model, calls = load(tmp_path / "export"), []
    for member in model.members:
        member.encoder.backbone.register_forward_hook(lambda _, x, y: calls.append(len(x[0])))
    assert model.predict(exam).probabilities["spot"] == pytest.approx(np.mean(each), abs=1e-5)
    assert sum(calls) == len(list(exam.iterdir()))
    card = (tmp_path / "export/README.md").read_text()
    assert "out-of-fold cases" in card and "| test" not in card
    assert b"north" not in b"".join(file.read_bytes() for file in (tmp_path / "export").iterdir())


def test_a_test_split_stays_out_of_the_folds_and_tests_the_ensemble(cli, fit, sheet_with, tmp_path):
    source = sheet_with(lambda r: r.assign(split=np.where(r["site"] == "west", "test", "train")))
    run = fit(tmp_path / "run", "--folds=2", "--choose_epoch=loss", source)
    tested, folded = table(run / "predictions.csv"), table(run / "val-predictions.csv")
    assert set(tested["site"]) == {"west"} and "fold" not in tested
    assert folded.groupby("fold")["label"].value_counts().tolist() == [4] * 4
    assert metrics(run)["folds"][0]["cases"] == {"train": 6, "val": 2, "held_out": 8}
    cli("test", run, "--out", tmp_path / "test")
    assert metrics(tmp_path / "test")["cases_seen_in_training"] == 0
    assert not metrics(tmp_path / "test")["source_changes"]
    pd.testing.assert_frame_equal(table(tmp_path / "test" / "predictions.csv"), tested)


def test_a_run_that_stops_within_a_fold_resumes_to_the_same_result(
    cli, fit, by_site, tmp_path, monkeypatch
):
    from anomexpert.fitting import checkpointing

    epochs, start = [], checkpointing.EpochRecorder.on_train_epoch_start

    def counted(*arguments):
        epochs.append(1)
        if len(epochs) == 5:
            raise RuntimeError("power cut")
        start(*arguments)

    monkeypatch.setattr(checkpointing.EpochRecorder, "on_train_epoch_start", counted)
    with pytest.raises(RuntimeError, match="power cut"):
        fit(tmp_path, "--folds=site")
    cli("fit", "--resume", "--out", tmp_path)
    assert len(epochs) == 3 * 3 + 1
    assert (tmp_path / "predictions.csv").read_text() == (by_site / "predictions.csv").read_text()
    assert not list(tmp_path.rglob("last.ckpt"))


def test_explain_shows_each_case_as_its_own_fold_sees_it(cli, by_site, tmp_path):
    cli("explain", by_site, "--out", tmp_path)
    scores, results = json.loads((tmp_path / "explanation.json").read_text()), metrics(by_site)
    assert scores["outcomes"] == results["outcomes"]["test"]
    assert scores["calibration"]["calibrated"]["brier"] == pytest.approx(results["test"]["brier"])
    first = results["folds"][0]["scores"]
    assert scores["prototypes"]["plane_nmi"] == pytest.approx(first["plane_nmi"])
    for case, row in table(by_site / "predictions.csv").iterrows():
        (page,) = tmp_path.glob(f"cases/*-{case}.html")
        assert f"{row['calibrated_spot']:.1%}" in page.read_text()
    assert "LEAK" not in (tmp_path / "explain.html").read_text()


def test_the_ensemble_is_not_tested_on_its_own_cases(refusal, by_site):
    assert "has trained on all its cases" in refusal("test", by_site)


def test_the_learning_curve_scores_the_same_cases_with_fewer_patients(fit, by_site, tmp_path):
    run = fit(tmp_path, "--folds=site", "--learning_curve=true")
    predictions = table(run / "predictions.csv")
    assert predictions["p_spot"].equals(table(by_site / "predictions.csv")["p_spot"])
    smaller = table(run / "learning-curve-predictions.csv").join(predictions[["label", "site"]])
    expected = {
        str(patients): auc_within_sites(rows)
        for patients, rows in [*smaller.groupby("training_patients"), (16, predictions)]
    }
    assert list(expected) == ["2", "4", "8", "16"] and len(smaller) == 3 * 24
    shown = pd.read_csv(run / "report/learning-curve.csv", dtype=str).iloc[0]
    for size, area in expected.items():
        assert float(shown[size].split()[0]) == pytest.approx(area, abs=1e-3)
    assert (run / "report/learning-curve.pdf").is_file() and not (run / "learning-curve").exists()


def test_sites_with_other_prevalences_are_scored_within_each(fit, by_site, sheet_with, tmp_path):
    def uneven(rows):
        is_north = (rows["label"] == "spot") ^ (rows["scan"] - rows["scan"].min() < 4)
        return rows.assign(site=np.where(is_north, "north", "south"))

    run = fit(tmp_path / "run", "--folds=site", sheet_with(uneven))
    predictions = table(run / "predictions.csv").assign(ill=lambda rows: rows["label"] == "spot")
    each = [roc_auc_score(rows["ill"], rows["p_spot"]) for _, rows in predictions.groupby("site")]
    pooled = roc_auc_score(predictions["ill"], predictions["p_spot"])
    assert pooled != pytest.approx(np.mean(each)), "Or this test could not tell the two apart."
    reported = pd.read_csv(run / "accuracy.csv").set_index(["class", "measure"])["value"]
    assert reported["spot", "auc"] == pytest.approx(np.mean(each))
    assert metrics(run)["test"]["auc"] == pytest.approx(np.mean(each))
    assert metrics(by_site)["site_column"] == "site", "No test of the prevalences decides that."


def test_python_cross_validates_as_the_command_does(recipe_of, tiny, by_site, tmp_path):
    aims = ("--choose_epoch=last", "--positive=spot", "--operating_point=youden")
    results = training.fit(recipe_of("-c", tiny, "--folds=site", *aims), tmp_path)
    assert len(results["folds"]) == 3
    assert (tmp_path / "predictions.csv").read_text() == (by_site / "predictions.csv").read_text()


def test_the_folds_of_a_split_plan_are_refused_for_a_new_run(refusal, tiny, tmp_path):
    assert "Use --folds" in refusal("fit", "-c", tiny, "--data.split.folds=3", "--out", tmp_path)


@pytest.mark.parametrize(("ill", "well", "folds"), [(4, 4, 8), (3, 5, 4)])
def test_blank_images_in_small_folds_score_as_chance(fit, tmp_path, ill, well, folds):
    """All that a model can learn is which class is commoner without its own fold."""
    rows = ["case,image,label"]
    for number, label in enumerate(["spot"] * ill + ["clear"] * well):
        Image.new("L", (32, 32)).save(tmp_path / f"{number}.png")
        rows.append(f"c{number},{number}.png,{label}")
    (tmp_path / "black.csv").write_text("\n".join(rows))
    source = f"--data.source={tmp_path / 'black.csv'}"
    run = fit(tmp_path / "run", f"--folds={folds}", "--trainer.max_epochs=1", source)
    assert metrics(run)["test"]["auc"] == pytest.approx(0.5)


def test_folds_with_the_same_shares_of_the_classes_train_on_every_other_case(recipe_of, tiny):
    folds = Folds.of(recipe_of("-c", tiny, "--folds=3"))
    assert [len(folds.learned_from(name)) for name in folds.names] == [16] * 3


def several_labels(rows):
    return rows.assign(label=rows["label"] + np.where(rows["scan"] % 3, "; mark", ""))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "options", "validation_cases"),
    [
        (several_labels, ["--data.target.kind=multilabel", "--learning_curve=true"], 0),
        (None, ["--data.target.kind=ordinal", "--data.target.order=[clear,spot]"], 0),
        (lambda r: r.assign(age=r["scan"] % 7), ["--data.clinical.columns=[age]"], 2),
        (None, [*UNFROZEN, "--frozen_start.epochs=1"], 2),
    ],
)
@pytest.mark.usefixtures("keeping_all_images")
def test_other_kinds_of_run_have_folds_too(
    cli, fit, sheet_with, tmp_path, change, options, validation_cases
):
    source = sheet_with(change or (lambda rows: rows))
    run = fit(tmp_path / "run", "--folds=2", "--trainer.max_epochs=1", source, *options)
    assert metrics(run)["folds"][0]["cases"]["val"] == validation_cases
    cli("predict", run, tmp_path / "changed.csv", "--out", tmp_path / "all")
    each = []
    for fold, rows in table(run / "predictions.csv").groupby("fold"):
        cli(
            "predict",
            run / f"folds/fold-{fold}",
            tmp_path / "changed.csv",
            "--out",
            tmp_path / fold,
        )
        each.append(table(tmp_path / fold / "predictions.csv")["p_spot"])
        np.testing.assert_allclose(each[-1][rows.index], rows["p_spot"], atol=1e-4)
    joint = table(tmp_path / "all/predictions.csv")["p_spot"]
    np.testing.assert_allclose(joint, sum(each) / 2, atol=1e-4)


def test_wandb_gets_the_mean_curve_and_no_name_of_a_fold(by_site, read_wandb):
    found, history = read_wandb(by_site), pd.read_csv(by_site / "history.csv")
    losses = history.groupby("epoch")["train/loss"].mean().tolist()
    assert [row["train/loss"] for row in found["history"]] == pytest.approx(losses)
    assert b"north" not in found["bytes"]


@pytest.mark.parametrize(
    ("folds", "change", "words"),
    [
        ("1", None, "from 2 to 100"),
        ("25", None, "24 patients are too few"),
        ("fold", None, "no column 'fold'"),
        ("label", None, "no column 'label'"),
        ("site", lambda r: r.assign(site="north"), "gives 1"),
        ("site", lambda r: r.assign(site=r["site"].replace("west", "")), "have no 'site'"),
        ("site", lambda r: r.assign(site=r["site"].replace("west", "North")), "letter case"),
        ("site", lambda r: r.assign(patient=r["scan"] // 4), "is in fold south"),
        ("site", lambda r: r.assign(label=r["site"]), "Without fold north: Unknown class"),
    ],
)
def test_unsound_folds_are_refused(refusal, tiny, sheet_with, tmp_path, folds, change, words):
    source = sheet_with(change or (lambda rows: rows))
    out = tmp_path / "run"
    assert words in refusal("fit", "-c", tiny, "--folds", folds, source, "--out", out)
    assert not out.exists()


def test_the_limit_for_a_foreign_image_comes_from_held_out_images(by_site, exams):
    distances = []
    for site, rows in table(by_site / "predictions.csv").groupby("fold"):
        model = load(by_site / "folds" / f"fold-{site}")
        predictor = Predictor(model)
        cases = [case for case in CaseBagDataModule(exams).cases if case.id in rows.index]
        for found in predictor.diagnose(cases):
            distances += [model.calibration.distance(row[None]).item() for row in found.features]
    assert load(by_site).calibration.farthest_image == pytest.approx(max(distances), abs=1e-3)


def test_the_models_of_finished_folds_do_not_pile_up_in_memory(fit, tmp_path, monkeypatch):
    models, alive, train = [], [], Run.train

    def counting(run, *arguments, **options):
        models.append(weakref.ref(run.model))
        alive.append(sum(model() is not None for model in models))
        return train(run, *arguments, **options)

    monkeypatch.setattr(Run, "train", counting)
    gc.disable()  # Python could happen to collect them in time.
    try:
        fit(tmp_path, "--folds=3")
    finally:
        gc.enable()
    # Lightning leaves the last model's `log` on the progress callback, which all folds share.
    assert len(alive) == 3 and max(alive) <= 2
