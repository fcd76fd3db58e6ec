"""Lightning's callbacks, loggers and flags, through the commands."""

import json
import math
import shutil

import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch.callbacks import StochasticWeightAveraging
from PIL import Image

import anomexpert
from anomexpert.fitting import checkpointing

pytestmark = pytest.mark.slow


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def weights(file):
    return torch.load(file, weights_only=True)["state_dict"]


def config_with(tmp_path, **sections):
    """Each section of the Trainer, as classes by name with their arguments."""
    trainer = {
        section: [{"class_path": name, "init_args": given} for name, given in classes.items()]
        for section, classes in sections.items()
    }
    (tmp_path / "habits.yaml").write_text(yaml.safe_dump({"trainer": trainer}))
    return f"--config={tmp_path / 'habits.yaml'}"


def test_the_usual_callbacks_and_loggers_together(cli, tiny, read_wandb, tmp_path):
    out = tmp_path / "run"
    habits = config_with(
        tmp_path,
        callbacks={
            "EarlyStopping": {"monitor": "train/loss", "min_delta": 9.0, "patience": 4},
            "ModelCheckpoint": {"monitor": "val/loss", "mode": "max"},
            "LearningRateMonitor": {"logging_interval": "epoch"},
            "StochasticWeightAveraging": {"swa_lrs": 0.001, "swa_epoch_start": 2},
        },
        logger={
            "CSVLogger": {"save_dir": str(tmp_path), "name": "curves"},
            "WandbLogger": {"project": "mine", "name": "first try", "offline": True},
        },
    )
    cli("fit", "-c", tiny, habits, "--trainer.max_epochs=9", "--wandb.mode=offline", "--out", out)

    history = pd.read_csv(out / "history.csv")
    assert history["epoch"].tolist() == [1, 2, 3, 4, 5]
    # The highest loss is the choice of no rule of ours.
    (kept,) = out.glob("checkpoints/*.ckpt")
    assert metrics(out)["best_epoch"] == history["val/loss"].idxmax() + 1
    torch.testing.assert_close(weights(out / "best.ckpt"), weights(kept), atol=0, rtol=0)
    assert yaml.safe_load((out / "config.yaml").read_text())["choose_epoch"] == "checkpoint"
    assert "ModelCheckpoint" in (out / "report.html").read_text()

    curves = pd.read_csv(tmp_path / "curves/version_0/metrics.csv")
    assert curves["val/f1"].dropna().tolist() == pytest.approx(history["val/f1"].tolist())
    assert curves["lr-Adam"].dropna().tolist() == pytest.approx(history["lr"].tolist())
    logged = read_wandb(out)
    assert (logged["run"].project, logged["run"].display_name) == ("mine", "first try")
    assert logged["run"].host == "anomexpert" and b"secret" not in logged["bytes"]
    assert [row["epoch"] for row in logged["history"] if "val/f1" in row] == [1, 2, 3, 4, 5]
    assert logged["config"]["encoder_precision"] == "float32"  # The backbone is no transformer.
    assert logged["config"]["trainer_callbacks_EarlyStopping_patience"] == 4

    cli("test", kept, "--out", tmp_path / "again")
    assert metrics(tmp_path / "again")["test"] == pytest.approx(metrics(out)["test"])


@pytest.mark.parametrize("encoder", ["{name: test_resnet}", "{name: test_vit, image_size: 32}"])
def test_the_averaged_weights_are_the_tested_model(cli, tiny, encoder, tmp_path, monkeypatch):
    seen, average = [], StochasticWeightAveraging.on_train_epoch_start

    def noting_the_weights(callback, trainer, model):
        seen.append(model.classifier.weight.detach().clone())
        average(callback, trainer, model)

    monkeypatch.setattr(StochasticWeightAveraging, "on_train_epoch_start", noting_the_weights)
    averaging = {"swa_lrs": 0.003, "swa_epoch_start": 2}
    habits = config_with(tmp_path, callbacks={"StochasticWeightAveraging": averaging})
    command = ["fit", "-c", tiny, habits, f"--model.encoder={encoder}", "--choose_epoch=last"]
    cli(*command, "--trainer.max_epochs=4", "--out", tmp_path / "run")
    model = anomexpert.load(tmp_path / "run")
    expected = torch.stack(seen[1:4]).mean(dim=0)
    torch.testing.assert_close(model.classifier.weight.detach(), expected)
    cli("fit", "-c", tmp_path / "run/config.yaml", "--out", tmp_path / "again")
    assert metrics(tmp_path / "again") == metrics(tmp_path / "run")


