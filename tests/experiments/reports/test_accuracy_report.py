"""The report of a run, a test, an export and an ensemble, through the commands."""

import html
import json
import re
import shutil
import subprocess
from dataclasses import replace

import docx
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import anomexpert
from anomexpert.explain.verdict import verdict
from anomexpert.inference.decision import DecisionRule
from anomexpert_experiments.reports.accuracy.checklist import checklist
from anomexpert_experiments.reports.accuracy.cohort import flow
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.words import Methods

pytestmark = pytest.mark.slow
ODD = r"=<b>$x_1$ & 5% \input{y}"
QUICK = ["--trainer.max_epochs=3", "--wandb.mode=disabled"]
FIT = ["fit", "--config=features", "--model=AttentionMIL", *QUICK]
AIM = "--operating_point=sensitivity=0.9"


def write_bags(folder, labels, count=240, seed=0):
    """Two cases a patient, with weak signs. The last four are from the west."""
    random, rows = np.random.default_rng(seed), []
    folder.mkdir(exist_ok=True)
    for case in range(count):
        kind = case // 2 % len(labels)
        bag = random.normal(size=(random.integers(2, 6), 6)).astype(np.float32)
        bag[:, kind] += 1.2
        np.save(folder / f"{case}.npy", bag)
        site = "west" if case >= count - 4 else random.choice(["north", "+south"])
        age = "" if case % 17 == 0 else random.integers(20, 90)
        ids = (f"secret{seed}-{case}", f"secret{seed}-p{case // 2}")
        rows.append((*ids, f"{case}.npy", labels[kind], site, age, f"Secret Name{case // 2}"))
    columns = ["case", "patient", "image", "label", "site", "age", "mother name"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "bags.csv", index=False)
    return folder / "bags.csv"


def read(file):
    table = pd.read_csv(file, keep_default_na=False, dtype=str)
    return table.map(lambda text: text.removeprefix("'"))


def values(folder, condition):
    table = read(folder / "accuracy.csv")
    assert list(table) == ["class", "measure", "value", "low", "high"]
    rows = table[table["class"] == condition].set_index("measure").iloc[:, 1:].replace("", "nan")
    rows = rows.astype(float)
    assert not ((rows["low"] > rows["value"]) | (rows["value"] > rows["high"])).any()
    return rows["value"][["sensitivity", "specificity", "ppv", "npv", "auc"]].tolist()


def expected(present, called, scores):
    shares = [
        measure(present, called, pos_label=label, zero_division=np.nan)
        for measure in (metrics.recall_score, metrics.precision_score)
        for label in (True, False)
    ]
    return pytest.approx([*shares, metrics.roc_auc_score(present, scores)], nan_ok=True)


def results(folder):
    return json.loads((folder / "metrics.json").read_text())


def page(folder):
    return html.unescape(re.sub(r'src="[^"]*"', "", (folder / "report.html").read_text()))


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    sheet = write_bags(folder, ["Normal", "cyst", ODD])
    rules = "--data.select.where={site: [north, +south]}"
    cli(*FIT, AIM, rules, "--data.source", sheet, "--out", folder / "run")
    return folder / "run"


def test_every_class_and_any_anomaly_agree_with_scikit_learn(run):
    table = read(run / "predictions.csv")
    for name in ("cyst", ODD):
        scores = table[f"p_{name}"].astype(float)
        reference = expected(table["label"] == name, table["predicted"] == name, scores)
        assert values(run, name) == reference
    ill, scores = table["label"] != "Normal", 1 - table["p_Normal"].astype(float)
    threshold = results(run)["operating_point"]["threshold"]
    flagged = 1 - table["calibrated_Normal"].astype(float) >= threshold
    assert (flagged != (table["p_Normal"].astype(float) < 0.5)).any()
    assert (flagged == (table["predicted"] != "Normal")).all()
    assert values(run, "any anomaly") == expected(ill, flagged, scores)
    assert values(run, "Normal") == expected(~ill, ~flagged, -scores)
    assert f"prevalence of {ill.mean():.1%}" in page(run)
    assert f"found {(ill & flagged).sum()} of {ill.sum()} cases with any anomaly" in page(run)

    confusion = read(run / "report/confusion.csv").set_index("Reference").astype(int)
    theirs = metrics.confusion_matrix(table["label"], table["predicted"], labels=confusion.index)
    assert confusion.to_numpy().tolist() == theirs.tolist()


