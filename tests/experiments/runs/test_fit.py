import json
import shutil
import signal

import pandas as pd
import pytest
import timm
import torch
import yaml
from sklearn.metrics import f1_score

import anomexpert

pytestmark = pytest.mark.slow


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def weights(file):
    return torch.load(file, weights_only=True)["state_dict"]


def test_a_run_writes_its_files_and_scores_its_best_epoch(run):
    assert {file.name for file in run.iterdir()} - {".lock"} == {
        *("config.yaml", "environment.json", "splits.csv", "best.ckpt", "last.ckpt"),
        *("history.csv", "predictions.csv", "val-predictions.csv", "metrics.json"),
        *("evidence.csv", "val-evidence.csv", "cohort.csv"),
        *("report.html", "accuracy.csv", "report", "examples"),
    }
    table, history = pd.read_csv(run / "predictions.csv"), pd.read_csv(run / "history.csv")
    assert list(table) == [
        *("case", "patient", "label", "predicted", "p_clear", "p_spot"),
        *("calibrated_clear", "calibrated_spot", "refer", "site"),
    ]
    found = metrics(run)
    assert found["test"]["f1"] == pytest.approx(
        f1_score(table["label"], table["predicted"], average="macro")
    )
    assert found["best_epoch"] == history["val/f1"].idxmax() + 1
    assert found["val"]["f1"] == pytest.approx(history["val/f1"].max())
    assert found["test"]["plane_accuracy"] > 0.6
    assert history["lr"].tolist()[::4] == pytest.approx([0.003, (0.003 + 1e-6) / 2])


