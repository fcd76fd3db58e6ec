"""A study's run with folds is such a run as `fit --folds` makes."""

import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from anomexpert import CaseBagDataModule, SplitPlan
from anomexpert.upgrade import RUN_FORMAT
from anomexpert.upgrade.folds import cases_of_new_run
from anomexpert_experiments.cli import main
from anomexpert_experiments.runs.training import fit

SHORT = ("--choose_epoch=last", "--trainer.max_epochs=2", "--positive=spot")


@pytest.fixture
def study_of(cli, tiny, tmp_path):
    def carry_out(*options):
        out = tmp_path / "study"
        cli("benchmark", "--base", tiny, "--methods=MaxNetMIL", *SHORT, *options, "--out", out)
        return out

    return carry_out


@pytest.mark.slow
def test_fit_a_study_and_python_give_the_same_folds_and_keep_the_test_split_out(
    cli, recipe_of, study_of, tiny, exams, tmp_path
):
    sheet = pd.read_csv(exams)
    sheet["image"] = [exams.parent / name for name in sheet["image"]]
    sheet["split"] = np.where(sheet["site"] == "west", "test", "train")
    sheet.to_csv(tmp_path / "split.csv", index=False)
    shared = ["--folds=3", f"--data.source={tmp_path / 'split.csv'}"]
    study = study_of(*shared, "--seeds=1", "--jobs=2")
    one = ["-c", tiny, "--model=MaxNetMIL", "--seed_everything=1", *SHORT, *shared]
    cli("fit", *one, "--out", tmp_path / "command")
    fit(recipe_of(*one), tmp_path / "python")

    run = study / "runs/MaxNetMIL/seed-1"
    for name in ("splits.csv", "val-predictions.csv", "predictions.csv"):
        for other in ("command", "python"):
            tables = (pd.read_csv(folder / name) for folder in (run, tmp_path / other))
            pd.testing.assert_frame_equal(*tables, atol=1e-5)
    assert "west" not in set(pd.read_csv(run / "val-predictions.csv")["site"])
    tested = pd.read_csv(run / "predictions.csv")
    area = roc_auc_score(tested["label"] == "spot", tested["p_spot"])
    row = pd.read_csv(study / "table.csv").iloc[0]
    assert row["auc_mean"] == pytest.approx(area) and "by the ensemble" in row["scored_on"]
    assert len(pd.read_csv(study / "sanity.csv")) == 3


@pytest.mark.slow
def test_each_seed_scores_each_case_once_and_all_their_folds_make_the_final_model(
    cli, study_of, tmp_path
):
    study = study_of("--folds=2", "--seeds", 0, 1, "--jobs=1")
    first, second = map(pd.read_csv, sorted(study.glob("runs/*/seed-?/predictions.csv")))
    assert first["case"].nunique() == 24 and first["fold"].equals(second["fold"])
    assert not first["p_spot"].equals(second["p_spot"])
    scores = [f1_score(t["label"], t["predicted"], average="macro") for t in (first, second)]
    row = pd.read_csv(study / "table.csv").iloc[0]
    assert (row["runs"], row["f1_mean"]) == (2, pytest.approx(np.mean(scores)))
    assert 'href="runs/MaxNetMIL/seed-0/report.html"' in (study / "report.html").read_text()
    assert (
        'href="../../../report.html"' in (study / "runs/MaxNetMIL/seed-0/report.html").read_text()
    )

    cli("export", study, "--no-onnx", "--out", tmp_path / "model")
    assert len(json.loads((tmp_path / "model/model.json").read_text())["members"]) == 4
    assert "| out-of-fold |" in (tmp_path / "model/README.md").read_text()


@pytest.mark.slow
def test_each_site_is_left_out_in_turn_also_of_its_tuning(study_of):
    study = study_of("--leave-one-out=site", "--seeds=0", "--tune=2", "--jobs=2")
    run = study / "runs/MaxNetMIL/seed-0"
    sites = pd.read_csv(run / "predictions.csv").groupby("site")
    areas = [roc_auc_score(rows["label"] == "spot", rows["p_spot"]) for _, rows in sites]
    assert pd.read_csv(study / "sites.csv")["auc_mean"].tolist() == pytest.approx(areas)
    assert pd.read_csv(study / "table.csv")["auc_mean"][0] == pytest.approx(np.mean(areas))
    assert pd.read_csv(study / "sanity.csv")["auc_mean"][0] == 0.5
    assert f"{100 * areas[0]:.1f}% in north" in (study / "report.html").read_text()

    winners = pd.read_csv(study / "tuning.csv").query("chosen").set_index("fold")["lr"]
    rates = pd.read_csv(run / "history.csv").groupby("fold")["lr"].first()
    assert rates.to_dict() == pytest.approx(winners.to_dict())
    for site, rows in sites:
        tuned_on = pd.read_csv(study / f"tuning/MaxNetMIL/fold-{site}/trial-1/splits.csv")["case"]
        assert len(tuned_on) == 16 and set(tuned_on).isdisjoint(rows["case"])