def test_the_threshold_is_the_best_that_reaches_the_aim_on_validation(run):
    table, point = read(run / "val-predictions.csv"), results(run)["operating_point"]
    ill, scores = table["label"] != "Normal", 1 - table["calibrated_Normal"].astype(float)
    false, true, _ = metrics.roc_curve(ill, scores, drop_intermediate=False)
    assert (scores[ill] >= point["threshold"]).mean() == point["sensitivity"] == 1
    assert point["specificity"] == pytest.approx(1 - false[true == 1].min())
    assert (
        f"Too few cases for the operating point: the held-out cases have {ill.sum() // 2} pat"
        in page(run)
    )


def test_the_flow_the_cohort_and_the_subgroups_count_the_sheets_cases(run):
    table, splits = read(run / "predictions.csv"), read(run / "splits.csv")["split"].value_counts()
    source, included, analysed, _ = flow(Stored(run))
    assert source == ("In the source: 240 cases", ["Excluded: 4", "4 with another site"])
    assert included.text == "Included: 236 cases of 118 patients"
    assert [int(text.split()[0]) for text in included.leaving] == [splits["train"], splits["val"]]
    assert analysed.text == f"Analysed: {len(table)} cases of {len(table) // 2} patients"

    cohort = read(run / "report/cohort.csv").set_index("Characteristic")["Test"]
    ages, north = pd.to_numeric(table["age"]), table["site"] == "north"
    assert cohort["age"] == "{:g} [{:g}, {:g}]".format(*ages.quantile([0.5, 0.25, 0.75]))
    assert cohort["site: north"] == f"{north.sum()} ({100 * north.mean():.1f})"

    groups = read(run / "report/subgroups.csv").set_index("Subgroup")
    bands = groups.filter(regex=r"^age: \d+ to \d+$", axis=0)
    assert len(bands) == 4
    for name, row in bands.iterrows():
        band = table[ages.between(*map(int, re.findall(r"\d+", name)))]
        found = band["operating_decision"][band["label"] != "Normal"] == "positive"
        assert (int(row["Cases"]), int(row["With"])) == (len(band), len(found))
        assert row["Sensitivity, %"].startswith(f"{100 * found.mean():.1f} (")


def test_the_page_leads_with_its_answer_and_names_nobody(run, read_page):
    shown = read_page(run / "report.html")
    result = shown.locator(".sentence").nth(1).inner_text()
    assert "set for a sensitivity of at least 90%, it found" in result
    assert shown.locator("script, td b").count() == 0
    assert shown.locator("td", has_text=ODD).count() > 0
    assert shown.locator("img").count() == 4
    assert shown.locator("table").first.locator("th").count() == 6, "The main table is cut."
    links = shown.locator("a:not([href^='#'])").evaluate_all("all => all.map(a => a.href)")
    assert all((run / link.removeprefix(f"{run.as_uri()}/")).is_file() for link in links)
    for file in [run / "report.html", *run.glob("report/*.csv"), run / "report/tables.tex"]:
        assert "secret" not in file.read_text().casefold()


def test_names_stay_text_in_latex_word_csv_and_pdf(run, program, tmp_path):
    def text_of(pdf):
        return subprocess.check_output([program("pdftotext"), pdf, "-"], text=True)

    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode"]
    log = subprocess.check_output([*command, run / "report/tables.tex"], cwd=tmp_path)
    assert b"Overfull" not in log
    assert b"Float too large" not in log
    assert r"& 5% \input{y}" in text_of(tmp_path / "tables.pdf")
    for name in ("roc", "precision-recall", "calibration", "confusion"):
        assert "=<b>$x_1$ & 5%" in text_of(run / f"report/{name}.pdf")
    assert "4 with another site" in text_of(run / "report/flow.pdf")
    document = docx.Document(run / "report/tables.docx")
    assert len(document.inline_shapes) == 5
    assert "Figure 1. From the source to the analysed cases." in [
        p.text for p in document.paragraphs
    ]
    first = document.tables[0]
    in_csv = read(run / "report/conditions.csv")
    assert [c.text for c in first.columns[0].cells[1:]] == in_csv["Condition"].tolist()
    assert ODD in in_csv["Condition"].tolist()
    assert f"\n'{ODD}," in (run / "report/conditions.csv").read_text()