@pytest.mark.parametrize(
    "callbacks",
    [
        {"StochasticWeightAveraging": {"swa_lrs": 0.003, "swa_epoch_start": 2}},
        {"EMAWeightAveraging": {"decay": 0.5}, "ModelCheckpoint": {"monitor": "val/loss"}},
    ],
)
def test_a_run_that_averages_resumes_to_the_same_model(cli, tiny, callbacks, tmp_path, monkeypatch):
    command = ["fit", "-c", tiny, config_with(tmp_path, callbacks=callbacks), "--choose_epoch=last"]
    command += ["--trainer.max_epochs=4", "--out"]
    cli(*command, tmp_path / "unbroken")
    start = checkpointing.EpochRecorder.on_train_epoch_start

    def fail_in_the_fourth(recorder, trainer, model):
        start(recorder, trainer, model)
        if trainer.current_epoch == 3:
            raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(checkpointing, "SAVING_SHARE_OF_TIME", math.inf)
        patch.setattr(checkpointing.EpochRecorder, "on_train_epoch_start", fail_in_the_fourth)
        cli(*command, tmp_path / "broken")
    cli("fit", "--resume", "--out", tmp_path / "broken")
    expected, found = (weights(tmp_path / name / "best.ckpt") for name in ("unbroken", "broken"))
    torch.testing.assert_close(found, expected)
    for kept in tmp_path.glob("unbroken/checkpoints/*.ckpt"):
        torch.testing.assert_close(weights(kept), expected)


def test_callbacks_work_in_folds_and_without_any_logger(cli, tiny, tmp_path):
    callbacks = {"LearningRateMonitor": {}, "ModelCheckpoint": {"monitor": "val/loss"}}
    out, habits = tmp_path / "run", config_with(tmp_path, callbacks=callbacks)
    cli("fit", "-c", tiny, "--choose_epoch=last", habits, "--folds=2", "--out", out)
    history = pd.read_csv(out / "history.csv").set_index("epoch")
    lowest = history.groupby("fold")["val/loss"].idxmin().tolist()
    assert [fold["best_epoch"] for fold in metrics(out)["folds"]] == lowest


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"monitor": "val_loss"}, "val/loss"),
        ({"monitor": "val/loss", "every_n_train_steps": 2}, "epoch ends"),
    ],
)
def test_a_model_checkpoint_that_cannot_choose_is_refused(
    refusal, tiny, arguments, named, tmp_path
):
    habits = config_with(tmp_path, callbacks={"ModelCheckpoint": arguments})
    assert named in refusal("fit", "-c", tiny, habits, "--out", tmp_path / "run")


def test_early_stopping_on_an_unknown_monitor_names_the_known_ones(refusal, tiny, tmp_path):
    habits = config_with(tmp_path, callbacks={"EarlyStopping": {"monitor": "val_loss"}})
    assert "`val/loss`" in refusal("fit", "-c", tiny, habits, "--out", tmp_path / "run")