@pytest.mark.slow
def test_a_failed_fold_fails_its_run(tiny, tmp_path):
    options = ["--methods=MaxNetMIL", "--folds=2", "--seeds=0", "--model.lr=1e30", "--jobs=1"]
    assert main(["benchmark", "--base", str(tiny), *options, "--out", str(tmp_path)]) == 1
    assert pd.read_csv(tmp_path / "runs.csv")["status"].tolist() == ["failed"]
    assert "nan" in (tmp_path / "runs/MaxNetMIL/seed-0-fold-0.error").read_text()


def store(run, plan, cases, version=3):
    run.mkdir(parents=True)
    (run / "environment.json").write_text(json.dumps({"format_version": version}))
    (run / "config.yaml").write_text(json.dumps({"data": {"split": asdict(plan)}}))
    rows = ({"case": case.id, "label": case.label, "split": case.split} for case in cases)
    pd.DataFrame(rows).to_csv(run / "splits.csv", index=False)


def ids(cases, split):
    return sorted(case.id for case in cases if case.split == split)


@pytest.mark.parametrize("keep_test", [False, True])
def test_an_earlier_study_keeps_its_stored_folds_though_today_deals_others(
    exams, tmp_path, keep_test
):
    data, plan = CaseBagDataModule(exams), SplitPlan(folds=4, keep_test=keep_test)
    stored, unrelated = data.split(replace(plan, seed=7)), data.split(replace(plan, seed=8))
    store(tmp_path / "runs/A/seed-0-fold-0", plan, stored)
    # Variants with another split seed or other labels have folds of their own.
    store(tmp_path / "runs/B/seed-0-fold-0", replace(plan, seed=8), unrelated)
    store(tmp_path / "runs/C/seed-0-fold-0", plan, [replace(c, label="x") for c in unrelated])

    assert ids(stored, "test") != ids(data.split(plan), "test")
    folds = [cases_of_new_run(tmp_path, replace(plan, fold=fold), data) for fold in range(4)]
    assert ids(folds[0], "test") == ids(stored, "test")
    assert all(ids(cases, "kept") == ids(stored, "kept") and ids(cases, "val") for cases in folds)
    scored = [case for cases in folds for case in ids(cases, "test")]
    assert sorted(scored + ids(stored, "kept")) == sorted(case.id for case in stored)
    if keep_test:
        next_seed = cases_of_new_run(tmp_path, replace(plan, repeat=1), data)
        assert ids(next_seed, "kept") == ids(stored, "kept") != ids(data.split(plan), "kept")


def test_the_folds_of_an_earlier_study_do_not_depend_on_which_began_first(exams, tmp_path):
    data, plan = CaseBagDataModule(exams), SplitPlan(folds=5, keep_test=True)
    for study in ("together", "in turn"):
        store(tmp_path / study / "runs/A/seed-0-fold-0", plan, data.split(replace(plan, seed=7)))
    plans = [replace(plan, fold=fold) for fold in range(1, 5)]
    together = [cases_of_new_run(tmp_path / "together", each, data) for each in plans]
    store(tmp_path / "in turn/runs/A/seed-0-fold-2", plans[1], together[1], RUN_FORMAT)
    assert [cases_of_new_run(tmp_path / "in turn", each, data) for each in plans] == together


def test_an_earlier_study_without_folds_keeps_its_test_split(exams, tmp_path):
    data = CaseBagDataModule(exams)
    stored = data.split(SplitPlan(seed=7))
    store(tmp_path / "runs/A/seed-0", SplitPlan(), stored)
    assert ids(stored, "test") != ids(data.cases, "test")
    assert cases_of_new_run(tmp_path, SplitPlan(), data) == stored
