"""A number as the label, through every command."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from scipy import stats

import anomexpert
from anomexpert.explain.evidence import variable_evidence
from anomexpert.saving.onnx import onnx_outputs

OF_CLASSES = re.compile(
    r"(?i)\bclass(es)?\b|probabilit|(?<!plane )accura|sensitivity|\bF1\b|confiden|logit|calibrat"
)


def write_exams(folder, count, seed, offset=0):
    """The label is a weight near 3,000, which a spot's brightness shows up to some noise."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        case, level = f"exam{seed}x{number:02d}", random.uniform()
        label = round(2000 + 2000 * level + random.normal(0, 80) + offset, 1)
        reader = "" if number % 7 == 0 else round(label + random.normal(100, 300))
        (folder / case).mkdir(parents=True)
        for index in range(2):
            pixels = random.integers(0, 60, (32, 32), dtype=np.uint8)
            pixels[6:26, 6:26] += int(20 + 160 * level)
            Image.fromarray(pixels).save(folder / case / f"{index}.png")
            rows.append((case, f"{case}/{index}.png", label, reader))
    table = pd.DataFrame(rows, columns=["case", "image", "label", "tape"])
    table.to_csv(folder / "exams.csv", index=False, sep=";", decimal=",")
    return folder / "exams.csv"


def words_of(page):
    return re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", page.read_text())


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_exams(tmp_path_factory.mktemp("weights"), 60, 0)


@pytest.fixture(scope="module")
def options(tiny, weights):
    return ["--config", tiny, "--data.source", weights, "--data.target.kind=regression"]


@pytest.fixture(scope="module")
def folded(cli, options, tmp_path_factory):
    out = tmp_path_factory.mktemp("folded")
    settings = ["--folds=3", "--choose_epoch=last", "--trainer.max_epochs=6", "--reader=tape"]
    cli("fit", *options, *settings, "--model=AnomExpertPlus", "--out", out)
    return out


def test_folds_give_estimates_in_the_labels_unit_and_score_them(folded):
    table, scores = pd.read_csv(folded / "predictions.csv"), metrics_of(folded)["test"]
    errors = (table["predicted"] - table["label"]).abs()
    is_within = table["label"].between(table["low"], table["high"])
    assert scores["mae"] == pytest.approx(errors.mean())
    assert scores["correlation"] == pytest.approx(stats.pearsonr(table.predicted, table.label)[0])
    assert scores["coverage"] == pytest.approx(is_within.mean())
    assert errors.mean() < (table["label"] - table["label"].median()).abs().mean() / 2
    assert not table.filter(regex="^p_|^calibrated").columns.size


def test_a_folds_statistics_and_interval_come_from_the_other_folds(folded):
    table = pd.read_csv(folded / "predictions.csv")
    own, others = table[table["fold"] == 1], table[table["fold"] != 1]
    model = anomexpert.load(folded / "folds/fold-1")
    assert model.diagnostic_task.scale.mean == pytest.approx(others["label"].mean())
    assert model.diagnostic_task.scale.spread == pytest.approx(others["label"].std(ddof=0))
    # Of 40 errors, the ⌈0.9 × 41⌉ = 37th smallest.
    wanted = np.sort((others["predicted"] - others["label"]).abs())[36]
    assert ((own["high"] - own["low"]) / 2).tolist() == pytest.approx([wanted] * 20, abs=0.01)


def test_the_ensemble_gives_the_mean_of_its_members_estimates(folded, weights):
    exam = weights.parent / "exam0x03"
    each = [anomexpert.load(folded / f"folds/fold-{k}").predict(exam) for k in range(3)]
    found = anomexpert.load(folded).predict(exam)
    assert found.estimate.value == pytest.approx(
        np.mean([p.estimate.value for p in each]), abs=0.01
    )
    added = [p.estimate.logit_unit * p.diagnosis.evidence.sum().item() for p in (found, *each)]
    assert added[0] == pytest.approx(np.mean(added[1:]), abs=0.01)


