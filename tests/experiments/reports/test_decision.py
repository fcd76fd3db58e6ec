"""Other thresholds and other shares of referral, from stored predictions."""

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import anomexpert
from anomexpert_experiments.reports.accuracy import decision
from anomexpert_experiments.reports.accuracy.moved import at_operating_point
from anomexpert_experiments.reports.accuracy.stored import Stored
from tests.experiments.reports.made_up import of_kind, predictions, write_test
from tests.experiments.reports.test_accuracy_report import FIT, write_bags

AIM = ["--positive=ill", "--operating_point", "sensitivity=0.9"]


def rows_of(table):
    return {row[0].text: [cell.text.split()[0] for cell in row[1:]] for row in table.rows}


def youden_calls(others, cases):
    """Whether each case lies above the best cut of the others, and whether that is beyond doubt."""
    false, true, levels = metrics.roc_curve(
        others["label"] == "ill", others["p_ill"], drop_intermediate=False
    )
    best = np.flatnonzero(np.isclose(true - false, (true - false).max()))[-1]
    return cases["p_ill"] >= levels[best], ~cases["p_ill"].between(levels[best + 1], levels[best])


def test_a_balanced_threshold_comes_from_the_other_folds(tmp_path):
    table = predictions().drop(columns="birads")
    table["fold"] = table["patient"].str[1:].astype(int) % 4
    stored = Stored(write_test(tmp_path, table, folds=[{}] * 4, out_of_fold="test"), "ill")
    called = at_operating_point(stored, "youden").scored.table["predicted"] == "ill"
    for fold, cases in table.groupby("fold"):
        expected, is_clear = youden_calls(table[table["fold"] != fold], cases)
        assert called[cases.index][is_clear].tolist() == expected[is_clear].tolist()
    assert (called != youden_calls(table, table)[0]).any(), "All cases would give another cut."

    rows = rows_of(decision.threshold_section(stored).tables["thresholds"])
    ill = table["label"] == "ill"
    for name, calls in (
        (decision.BALANCED, called),
        (decision.MOST_PROBABLE, table["p_ill"] > 0.5),
    ):
        shares = calls[ill].mean(), 1 - calls[~ill].mean(), (calls == ill).mean()
        counts = (ill & ~calls).sum(), (~ill & calls).sum()
        assert rows[name] == [*(f"{100 * share:.1f}" for share in shares), *map(str, counts)]


def test_without_held_out_scores_no_patient_sets_their_own_threshold(tmp_path):
    def scores(name, table):
        moved = at_operating_point(Stored(write_test(tmp_path / name, table), "ill"), "youden")
        assert "no longer an independent test" in decision.threshold_section(moved).cautions[0].text
        return moved.scored.table["operating_score"]

    table, changed = predictions(), predictions()
    changed.loc[0, ["p_ill", "p_well"]] = 0.001, 0.999  # Row 30 is this patient's other exam.
    is_same = scores("before", table) == scores("after", changed)
    assert is_same[30] and is_same.mean() == pytest.approx(1 / 5, abs=0.03)


