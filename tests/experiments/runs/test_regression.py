"""A number as the label, through every command."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import anomexpert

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