@pytest.mark.parametrize(
    ("typed", "named"),
    [
        ("callbacks+=LearningRateFinder", "LearningRateFinder changes a setting"),
        ("callbacks+=BatchSizeFinder", "BatchSizeFinder changes a setting"),
        ("enable_checkpointing=false", "best.ckpt"),
        ("barebones=true", "best.ckpt"),
        ("limit_val_batches=0", "No epoch would be validated"),
        ("check_val_every_n_epoch=4", "No epoch would be validated"),
    ],
)
def test_a_trainer_that_a_run_cannot_record_is_refused_before_it_trains(
    refusal, tiny, typed, named, tmp_path
):
    assert named in refusal("fit", "-c", tiny, f"--trainer.{typed}", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("more", [[], ["--folds=2"]])
def test_a_fast_dev_run_writes_nothing_and_tests_nothing(cli, tiny, more, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps, step = [], anomexpert.CaseClassifier.training_step
    monkeypatch.setattr(
        anomexpert.CaseClassifier, "training_step", lambda *a: steps.append(1) or step(*a)
    )
    cli("fit", "-c", tiny, "--trainer.fast_dev_run=2", "--wandb.mode=offline", *more)
    assert len(steps) == 2 and list(tmp_path.iterdir()) == []


def test_a_study_is_no_fast_dev_run(refusal, tiny, tmp_path):
    typed = ["--base", tiny, "--methods", "DSMIL", "--trainer.fast_dev_run=true"]
    assert "fast_dev_run" in refusal("benchmark", *typed, "--out", tmp_path)


def test_validate_scores_any_epoch_and_leaves_the_test_cases_alone(cli, run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    cli("validate", copy, "--out", tmp_path / "best")
    assert metrics(tmp_path / "best")["val"] == pytest.approx(metrics(run)["val"])
    printed, cases = capsys.readouterr().out, metrics(run)["cases"]
    assert f"trained on {cases['train']} cases" in printed and "Serious. " in printed
    assert printed.endswith(f"Open {tmp_path / 'best/report.html'}\n")
    cli("validate", copy, "--ckpt_path=last", "--out", tmp_path / "last")
    last, found = pd.read_csv(run / "history.csv").iloc[-1], metrics(tmp_path / "last")
    assert (found["best_epoch"], found["val"]["auc"]) == pytest.approx((8, last["val/auc"]))
    assert "test" not in found and not (tmp_path / "last/predictions.csv").exists()


def test_a_checkpoint_is_tested_away_from_its_run(cli, refusal, run, exams, tmp_path):
    file = shutil.copy(run / "last.ckpt", tmp_path / "epoch=7.ckpt")
    assert "--data.source" in refusal("test", file)
    cli("test", "--ckpt_path", file, "--data.source", exams, "--out", tmp_path / "alone")
    cli("test", run, "--ckpt_path", file, "--out", tmp_path / "with-run")
    alone, with_run = (
        pd.read_csv(tmp_path / f"{n}/predictions.csv") for n in ("alone", "with-run")
    )
    assert alone["p_spot"].tolist() == pytest.approx(with_run["p_spot"].tolist())


def test_training_continues_from_a_checkpoint_on_the_longer_curve(cli, run, tmp_path):
    command = ["fit", "-c", run / "config.yaml", "--ckpt_path", run / "last.ckpt"]
    cli(*command, "--trainer.max_epochs=10", "--out", tmp_path)
    history = pd.read_csv(tmp_path / "history.csv")
    expected = [1e-6 + (0.003 - 1e-6) * (1 + math.cos(math.pi * n / 10)) / 2 for n in (8, 9)]
    assert history["epoch"].tolist() == [9, 10] and history["lr"].tolist() == pytest.approx(
        expected
    )


def test_training_starts_from_the_weights_of_a_best_checkpoint(cli, tiny, run, tmp_path):
    still = ["--model.lr=0", "--model.min_lr=0", "--trainer.max_epochs=1"]
    cli("fit", "-c", tiny, "--ckpt_path", run / "best.ckpt", *still, "--out", tmp_path)
    torch.testing.assert_close(weights(tmp_path / "best.ckpt"), weights(run / "best.ckpt"))


@pytest.mark.parametrize(
    ("typed", "named"),
    [
        ("--trainer.max_epochs=8", "Raise --trainer.max_epochs"),
        ("--model.lr=0.1", "another 'lr'"),
        ("--model=DSMIL", "holds a"),
        ("--data.split.seed=3", "holds out"),
        ("--folds=3", "folds cannot start"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(refusal, run, typed, named, tmp_path):
    command = ["fit", "-c", run / "config.yaml", "--ckpt_path", run / "last.ckpt"]
    assert named in refusal(*command, "--trainer.max_epochs=9", typed, "--out", tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("file", ["best.ckpt", "last.ckpt"])
@pytest.mark.parametrize("change", ["validation", "copies"])
def test_a_checkpoint_that_has_trained_on_held_out_cases_is_refused(
    refusal, run, exams, file, change, tmp_path
):
    table = pd.read_csv(exams).drop(columns="split", errors="ignore")
    table["image"] = [str(exams.parent / name) for name in table["image"]]
    splits = table["case"].map(pd.read_csv(run / "splits.csv").set_index("case")["split"])
    if change == "validation":  # The test cases stay, as they do under `keep_test`.
        table["split"] = splits.replace({"train": "val", "val": "train"})
    else:
        table["split"] = splits.replace({"train": "test", "test": "train"})
        table = table.drop(columns="patient", errors="ignore").assign(case="new " + table["case"])
        for row, name in table["image"].items():
            table.loc[row, "image"] = str(tmp_path / f"{row}.jpg")
            Image.open(name).save(table.loc[row, "image"], quality=95)
    table.to_csv(tmp_path / "other.csv", index=False)
    command = ["fit", "-c", run / "config.yaml", "--data.source", tmp_path / "other.csv"]
    command += ["--ckpt_path", run / file, "--trainer.max_epochs=9", "--out", tmp_path / "new"]
    assert "holds out" in refusal(*command)