def test_the_report_compares_with_the_median_and_the_reader(folded, read_page):
    table = pd.read_csv(folded / "predictions.csv")
    found = pd.read_csv(folded / "errors.csv").set_index(["estimates", "measure"])["value"]
    errors, read = table["predicted"] - table["label"], table.dropna(subset="tape")
    assert found["The model", "upper_limit"] == pytest.approx(errors.mean() + 1.96 * errors.std())
    guess = (table["label"] - table["label"].median()).abs().mean()
    assert found["Guessing the median", "mae"] == pytest.approx(guess)
    ours, theirs = ((read[name] - read["label"]).abs().mean() for name in ("predicted", "tape"))
    assert found["Reader tape", "model_mae_difference"] == pytest.approx(ours - theirs)
    text = read_page(folded / "report.html").inner_text("body")
    assert "Bland–Altman plot" in text and f"on {len(read)} of the cases" in text
    assert not OF_CLASSES.findall(text)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A site whose labels are 600 higher for the same images."""
    return write_exams(tmp_path_factory.mktemp("elsewhere"), 30, 1, offset=600)


def test_explain_shows_the_worst_estimates_first(cli, folded, tmp_path):
    cli("explain", folded, "--out", tmp_path / "out")
    table = pd.read_csv(folded / "predictions.csv").query("refer != 'unfamiliar'")
    worst = table.loc[(table["predicted"] - table["label"]).abs().nlargest(10).index, "case"]
    text = words_of(tmp_path / "out/explain.html")
    assert re.findall(r"(exam\w+)\s+has the label", text)[:10] == worst.tolist()
    for page in tmp_path.glob("out/**/*.html"):
        assert not OF_CLASSES.findall(words_of(page)), page


def test_the_export_and_its_onnx_file_predict_as_the_run_does(cli, folded, weights, tmp_path):
    cli("export", folded, "--out", tmp_path / "model")
    assert not OF_CLASSES.findall((tmp_path / "model/README.md").read_text())
    exam = weights.parent / "exam0x03"
    cli("predict", tmp_path / "model", exam, "--out", tmp_path / "out")
    wanted = anomexpert.load(folded).predict(exam).estimate
    wanted = pytest.approx([wanted.value, wanted.low, wanted.high], abs=0.1)
    (entry,) = json.loads((tmp_path / "out/predictions.json").read_text())["cases"]
    pixels = np.stack([np.array(Image.open(file)) for file in sorted(exam.iterdir())])
    outputs = onnx_outputs(tmp_path / "model/model.onnx")(torch.from_numpy(pixels[:, None]))
    for found in (entry, pd.read_csv(tmp_path / "out/predictions.csv").iloc[0], outputs):
        assert [float(found[name]) for name in ("predicted", "low", "high")] == wanted
    evidence = pd.read_csv(tmp_path / "out/evidence.csv")["evidence_estimate"]
    assert outputs["evidence"][:, 0].tolist() == pytest.approx(evidence.tolist(), abs=0.1)


def test_a_test_finds_a_sites_offset_and_adapting_removes_it(cli, folded, elsewhere, tmp_path):
    cli("test", folded, "--data.source", elsewhere, "--out", tmp_path / "test")
    text = words_of(tmp_path / "test/report.html")
    assert "The error does not hold" in text and "The prediction interval does not hold" in text
    cli("adapt", folded, "--data.source", elsewhere, "--no-onnx", "--out", tmp_path / "adapted")
    for page in ("test/report.html", "adapted/report.html", "adapted/README.md"):
        assert not OF_CLASSES.findall(words_of(tmp_path / page)), page
    others = write_exams(tmp_path / "others", 20, 2, offset=600)
    cli("test", tmp_path / "adapted", "--data.source", others, "--out", tmp_path / "after")
    before, after = (metrics_of(tmp_path / name)["test"] for name in ("test", "after"))
    assert before["mae"] > 500 and after["mae"] < 250 and after["coverage"] >= 0.7


def test_too_few_held_out_patients_promise_nothing(cli, options, tmp_path, capsys):
    cli("fit", *options, "--model=MeanNetMIL", "--trainer.max_epochs=2", "--out", tmp_path)
    printed = capsys.readouterr().out
    assert "Too few cases for a 90% prediction interval" in printed
    assert not OF_CLASSES.findall(printed.replace(str(tmp_path), ""))
    assert pd.read_csv(tmp_path / "predictions.csv")["refer"].notna().all()
    training = pd.read_csv(tmp_path / "cohort.csv").query("split == 'train'")["label"]
    assert anomexpert.load(tmp_path).diagnostic_task.scale.mean == pytest.approx(training.mean())


@pytest.mark.parametrize("flag", ["--positive=high", "--operating_point=youden"])
def test_settings_for_classes_are_refused(refusal, options, flag, tmp_path):
    assert "a label that is a number" in refusal("fit", *options, flag, "--out", tmp_path)


def test_a_study_ranks_the_lowest_error_first(cli, tiny, weights, tmp_path):
    variants = {"trained": {"trainer.max_epochs": 5}, "stuck": {"model.lr": 1e-6}}
    settings = {"data.source": str(weights), "data.target.kind": "regression"}
    settings |= {"model": "MeanNetMIL", "choose_epoch": "last"}
    study = {"base": str(tiny), "settings": settings, "variants": variants, "reference": "stuck"}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study | {"seeds": [0, 1, 2], "folds": 2}))
    out = tmp_path / "out"
    cli("benchmark", "--config", tmp_path / "study.yaml", "--out", out, "--jobs=1")

    table = pd.read_csv(out / "table.csv").set_index("method")
    each = [pd.read_csv(out / f"runs/trained/seed-{seed}/predictions.csv") for seed in range(3)]
    error = np.mean([(found["predicted"] - found["label"]).abs().mean() for found in each])
    assert table.loc["trained", "mae_mean"] == pytest.approx(error)
    assert table.loc["trained", "difference_high"] < -1
    notes = (out / "table.md").read_text()
    assert f"**{error:.1f} ±" in notes and "trained is better than stuck" in notes
    assert "stuck does not" in notes and "Training median" in notes
    assert not OF_CLASSES.findall(notes + words_of(out / "report.html"))
    assert "in \\%" not in (out / "table.tex").read_text()

    cli("export", out, "--method=trained", "--no-onnx", "--out", tmp_path / "model")
    assert anomexpert.load(tmp_path / "model").decision_rule.prediction_interval.patients == 60


def test_a_variable_and_the_learning_curve_work_with_a_number(cli, options, weights, tmp_path):
    settings = ["--data.clinical.columns=[tape]", "--model=MeanNetMIL", "--trainer.max_epochs=1"]
    cli("fit", *options, *settings, "--folds=2", "--learning_curve=true", "--out", tmp_path)
    text = words_of(tmp_path / "report.html")
    assert "training patients, the mean absolute error changed" in text
    assert not OF_CLASSES.findall(text)
    model, exam = anomexpert.load(tmp_path), weights.parent / "exam0x03"
    low, high = (model.predict(exam, {"tape": tape}) for tape in (2500, 3500))
    parts = [variable_evidence(model, found.case, "estimate")["tape"] for found in (low, high)]
    assert high.estimate.value - low.estimate.value == pytest.approx(parts[1] - parts[0], abs=0.1)
    assert 400 < parts[1] - parts[0] < 1100
