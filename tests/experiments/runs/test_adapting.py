"""A model at a new site: the verdict of `test`, and `adapt`."""

import json
import re
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from sklearn.metrics import roc_auc_score

import anomexpert
from anomexpert.evaluation.accuracy import Sample
from anomexpert.inference import uncertainty
from anomexpert_experiments.reports.adaptation import change_of_share

pytestmark = pytest.mark.slow
FIT = ["fit", "--config=features", "--model=AttentionMIL", "--wandb.mode=disabled"]
AIM = ["--trainer.max_epochs=4", "--operating_point=sensitivity=0.8"]
WIDTH = 16
SCANNER = np.r_[-2.5, np.zeros(7), np.full(8, 1.4)]
"""It moves every image, and makes the ill look well."""


def write_site(folder, patients, shift=0.0, sign=None, seed=0):
    """Two cases a patient. Every third patient is ill, which shows along `sign`."""
    random, rows = np.random.default_rng(seed), []
    sign = 1.5 * np.eye(WIDTH)[0] if sign is None else sign
    folder.mkdir()
    for case in range(2 * patients):
        is_ill = case // 2 % 3 == 0
        bag = random.normal(size=(4, WIDTH)) + shift + is_ill * sign
        np.save(folder / f"{case}.npy", bag.astype(np.float32))
        ids = (f"secret{seed}-{case}", f"secret{seed}-p{case // 2}")
        rows.append((*ids, f"{case}.npy", "ill" if is_ill else "Normal"))
    table = pd.DataFrame(rows, columns=["case", "patient", "image", "label"])
    table.to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


def edited(sheet, name, change):
    change(pd.read_csv(sheet)).to_csv(sheet.with_name(name), index=False)
    return sheet.with_name(name)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def read_json(file):
    return json.loads(file.read_text())


def predictions(folder):
    return pd.read_csv(folder / "predictions.csv", keep_default_na=False)


@pytest.fixture(scope="module")
def work(cli, tmp_path_factory):
    """A run and its export, whose own images are gone, and two cohorts of another scanner."""
    folder = tmp_path_factory.mktemp("sites")
    sheet = write_site(folder / "home", 200)
    cli(*FIT, *AIM, "--data.source", sheet, "--out", folder / "run")
    cli("export", folder / "run", "--no-onnx", "--out", folder / "model")
    (folder / "home").rename(folder / "moved")
    write_site(folder / "site", 75, SCANNER, seed=1)
    write_site(folder / "later", 150, SCANNER, seed=2)
    return folder


@pytest.fixture(scope="module")
def adapted(cli, work):
    before = contents(work / "model")
    cli("adapt", work / "model", "--data.source", work / "site/cases.csv", "--out", work / "new")
    assert contents(work / "model") == before
    return work / "new"


@pytest.fixture
def tested(cli, read_conclusion, tmp_path):
    """The text of the report that `test` writes, and its folder."""

    def run(model, sheet):
        out = tmp_path / f"test-{len(list(tmp_path.glob('test-*')))}"
        cli("test", model, "--data.source", sheet, "--out", out)
        read_conclusion(out)
        return BeautifulSoup((out / "report.html").read_text(), "html.parser").text, out

    return run


def test_the_verdict_tells_a_ranking_that_holds_from_a_decision_that_does_not(work, tested):
    said, out = tested(work / "model", work / "later/cases.csv")
    table = predictions(out)
    area = roc_auc_score(table["label"] == "ill", table["p_ill"])
    assert f"ranking holds: the AUC is {area:.3f}" in said
    assert f"against {read_json(work / 'run/metrics.json')['test']['auc']:.3f}" in said
    assert "The calibration does not hold" in said
    assert "The decision rule does not hold: the sensitivity for 'ill'" in said
    unfamiliar = (table["refer"] == "unfamiliar").sum()
    assert f"as another scanner's do: {unfamiliar} of 300 cases are unfamiliar" in said
    assert "Next: run 'anomexpert adapt' on labelled cases" in said
    assert "the calibration and the decision rule do not hold; the ranking holds. Next" in said


def test_an_adapted_model_keeps_its_promises_on_later_patients(work, adapted, tested):
    said, out = tested(adapted, work / "later/cases.csv")
    table = predictions(out)
    is_ill = table["label"] == "ill"
    assert (table["refer"] == "unfamiliar").mean() <= 0.05
    assert (table["predicted"][is_ill] == "ill").mean() >= 0.8
    assert (table["predicted"][~is_ill] == "Normal").mean() >= 0.8
    assert table["calibrated_ill"].mean() == pytest.approx(1 / 3, abs=0.05)
    assert "does not hold" not in said
    assert f"against {read_json(work / 'run/metrics.json')['test']['auc']:.3f} (" in said
    assert "adapted to a new site on 150 cases of 75 patients" in (out / "report.html").read_text()