def test_the_saved_config_repeats_the_run_from_any_folder(cli, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("fit", "--config", run / "config.yaml", "--out", "again")
    cli("fit", "--seed_everything", 1, "--config", run / "config.yaml", "--out", "other")
    texts = [
        (f / "predictions.csv").read_text() for f in (run, tmp_path / "again", tmp_path / "other")
    ]
    assert texts[0] == texts[1] != texts[2]
    assert (tmp_path / "other/splits.csv").read_text() == (run / "splits.csv").read_text()


@pytest.mark.parametrize(
    ("stop", "status", "workers"), [(signal.SIGKILL, -9, 2), (signal.SIGTERM, 143, 0)]
)
def test_a_resumed_run_equals_an_unbroken_one(
    cli, tiny, interrupt, tmp_path, stop, status, workers
):
    fit = ["fit", "--config", tiny, "--data.augment=true", "--trainer.max_epochs=8"]
    # The first has BatchNorm to train, and the second has dropout.
    fit += [f"--data.num_workers={workers}", f"--model.encoder.frozen={not workers}"]
    cli(*fit, "--out", tmp_path / "unbroken")
    assert (
        interrupt([*fit, "--out", tmp_path / "a"], (tmp_path / "a/last.ckpt").exists, stop)
        == status
    )
    assert not (tmp_path / "a/metrics.json").exists()
    moved = (tmp_path / "a").rename(tmp_path / "moved")
    cli("fit", "--resume", "--out", moved)
    for name in ("last.ckpt", "best.ckpt"):
        expected = weights(tmp_path / "unbroken" / name)
        torch.testing.assert_close(weights(moved / name), expected, atol=0, rtol=0)
    curves = [pd.read_csv(f / "history.csv").drop(columns="seconds") for f in tmp_path.iterdir()]
    pd.testing.assert_frame_equal(*curves)


def test_an_early_stop_is_not_trained_further_on_resume(cli, tiny, tmp_path):
    cli("fit", "-c", tiny, "--out", tmp_path, "--patience=2", "--trainer.max_epochs=50")
    before = metrics(tmp_path)
    (tmp_path / "metrics.json").unlink()
    cli("fit", "--resume", "--out", tmp_path)
    assert len(pd.read_csv(tmp_path / "history.csv")) == before["best_epoch"] + 2
    assert metrics(tmp_path) == before


def test_a_used_folder_is_left_alone(refusal, tiny, run, tmp_path):
    assert "already holds a run" in refusal("fit", "--config", tiny, "--out", run)
    changed = refusal("fit", "--resume", "--out", run, "--trainer.max_epochs", 9)
    assert "trainer.max_epochs was 8, and is now 9" in changed
    (tmp_path / "thesis.tex").write_text("mine")
    assert "not empty" in refusal("fit", "--config", tiny, "--out", tmp_path, "--resume")
    assert "no run to resume" in refusal("fit", "--resume", "--out", tmp_path / "typo")
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


def test_changed_images_are_not_resumed_but_moved_ones_are(cli, refusal, exams, run, tmp_path):
    copy = shutil.copytree(exams.parent, tmp_path / "copy")
    resume = ("fit", "--resume", "--out", run, "--data.source", copy / "exams.csv")
    cli(*resume)
    shutil.copy(copy / "secret03/0.png", copy / "secret03/1.png")
    assert "data has changed" in (message := refusal(*resume))
    assert "secret03" in message


def test_tuning_leaves_the_test_split_untouched(cli, tiny, tmp_path):
    cli("fit", "--config", tiny, "--out", tmp_path, "--evaluate_test", "false")
    assert "test" not in metrics(tmp_path)
    assert not (tmp_path / "predictions.csv").exists()


def test_an_unreadable_image_is_named_before_anything_is_written(
    refusal, tiny, make_exams, tmp_path
):
    sheet = make_exams(tmp_path / "data")
    broken = sheet.parent / "secret07/1.png"
    broken.write_bytes(broken.read_bytes()[:300])
    message = refusal("fit", "-c", tiny, "--data.source", sheet, "--out", tmp_path / "run")
    assert f"{broken} of case 'secret07'" in message
    assert not (tmp_path / "run").exists()


def test_a_diverging_loss_names_its_cases(refusal, tiny, tmp_path):
    message = refusal("fit", "--config", tiny, "--out", tmp_path, "--model.lr", "1e30")
    assert "The loss is nan" in message and "secret" in message
    assert not (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--config strng", "'strong'"),
        ("--model TransMILL", "TransMILL"),
        ("--model.top_kk 3", "top_kk"),
        ("--model.top_k 0", "top_k"),
        ("--model.lr fast", "fast"),
        ("--data.source nowhere.csv", "nowhere.csv"),
        ("--model.encoder.name resnet81", "resnet18"),
        ("--model.encoder.name resnet18 --model.encoder.weights pretrained", "Cannot load"),
        ("--seed_everything true", "seed_everything"),
        ("--seed_everything -1", "whole number"),
        ("--trainer.devices 5", "batch_size"),
        ("--trainer.devices 2 --trainer.strategy ddp_spawn", "ddp"),
        ("--trainer.precision bf16-true", "bf16-mixed"),
        ("--model SAMIL --model.supervised_attention true", "relevance column"),
    ],
)
def test_a_bad_setting_is_named(refusal, tiny, tmp_path, monkeypatch, arguments, named):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "no models"))
    message = refusal("fit", "--config", tiny, "--out", tmp_path / "run", *arguments.split())
    assert named in message and len(message) < 700
    assert not (tmp_path / "run").exists()


def test_a_key_set_twice_is_refused(refusal, tmp_path):
    (tmp_path / "twice.yaml").write_text("data:\n  batch_size: 2\ndata:\n  augment: false\n")
    assert "line 3: 'data' is set twice" in refusal("fit", "--config", tmp_path / "twice.yaml")


def test_a_method_keeps_the_presets_recipe(recipe_of):
    model = recipe_of("--model", "TransMIL", "--config", "paper-vit-tiny").given["model"]
    assert model["class_path"].endswith(".TransMIL")
    assert (model["init_args"]["lr"], model["init_args"]["encoder"]["frozen"]) == (1e-4, False)


def test_print_config(cli, capsys):
    cli("fit", "--config", "paper-vit-tiny", "--model.top_k", 2, "--print_config")
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["model"]["init_args"]["top_k"], config["trainer"]["max_epochs"]) == (2, 60)