def test_an_export_takes_its_threshold_and_its_methods_to_another_cohort(run, cli, tmp_path):
    sheet = write_bags(tmp_path / "other", ["Normal", "cyst"], 40, seed=1)
    (sheet.parent / "0.npy").write_bytes(b"")
    model, out = tmp_path / "model", tmp_path / "test"
    cli("export", run, "--no-onnx", "--out", model)
    cli("test", model, "--data.source", sheet, "--data.skip_unreadable=true", "--out", out)
    table, threshold = read(out / "predictions.csv"), results(run)["operating_point"]["threshold"]
    scores = 1 - table["calibrated_Normal"].astype(float)
    reference = expected(
        table["label"] != "Normal", scores >= threshold, -table["p_Normal"].astype(float)
    )
    assert values(out, "any anomaly") == reference
    assert np.isnan(values(out, ODD)[0])
    assert flow(Stored(out))[0].leaving == ["Excluded: 1", "1 with no usable image"]
    assert f"trained on {results(run)['cases']['train']} cases" in page(out)
    assert f"probability is at least {threshold:.4g}" in (model / "README.md").read_text()
    decision = anomexpert.load(model).predict(sheet.parent / "1.npy").decision
    assert (decision.threshold, decision.result) == (threshold, table["operating_decision"][0])


def test_the_page_of_a_positive_case_says_so_whatever_is_most_probable(recalibrate, run):
    model = anomexpert.load(run)
    recalibrate(model, confidence_threshold=0, distance_threshold=99)

    def answers(threshold, exam):
        point = replace(model.decision_rule.operating_point, threshold=threshold)
        model.decision_rule = DecisionRule(model.calibration, point)
        prediction = model.predict(run.parent / exam)
        likeliest = max(prediction.probabilities, key=prediction.probabilities.get)
        is_normal = (likeliest == "Normal", prediction.predicted == "Normal")
        return *is_normal, verdict(model, prediction).answer

    assert answers(0, "0.npy") == (True, False, "Positive for any anomaly")
    assert answers(2, "2.npy") == (False, True, "Negative for any anomaly")


def test_a_report_is_made_again_from_the_files_alone(run, cli, refusal, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("*.ckpt", "acc*"))
    cli("report", copy, "--positive", "Cyst")
    assert (copy / "accuracy.csv").read_bytes() == (run / "accuracy.csv").read_bytes()
    assert "cases labelled 'cyst', and wrongly flagged" in page(copy)
    assert "Give one of the classes" in refusal("report", copy, "--positive", "cist")
    lines = (copy / "predictions.csv").read_text().splitlines()
    (copy / "predictions.csv").write_text("\n".join(lines[:-1]))
    assert "predictions.csv is damaged" in refusal("report", copy)
    assert "no study.json and no metrics.json" in refusal("report", tmp_path)


def test_several_diagnoses(cli, tmp_path):
    sheet = write_bags(tmp_path, ["Normal", "spot", "cyst", "spot;cyst"], 120)
    cli(*FIT, "--data.target.kind=multilabel", "--data.source", sheet, "--out", tmp_path / "run")
    table = read(tmp_path / "run/predictions.csv")
    spot, cyst = table["p_spot"].astype(float), table["p_cyst"].astype(float)
    has, called = table["label"].str.contains, table["predicted"].str.contains
    assert values(tmp_path / "run", "spot") == expected(has("spot"), called("spot"), spot)
    either = expected(has("spot|cyst"), called("spot|cyst"), spot + cyst - spot * cyst)
    assert values(tmp_path / "run", "any anomaly") == either