def test_a_head_that_gains_nothing_is_kept_and_the_report_names_nobody(work, adapted, read_page):
    old, new = (anomexpert.load(folder).state_dict() for folder in (work / "model", adapted))
    torch.testing.assert_close(new, old, rtol=0, atol=0)
    record = read_json(adapted / "adaptation.json")
    assert record["head_gain"]["low"] <= 0
    sensitivity = record["changes"]["Sensitivity: ill"]
    assert sensitivity["before"] < 0.3 < sensitivity["low"] < sensitivity["after"]
    assert "adapted to a new site" in read_page(adapted / "report.html").inner_text(".answer")
    assert "| Sensitivity: ill, % |" in (adapted / "README.md").read_text().replace("\\", "")
    assert (adapted / "model.onnx").exists()
    for content in contents(adapted).values():
        assert b"secret1-" not in content
        assert str(work).encode() not in content


def test_the_cases_of_both_sites_are_known_as_seen(work, adapted, tested):
    said, out = tested(adapted, work / "site/cases.csv")
    assert read_json(out / "metrics.json")["cases_seen_in_training"] == 150
    assert "The ranking" not in said
    first = edited(work / "moved/cases.csv", "all.csv", lambda table: table.assign(split="test"))
    cases = read_json(work / "run/metrics.json")["cases"]
    found = read_json(tested(adapted, first)[1] / "metrics.json")
    assert found["cases_seen_in_training"] == cases["train"] + cases["val"]


def test_another_hospital_knows_its_own_patients_and_claims_no_more(
    cli, work, tested, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "elsewhere"))
    site = ["--data.source", work / "site/cases.csv", "--no-onnx"]
    cli("adapt", work / "model", *site, "--out", tmp_path / "new")

    def again(table):
        return table.assign(patient=table["patient"].str.replace("secret2", "secret1"))[:20]

    sheets = edited(work / "later/cases.csv", "again.csv", again), work / "later/cases.csv"
    found = [read_json(tested(tmp_path / "new", sheet)[1] / "metrics.json") for sheet in sheets]
    assert [results["patient_ids_seen_in_training"] for results in found] == [20, None]


@pytest.mark.parametrize("command", [["test"], ["explain"], ["adapt", "--no-onnx"]], ids=str)
def test_no_command_holds_the_features_of_all_cases(cli, work, tmp_path, monkeypatch, command):
    held, most = weakref.WeakSet(), []

    def watched(make):
        def made(*arguments, **options):
            tensor = make(*arguments, **options)
            if tensor.ndim == 2 and tensor.shape[1] == WIDTH:
                held.add(tensor.untyped_storage())  # It lives as long as any view of it.
                most.append(sum(storage.nbytes() for storage in held) / (4 * WIDTH * 4))
            return tensor

        return made

    monkeypatch.setattr(torch, "from_numpy", watched(torch.from_numpy))
    monkeypatch.setattr(torch, "cat", watched(torch.cat))
    monkeypatch.setattr(uncertainty, "CASES_AT_ONCE", 8)
    sheet = work / "site/cases.csv"
    cli(command[0], work / "model", *command[1:], "--data.source", sheet, "--out", tmp_path / "out")
    assert 8 <= max(most) < 50  # Of the site's 150 cases.


def test_without_labels_only_what_is_familiar_changes(cli, work, capsys, tmp_path):
    sheet = edited(work / "site/cases.csv", "bare.csv", lambda table: table.drop(columns="label"))
    cli("adapt", work / "run", "--data.source", sheet, "--no-onnx", "--out", tmp_path / "new")
    assert "accuracy at this site is unknown" in " ".join(capsys.readouterr().out.split())
    old, new = (anomexpert.load(folder) for folder in (work / "run", tmp_path / "new"))
    before, after = (model.predict(work / "later/0.npy") for model in (old, new))
    assert (before.refer, after.refer == "unfamiliar") == ("unfamiliar", False)
    assert (after.calibrated, after.decision) == (before.calibrated, before.decision)
    assert all("promises no" in text for text in new.decision_rule.promises(new.diagnostic_task))
    assert "accuracy there is unknown" in (tmp_path / "new/README.md").read_text()

    labelled = ["--data.source", work / "later/cases.csv", "--no-onnx"]
    cli("adapt", tmp_path / "new", *labelled, "--out", tmp_path / "newer")
    assert anomexpert.load(tmp_path / "newer").caveats() == []


def test_the_head_of_an_ensemble_is_refitted_where_the_sign_is_another(cli, work, tested, tmp_path):
    home = ["--data.source", work / "moved/cases.csv", "--trainer.max_epochs=2", "--folds=2"]
    cli(*FIT, *home, "--out", tmp_path / "run")
    sign = np.r_[0.4, np.full(4, 1.0), np.zeros(WIDTH - 5)]
    site, later = (write_site(tmp_path / f"site{n}", 90, sign=sign, seed=n) for n in (3, 4))
    cli("adapt", tmp_path / "run", "--data.source", site, "--no-onnx", "--out", tmp_path / "new")
    record = read_json(tmp_path / "new/adaptation.json")
    assert record["head_refitted"]
    (said, old), (_, new) = (tested(tmp_path / name, later) for name in ("run", "new"))
    assert "The ranking does not hold" in said
    before, after = (read_json(out / "metrics.json")["test"]["auc"] for out in (old, new))
    assert after > before + 0.03
    assert after - before == pytest.approx(record["head_gain"]["value"], abs=0.06)


