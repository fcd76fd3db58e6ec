import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anomexpert.data.cases import Case, Image
from anomexpert.tasks import TargetFormat, task_for
from anomexpert_experiments.studies.sanity import CaseFeatures, sanity_rows

SPLITS = ["train"] * 60 + ["val"] * 30 + ["test"] * 30


def cases_of(bags, labels):
    cases = [
        Case(str(n), (Image(Path()),) * len(bag), str(n), label, split)
        for n, (bag, label, split) in enumerate(zip(bags, labels, SPLITS, strict=True))
    ]
    return cases, {str(n): CaseFeatures(bag, bag.mean(dim=0)) for n, bag in enumerate(bags)}


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_the_regression_is_scikit_learns_on_images_with_scores_averaged(classes):
    random, kinds = np.random.default_rng(0), np.arange(120) % len(classes)
    bags = [(random.normal(size=(n % 7 + 1, 20)) + np.eye(20)[k]) for n, k in enumerate(kinds)]
    bags = [bag @ np.tri(20) for bag in bags]

    def fitted(c, inputs, labels):
        return make_pipeline(StandardScaler(), LogisticRegression(C=c, tol=1e-9)).fit(
            inputs, labels
        )

    on_images = fitted(0.003, np.vstack(bags[:60]), kinds[:60].repeat(list(map(len, bags[:60]))))
    scores = np.array([on_images.decision_function(bag).mean(axis=0) for bag in bags])
    scores = np.column_stack([-scores, scores]) if len(classes) == 2 else scores
    expected = fitted(1, scores[:60], kinds[:60]).predict_proba(scores[90:])

    cases, features = cases_of(list(map(torch.tensor, bags)), [classes[k] for k in kinds])
    rows = sanity_rows(cases, features, task_for(TargetFormat(), list(classes)), ["test"])
    found = np.array([answer[1:] for answer in rows["test"]["features"].values()])
    assert found == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("target", "classes", "labels"),
    [
        ({}, "abc", ["b", "b", "a", "c"]),
        ({"kind": "ordinal", "order": list("cba")}, "cba", ["b", "b", "a", "c"]),
        ({"kind": "multilabel"}, "ab", ["a; b", "a; b", "a", "Normal"]),
    ],
)
def test_each_row_learns_what_it_reads_and_nothing_from_the_test_labels(target, classes, labels):
    task, kinds = task_for(TargetFormat(**target), list(classes)), [0, 0, 1, 2] * 30
    cases, features = cases_of([torch.eye(3)[[kind] * 3**kind] for kind in kinds], labels * 30)
    rows = sanity_rows(cases, features, task, ["val", "test"])["test"]
    said = {name: [answer[0] for answer in row.values()] for name, row in rows.items()}
    assert said["majority"] == [labels[0]] * 30
    assert said["size"] == said["features"] == [case.label for case in cases[90:]]
    relabelled = cases[:90] + [replace(case, label="a") for case in cases[90:]]
    assert sanity_rows(relabelled, features, task, ["val", "test"])["test"] == rows


@pytest.mark.slow
def test_a_study_says_which_method_does_not_beat_them(cli, bags, tmp_path):
    (tmp_path / "study.yaml").write_text(
        "{base: features, seeds: [0], folds: 3, settings: {trainer.max_epochs: 1},"
        " variants: {Idle: {model.lr: 1.0e-6}}}"
    )
    out = tmp_path / "study"
    cli("benchmark", "-c", tmp_path / "study.yaml", *bags.options, "--jobs=1", "--out", out)
    run = out / "runs/Idle/seed-0"
    cases = pd.read_csv(run / "splits.csv", dtype=str)
    answers = json.loads((run / "sanity.json").read_text())["splits"]["test"]["majority"]
    truth, majority = cases["label"], cases["case"].map(lambda case: answers[case][0])
    assert majority.groupby(cases["fold"]).nunique().tolist() == [1, 1, 1]
    scores = pd.read_csv(out / "sanity.csv", index_col="baseline")["f1_mean"]
    assert scores["Majority class"] == pytest.approx(f1_score(truth, majority, average="macro"))
    assert scores["Logistic regression"] > 0.9 > scores["Bag size alone"]
    for name in ("table.md", "table-notes.tex", "report.html"):
        assert "Idle does not beat the logistic regression" in (out / name).read_text()
    for name in ("runs.csv", "table.csv"):
        assert set(pd.read_csv(out / name)["method"]) == {"Idle"}


@pytest.mark.parametrize(
    ("target", "labels"),
    [
        (["--data.target.kind=multilabel"], ["Normal", "a; b", "Normal", "b"]),
        (["--data.target.kind=ordinal", "--data.target.order=[0,1,2]"], [0, 1, 0, 2]),
    ],
)
@pytest.mark.slow
def test_studies_of_other_tasks_have_the_rows(cli, bags, tmp_path, target, labels):
    sheet = pd.read_csv(bags.sheet).assign(label=labels * 10)
    sheet["image"] = [bags.sheet.with_name(name) for name in sheet["image"]]
    sheet.to_csv(tmp_path / "bags.csv", index=False)
    study = ["--base=features", "--seeds=0", "--trainer.max_epochs=1"]
    study += [*bags.options, "--data.source", tmp_path / "bags.csv", *target]
    is_graded = "--data.target.kind=ordinal" in target
    (tmp_path / "study.yaml").write_text(f"metric: {'kappa' if is_graded else 'f1'}")
    cli("benchmark", "-c", tmp_path / "study.yaml", *study, "--out", tmp_path / "study")
    assert ("| AUC | Quadratic kappa |\n" in (tmp_path / "study/table.md").read_text()) == is_graded
    scores = pd.read_csv(tmp_path / "study/sanity.csv", index_col="baseline")
    assert scores["accuracy_mean"]["Majority class"] == 0.5
    assert scores["auc_mean"]["Logistic regression"] > scores["auc_mean"]["Majority class"] == 0.5
