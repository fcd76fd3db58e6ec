import json
import signal

import pandas as pd
import pytest
import torch

import anomexpert
from anomexpert.fitting.checkpointing import EpochRecorder
from anomexpert.recipe.choosing import RULES

pytestmark = pytest.mark.slow

TUNED = [
    *("--model.encoder.frozen", "false", "--model.encoder.keep_neck", "true"),
    *("--model.encoder.freeze_batch_norm", "true", "--data.augment", "true"),
    *("--frozen_start.epochs", 8, "--frozen_start.lr", 0.003, "--frozen_start.batch_size", 4),
]


def chosen(choice, **curves):
    recorder = EpochRecorder(None, 0, None, RULES[choice])
    table = pd.DataFrame(curves).rename(columns=lambda n: n if n == "epoch" else f"val/{n}")
    recorder.history = table.to_dict("records")
    return recorder.best_epoch


@pytest.mark.parametrize(("choice", "epoch"), [("f1", 1), ("auc", 2), ("loss", 3), ("last", 4)])
def test_the_epoch_is_chosen_by_the_score_that_is_named(choice, epoch):
    scores = {"f1": [9, 9, 1, 1], "auc": [1, 9, 1, 1], "loss": [9, 9, 1, 9]}
    assert chosen(choice, epoch=[1, 2, 3, 4], **scores) == epoch


def test_no_epoch_with_a_lower_f1_or_auc_replaces_the_start():
    assert chosen("last", epoch=[0, 1, 2, 3], f1=[5, 5, 9, 4], auc=[5, 6, 4, 9]) == 1
    assert chosen("last", epoch=[0, 1, 2], mae=[5, 4, 6]) == 1, "A lower error is better."
    assert chosen("loss", epoch=[0, 1], f1=[5, 4], auc=[5, 9], loss=[9, 1]) == 0


def test_fine_tuning_that_harms_ends_with_the_frozen_model(cli, tiny, tmp_path):
    harm = ["--model.lr", 0.3, "--model.backbone_lr", 0.3, "--trainer.max_epochs", 1]
    cli("fit", "--config", tiny, *TUNED, *harm, "--choose_epoch", "loss", "--out", tmp_path)
    history = pd.read_csv(tmp_path / "history.csv")
    assert history["epoch"].tolist() == [0, 1] and history["val/loss"].is_monotonic_increasing
    assert json.loads((tmp_path / "metrics.json").read_text())["best_epoch"] == 0

    frozen = tmp_path / "frozen"
    cli("fit", "--config", tiny, "--trainer.max_epochs", 8, "--choose_epoch=loss", "--out", frozen)
    ours, theirs = (pd.read_csv(f / "predictions.csv")["p_spot"] for f in (tmp_path, frozen))
    assert ours.tolist() == pytest.approx(theirs.tolist(), abs=1e-5)
    assert not (tmp_path / "frozen-start/predictions.csv").exists()


def test_the_backbone_moves_at_its_own_rate_and_a_killed_run_resumes(
    cli, tiny, interrupt, tmp_path
):
    rates = ["--model.lr", 1e-3, "--model.backbone_lr", 1e-5, "--trainer.max_epochs", 12]
    command = ["fit", "--config", tiny, *TUNED, *rates, "--resume", "--out"]
    cli(*command, tmp_path / "unbroken")
    start = anomexpert.load(tmp_path / "unbroken/frozen-start").state_dict()
    last = torch.load(tmp_path / "unbroken/last.ckpt")
    moved = {name: (t - start[name]).abs().max() for name, t in last["state_dict"].items()}
    # Adam moves a weight by at most about its rate in each step.
    assert 0 < moved["encoder.backbone.conv1.0.weight"] < 1e-5 * last["global_step"]
    assert moved["encoder.neck.layers.1.weight"] > 1e-5 * last["global_step"]
    assert moved["encoder.neck.mean"] == moved["encoder.backbone.bn1.running_mean"] == 0

    killed = tmp_path / "killed"
    assert interrupt([*command, killed], (killed / "last.ckpt").exists, signal.SIGKILL) == -9
    cli(*command, killed)
    ours, theirs = (pd.read_csv(f / "history.csv") for f in (killed, tmp_path / "unbroken"))
    assert ours["val/loss"].tolist() == pytest.approx(theirs["val/loss"].tolist(), abs=1e-6)


def test_a_frozen_start_needs_something_to_fine_tune(refusal, tiny, tmp_path):
    command = ["fit", "--config", tiny, "--frozen_start.epochs", 1, "--out", tmp_path]
    assert "frozen is set" in refusal(*command)
    assert "keep_neck" in refusal(*command, "--model.encoder.frozen", "false")