def test_phantom_results_are_labelled_synthetic(cli, tiny, tmp_path, capsys):
    phantom = ("--data.source=phantom", "--data.phantom_cases=27", "--trainer.max_epochs=1")
    cli("fit", "--config", tiny, "--out", tmp_path, *phantom, "--trainer.precision=bf16-mixed")
    assert "synthetic" in capsys.readouterr().out
    assert (
        metrics(tmp_path)["synthetic"] and anomexpert.load(tmp_path).provenance.trained_on_synthetic
    )
    assert set(pd.read_csv(tmp_path / "predictions.csv")["synthetic"]) == {"yes"}


@pytest.mark.parametrize(
    ("splits", "evaluate_test", "counted"),
    [
        (("train", "train"), True, 0),
        (("val", "val"), True, 0),
        (("val", "val"), False, 1),
        (("train", "test"), True, 1),
        (("test", "test"), True, 1),
    ],
)
def test_a_shared_image_counts_if_a_scored_patient_has_it(
    cli, tiny, make_exams, tmp_path, splits, evaluate_test, counted
):
    sheet = make_exams(tmp_path / "data")
    shutil.copy(sheet.parent / "secret00/0.png", sheet.parent / "secret01/0.png")
    rows = pd.read_csv(sheet)
    split_of = [*splits, *["train"] * 14, *["val"] * 4, *["test"] * 4]
    rows["split"] = [split_of[int(case[-2:])] for case in rows["case"]]
    rows.to_csv(sheet, index=False)
    options = ("--trainer.max_epochs=1", f"--evaluate_test={evaluate_test}")
    options += (f"--data.allow_leaks={splits[0] != splits[1]}",)
    cli("fit", "--config", tiny, "--data.source", sheet, "--out", tmp_path / "run", *options)
    assert metrics(tmp_path / "run")["images_of_two_patients"] == counted


def test_collapsed_prototypes_are_reported(cli, tiny, make_exams, tmp_path, caplog):
    sheet = make_exams(tmp_path / "data")
    for image in sheet.parent.glob("*/*.png"):
        image.write_bytes((sheet.parent / "secret00/0.png").read_bytes())
    source = ("--data.source", sheet, "--data.allow_leaks=true")
    cli("fit", "--config", tiny, *source, "--out", tmp_path / "run")
    assert caplog.text.count("prototypes have collapsed") == 1
    assert set(pd.read_csv(tmp_path / "run/history.csv")["val/prototypes_used"]) == {1}
    assert metrics(tmp_path / "run")["images_in_two_splits"] == 1
    cli("export", tmp_path / "run", "--no-onnx", "--out", tmp_path / "model")
    cli("predict", tmp_path / "model", sheet.parent / "secret00", "--out", tmp_path / "new")
    cli("explain", tmp_path / "run", "--out", tmp_path / "why")
    for file in (
        "model/README.md",
        "new/index.html",
        "new/cases/1-secret00.html",
        "why/explain.html",
    ):
        assert "Collapsed prototypes" in (tmp_path / file).read_text()


def test_replaced_weights_and_new_descriptions_are_changes(
    cli, refusal, tiny, text_encoder, tmp_path
):
    def save_new_weights():
        torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.pth")

    save_new_weights()
    fit = ["fit", "-c", tiny, "--out", tmp_path / "run", "--resume", "--model", "AAclsMIL"]
    fit += [
        "--model.text_encoder",
        text_encoder,
        "--model.encoder.weights",
        tmp_path / "weights.pth",
    ]
    cli(*fit)
    assert "descriptions was None" in refusal(*fit, "--model.descriptions={clear: a, spot: b}")
    save_new_weights()
    assert "weights file differs" in refusal(*fit)


def test_null_switches_an_encoder_setting_off(recipe_of):
    nulls = ["--model.encoder.train_from", "null", "--model.encoder.neck_width=null"]
    encoder = recipe_of("-c", "first-look", "--model.encoder.train_from=layer4", *nulls).given[
        "model"
    ]["init_args"]["encoder"]
    assert (encoder["train_from"], encoder["neck_width"], encoder["image_size"]) == (
        None,
        None,
        168,
    )