def test_a_test_split_strays_and_seen_cases_are_left_out(cli, work, tmp_path):
    strays = pd.read_csv(write_site(tmp_path / "organ", 2, 20, seed=5))
    strays["image"] = [tmp_path / "organ" / name for name in strays["image"]]
    trained = pd.read_csv(work / "run/splits.csv").query("split == 'train'")["case"][:3]
    seen = pd.read_csv(work / "moved/cases.csv").set_index("case").loc[trained].reset_index()
    seen["image"] = "../moved/" + seen["image"]

    def mixed(table):
        table.loc[100:119, "label"] = ""
        split = np.where(table.index < 30, "test", "train")
        return pd.concat([table.assign(split=split), strays, seen]).fillna({"split": "train"})

    sheet = edited(work / "site/cases.csv", "mixed.csv", mixed)
    cli("adapt", work / "model", "--data.source", sheet, "--no-onnx", "--out", tmp_path / "new")
    record = read_json(tmp_path / "new/adaptation.json")
    assert (record["cases"], record["labelled_cases"]) == (120, 100)
    assert sorted(record["left_out"].values()) == [3, 4, 30]
    assert anomexpert.load(tmp_path / "new").predict(strays["image"][0]).refer == "unfamiliar"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[:18], "exams of 10 patients or more, and there are 9"),
        (lambda table: table[:24], "there are 8 labelled 'Normal', 4 labelled 'ill'"),
        (lambda table: table[:24].assign(image="0.npy", label=""), "and there are 1. Left out: 23"),
        (
            lambda table: table.assign(image=table["image"][:4].tolist() * 37 + ["0.npy"] * 2),
            "copies",
        ),
        (lambda table: table.replace("ill", "cyst"), "Unknown class 'cyst'"),
        (lambda table: table.assign(split="test"), "are in its test split"),
    ],
)
def test_what_cannot_be_adapted_on_is_refused(work, refusal, tmp_path, change, message):
    sheet, out = edited(work / "site/cases.csv", "odd.csv", change), tmp_path / "new"
    assert message in refusal("adapt", work / "model", "--data.source", sheet, "--out", out)
    assert not out.exists()


def test_another_organ_is_refused_unless_the_user_knows_better(
    cli, work, refusal, tested, tmp_path
):
    sheet = write_site(tmp_path / "organ", 40, 8, np.zeros(WIDTH), seed=6)
    command = ["adapt", work / "model", "--data.source", sheet, "--no-onnx"]
    assert re.search("another organ.*--same-organ", refusal(*command, "--out", tmp_path / "new"))
    assert "Next: check that these exams show" in tested(work / "model", sheet)[0]
    remote = write_site(tmp_path / "remote", 40, np.r_[0, np.full(WIDTH - 1, 2.5)], seed=7)
    cli(*command, "--data.source", remote, "--out", tmp_path / "ranked")
    assert read_json(tmp_path / "ranked/adaptation.json")["difference"]["remoteness"] > 1.45
    assert "outside it" in refusal(*command, "--out", work / "model/new")
    cli(*command, "--same-organ", "--out", tmp_path / "new")
    assert anomexpert.load(tmp_path / "new").predict(sheet.parent / "0.npy").refer != "unfamiliar"


@pytest.mark.parametrize("cases_each", [1, 5])
@pytest.mark.parametrize("patients", [10, 100])
def test_the_interval_of_a_change_covers_the_truth(patients, cases_each):
    random, covered = np.random.default_rng(0), []
    sample = Sample(np.arange(patients).repeat(cases_each))
    for _ in range(400):
        ease = random.random(patients).repeat(cases_each)
        hits = [ease < 0.8, ease < 0.95]
        found = change_of_share("", sample, hits, np.ones(len(ease), bool)).difference
        covered.append(found.low <= 0.15 <= found.high)
    print(patients, cases_each, np.mean(covered))
    assert np.mean(covered) >= 0.93


def test_later_exams_of_training_patients_get_no_verdict_and_adapt_nothing(
    refusal, work, tested, tmp_path
):
    trained = pd.read_csv(work / "run/splits.csv").query("split == 'train'")["patient"].unique()
    sheet = edited(
        work / "site/cases.csv", "known.csv", lambda t: t.assign(patient=trained[t.index // 2])
    )
    assert "The ranking" not in tested(work / "model", sheet)[0]
    message = refusal("adapt", work / "model", "--data.source", sheet, "--out", tmp_path / "new")
    assert "Left out: 150 with the id of a patient who trained" in message