@pytest.mark.parametrize("kind", ["two", "single"])
def test_fixed_shares_refer_the_least_sure_cases(tmp_path, kind):
    if kind == "two":  # At a low threshold, which the scores nearly touch on both sides.
        table = predictions()
        table.loc[:1, ["calibrated_ill", "p_ill"]] = [[0.2001] * 2, [0.1999] * 2]
        table["predicted"] = np.where(table["p_ill"] > 0.2, "ill", "well")
        stored, clear = Stored(write_test(tmp_path, table)), "well"
        sureness = np.log(4 * table["p_ill"] / (1 - table["p_ill"])).abs()
    else:
        table, task = of_kind(kind)
        stored, clear = Stored(write_test(tmp_path, table, task)), "Normal"
        sureness = table.filter(like="calibrated_").max(axis=1)
    rows = list(rows_of(decision.referral_section(stored).tables["referred-shares"]).values())
    kept = [table.loc[sureness.nlargest(len(table) * n // 10).index] for n in (10, 9, 8, 7)]
    for row, rest in zip(rows, [*kept, table[table["refer"] == ""]], strict=True):
        is_right = rest["label"] == rest["predicted"]
        missed = ((rest["label"] != clear) & (rest["predicted"] == clear)).sum()
        share = f"{100 * is_right.mean():.1f}"
        assert row == [str(len(table) - len(rest)), share, str((~is_right).sum()), str(missed)]


def test_a_threshold_that_cannot_be_set_is_refused(refusal, tmp_path):
    run = write_test(tmp_path / "run", predictions())
    assert "which class is to be found" in refusal("report", run, *AIM[1:])
    assert "above 0 and below 1" in refusal("report", run, *AIM[:2], "sensitivity=90")
    alone = write_test(tmp_path / "alone", predictions().query("label == 'ill'"))
    assert "with and without the condition" in refusal("report", alone, *AIM)
    number = write_test(tmp_path / "number", *of_kind("regression"))
    assert "no meaning for a label that is a number" in refusal("report", number, *AIM[1:])
    assert not [*tmp_path.glob("*/report*")]


@pytest.mark.slow
@pytest.mark.parametrize("plan", ["--folds=3", "--seed_everything=0"])
def test_a_moved_threshold_is_the_one_that_a_new_training_gives(
    cli, capsys, plan, read_conclusion, tmp_path
):
    sheet = write_bags(tmp_path, ["well", "ill"], 200)
    run, trained, model = tmp_path / "run", tmp_path / "trained", tmp_path / "model"
    cli(*FIT, plan, "--data.source", sheet, "--out", run)
    cli(*FIT, plan, *AIM, "--data.source", sheet, "--out", trained)
    kept = [*run.glob("*predictions.csv"), *run.rglob("*.ckpt"), run / "metrics.json"]
    before = [file.read_bytes() for file in kept]
    own = read_conclusion(run)[1]

    capsys.readouterr()
    cli("report", run, *AIM)
    assert f"\n  anomexpert export RUN {' '.join(AIM)}\n" in capsys.readouterr().out
    shown = read_conclusion(run)
    assert own != shown[1] and shown[:4] == read_conclusion(trained)[:4]
    for name in ("accuracy.csv", "report/referral.csv", "report/overall.csv"):
        assert (run / name).read_text() == (trained / name).read_text()

    (command,) = (text.partition("anomexpert ")[2] for text in shown if "export RUN" in text)
    cli(*shlex.split(command.replace("RUN", str(run))), "--no-onnx", "--out", model)
    cli("export", trained, "--no-onnx", "--out", tmp_path / "theirs")
    ours, theirs = (anomexpert.load(folder).decision_rule for folder in (model, trained))
    assert ours.operating_point.threshold == pytest.approx(theirs.operating_point.threshold)
    assert ours.referral.cutoffs == pytest.approx(theirs.referral.cutoffs)
    assert ours.calibration.distance_threshold == theirs.calibration.distance_threshold
    exports = (model, tmp_path / "theirs")
    assert len({(folder / "README.md").read_text() for folder in exports}) == 1
    assert len({str(json.loads((f / "model.json").read_text())["home"]) for f in exports}) == 1
    assert [file.read_bytes() for file in kept] == before

    # A test of the run takes its threshold from the run's held-out cases too.
    other = ["--data.source", write_bags(tmp_path / "other", ["well", "ill"], 60, seed=1)]
    cli("test", run, *other, "--out", tmp_path / "test")
    cli("test", model, *other, "--out", tmp_path / "of-export")
    shutil.rmtree(run)
    moved = at_operating_point(Stored(tmp_path / "test", "ill"), AIM[-1]).scored.table
    decided = pd.read_csv(tmp_path / "of-export/predictions.csv", keep_default_na=False)
    assert moved[["predicted", "refer"]].to_dict() == decided[["predicted", "refer"]].to_dict()
    assert "secret" not in (tmp_path / "test/held-out-scores.csv").read_text()