def test_a_grade_or_worse_on_validation_alone(cli, tmp_path):
    data = ["--data.source", write_bags(tmp_path, [0, 1, 2, 3], 160), "--evaluate_test=false"]
    grades = "--data.target={kind: ordinal, order: [0, 1, 2, 3]}"
    cli(*FIT, *data, grades, "--positive=2", "--out", tmp_path / "run")
    table = pd.read_csv(tmp_path / "run/val-predictions.csv")
    reference = expected(table["label"] >= 2, table["predicted"] >= 2, table["p_2"] + table["p_3"])
    assert values(tmp_path / "run", "2 or worse") == reference
    kappa = metrics.cohen_kappa_score(table["label"], table["predicted"], weights="quadratic")
    assert f"quadratic kappa was {kappa:.3f}".replace("-", "−") in page(tmp_path / "run")
    assert "validation cases labelled '2 or worse'" in page(tmp_path / "run")
    assert "This is no test" in page(tmp_path / "run")


def test_a_study_reports_its_decisions_and_its_ensemble_has_a_threshold(cli, tmp_path):
    sheet, study = write_bags(tmp_path, ["well", "ill"], 120), tmp_path / "study"
    plan = ["--methods=AttentionMIL", "--folds=3", "--keep-test", "--seeds=0", "--jobs=1"]
    aim = ["--positive=ill", "--operating_point=youden", "--data.source", sheet]
    cli("benchmark", "--base=features", *plan, *QUICK, *aim, "--out", study)
    (report,) = study.rglob("accuracy.csv")
    assert flow(Stored(report.parent))[1].leaving[-1] == "24 were set aside"

    decided = read(report.with_name("val-predictions.csv"))
    is_right = (decided["label"] == "ill") == (decided["operating_decision"] == "positive")
    assert pd.read_csv(study / "table.csv")["accuracy_mean"][0] == pytest.approx(is_right.mean())
    assert "are at each run's operating point for ill" in page(study)
    assert "Too few cases" not in page(study), "All patients of the folds set the threshold."
    assert f">{100 * (decided['refer'] == 'uncertain').mean():.1f}</td>" in page(study)

    cli("export", study, "--no-onnx", "--out", tmp_path / "model")
    cli("test", tmp_path / "model", "--data.source", sheet, "--out", tmp_path / "test")
    false, true, _ = metrics.roc_curve(decided["label"] == "ill", decided["p_ill"].astype(float))
    point = results(tmp_path / "test")["operating_point"]
    assert point["sensitivity"] + point["specificity"] - 1 == pytest.approx((true - false).max())
    assert "on the out-of-fold predictions (48 with" in page(tmp_path / "test")
    table = read(tmp_path / "test/predictions.csv")
    scores = table["calibrated_ill"].astype(float)
    ill, called = table["label"] == "ill", scores >= point["threshold"]
    assert values(tmp_path / "test", "ill") == expected(ill, called, scores)
    confusion = read(tmp_path / "test/report/confusion.csv").iloc[:, 1:].astype(int)
    assert confusion.to_numpy().tolist() == metrics.confusion_matrix(~ill, ~called).tolist()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("--positive=il", "Give one of the classes 'ill', 'well'"),
        ("--operating_point=youden", "which class is to be found"),
        ("--operating_point=sensitivity=95", "above 0 and below 1"),
    ],
)
def test_a_slip_is_refused_before_training(bags, refusal, tmp_path, setting, message):
    assert message in refusal(*FIT, *bags.options, setting, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_checklist_has_every_item_once():
    tables = checklist(Methods(*["known"] * len(Methods._fields)), has_subgroups=True)
    for column, count in ((1, 30), (2, 44)):
        items = [i for t in tables for row in t.rows for i in re.findall(r"\w+", row[column].text)]
        assert len(items) == len(set(items))
        assert {int(item.rstrip("ab")) for item in items} == set(range(1, count + 1))
