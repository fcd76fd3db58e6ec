"""A run with an operating point decides each case, and counts them, in one way everywhere."""

import html
import json
import re

import numpy as np
import onnxruntime
import pandas as pd
import pytest

pytestmark = pytest.mark.slow
LABELS = ["Normal", "Normal", "cyst", "spot"]
SETTINGS = ["--trainer.max_epochs=3", "--wandb.mode=disabled", "--operating_point=sensitivity=0.8"]
SETTINGS += ["--referral_accuracy=0.8"]  # The validation patients are too few for more.


def write_bags(folder):
    """Two cases a patient, with weak signs. A few test cases are unlike all others."""
    random, rows = np.random.default_rng(0), []
    for case in range(280):
        label = LABELS[case // 2 % 4]
        bag = random.normal(size=(random.integers(2, 6), 6)).astype(np.float32)
        bag[:, LABELS.index(label)] += 1.5
        bag[:, 5] += 30 * (case >= 274)
        np.save(folder / f"{case}.npy", bag)
        split = "train" if case < 140 else "val" if case < 232 else "test"
        rows.append((f"c{case}", f"p{case // 2}", f"{case}.npy", label, split))
    sheet = pd.DataFrame(rows, columns=["case", "patient", "image", "label", "split"])
    sheet.to_csv(folder / "bags.csv", index=False)
    sheet.query("split == 'test'").drop(columns="label").to_csv(folder / "new.csv", index=False)


def decisions(folder):
    table = pd.read_csv(folder / "predictions.csv", keep_default_na=False)
    return table.set_index("case")[["predicted", "refer", "operating_decision"]].sort_index()


def text_of(file):
    without_tags = re.sub(r"<[^>]*>", " ", file.read_text()) if file.suffix == ".html" else None
    return " ".join(html.unescape(without_tags or file.read_text().replace("\\", "")).split())


def test_every_output_has_the_same_decisions_and_counts(cli, capsys, tmp_path):
    write_bags(tmp_path)
    data, study = ["--data.source", tmp_path / "bags.csv"], tmp_path / "study"
    plan = ["--base=features", "--methods=AttentionMIL", "--seeds=0", "--jobs=1"]
    cli("benchmark", *plan, *SETTINGS, *data, "--out", study)
    (run,) = study.glob("runs/*/seed-0")
    capsys.readouterr()
    cli("test", run, "--out", tmp_path / "test")
    console = " ".join(capsys.readouterr().out.split())
    cli("report", run)
    cli("explain", run, "--out", tmp_path / "explain")
    cli("export", run, "--out", tmp_path / "model")
    cli("predict", tmp_path / "model", tmp_path / "new.csv", "--out", tmp_path / "predict")

    # The decision, worked out here from the probabilities and the stored threshold.
    table = pd.read_csv(run / "predictions.csv", keep_default_na=False).set_index("case")
    stored = json.loads((tmp_path / "model/model.json").read_text())
    is_positive = 1 - table["calibrated_Normal"] >= stored["operating_point"]["threshold"]
    anomaly = np.where(table["p_cyst"] > table["p_spot"], "cyst", "spot")
    called = pd.Series(np.where(is_positive, anomaly, "Normal"), table.index)
    likeliest = table.filter(regex="^p_").idxmax(axis=1).str.removeprefix("p_")
    assert (called != likeliest).any(), "The operating point must matter."
    assert set(table["refer"]) == {"", "uncertain", "unfamiliar"}
    assert table["predicted"].tolist() == called.tolist()
    for folder in ("test", "predict"):
        pd.testing.assert_frame_equal(decisions(tmp_path / folder), decisions(run))

    session = onnxruntime.InferenceSession(tmp_path / "model/model.onnx")
    for case, row in table.iterrows():
        bag = {"features": np.load(tmp_path / f"{case[1:]}.npy")}
        index, refer, calibrated = session.run(["predicted", "refer", "calibrated"], bag)
        assert stored["classes"][index] == row["predicted"]
        assert ("", "uncertain", "unfamiliar")[refer] == row["refer"]
        assert calibrated == pytest.approx(row.filter(like="calibrated_").tolist(), abs=1e-5)
        result = "Positive" if is_positive[case] else "Negative"
        heading = "Refer: " if row["refer"] else f"{result} for any anomaly"
        for folder in ("explain", "predict"):
            (page,) = tmp_path.glob(f"{folder}/cases/*-{case}.html")
            assert f'class="answer">{heading}' in page.read_text()

    is_ill, is_right = table["label"] != "Normal", table["label"] == called
    has_answer, is_kept = table["refer"] != "unfamiliar", table["refer"] == ""
    found = (
        f"found {(is_ill & is_positive).sum()} of {is_ill.sum()} cases with any anomaly, and "
        f"wrongly flagged {(~is_ill & is_positive).sum()} of {(~is_ill).sum()}"
    )
    right = f"gets {is_right.sum()} of 48 test cases right, and {(~is_right).sum()} wrong"
    missed = f"Missed and not referred: {(is_ill & ~is_positive & is_kept).sum()} of {is_ill.sum()}"
    wrong = f"Given a wrong answer and not referred: {(~is_right & is_kept).sum()} in all, "
    wrong += ", ".join(
        f"{(has & ~is_right & is_kept).sum()} of {has.sum()} labelled '{name}'"
        for name, has in ((name, table["label"] == name) for name in ("cyst", "spot"))
    )
    report, card = text_of(run / "report.html"), text_of(tmp_path / "model/README.md")
    explained, of_study = text_of(tmp_path / "explain/explain.html"), text_of(study / "report.html")
    assert all(found in text for text in (console, report, card))
    assert right in explained and f"no diagnosis for {(~has_answer).sum()} " in explained
    assert missed in report
    assert all(wrong in text for text in (card, explained))
    accuracy = f"{100 * is_right.mean():.1f}"
    assert f"got {is_right.sum()} of 48 cases right ({accuracy}%)" in console
    assert f"| test | {accuracy} |" in card
    assert f"Accuracy, % {accuracy} " in re.sub(r"(Accuracy, %) \S+ \(\S+\)", r"\1", report)
    assert re.search(rf"AttentionMIL [\d.]+ {accuracy} ", of_study)  # After its size.
    confusion = pd.crosstab(table["label"], called).reindex(columns=stored["classes"], fill_value=0)
    rows = " ".join(f"{name} {' '.join(map(str, row))}" for name, row in confusion.iterrows())
    assert all(rows in text for text in (report, of_study))
    referred = (~is_kept).sum()
    assert f"refer {referred} of 48" in report
    assert all(f"refers {referred} cases" in text for text in (card, explained))
    assert f"would refer {referred} of 48 cases" in report
    assert f"Refer {referred} of 48" in text_of(tmp_path / "predict/index.html")
