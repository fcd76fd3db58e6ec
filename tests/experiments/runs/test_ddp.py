import json
import signal
import subprocess
import sys
from pathlib import Path

import lightning
import pandas as pd
import pytest
from lightning.pytorch.utilities import rank_zero_only

import anomexpert
from anomexpert.data.batches import EpochSampler, RankBatches

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("cases", "ranks"), [(16, 2), (17, 2), (19, 2), (18, 3), (3, 3)])
def test_the_ranks_share_out_each_case_once_in_equally_many_steps(cases, ranks):
    parts = [RankBatches(EpochSampler(cases, 0, 0), 4, rank, ranks) for rank in range(ranks)]
    assert sorted(draw.case for part in parts for batch in part for draw in batch) == [
        *range(cases)
    ]
    assert all(len(list(part)) == len(parts[0]) and all(part) for part in parts)


def test_two_processes_learn_what_one_does_also_after_a_kill(cli, tiny, interrupt, tmp_path):
    # Five cases a batch split unevenly, and without dropout nothing depends on the rank.
    arguments = ["fit", "--config", tiny, "--data.batch_size=5", "--model.encoder.neck_dropout=0"]
    arguments += ["--trainer.max_epochs=8", "--trainer.accelerator=cpu", "--model.lr=1e-4"]
    one, two = tmp_path / "one", tmp_path / "two"
    cli(*arguments, "--out", one)
    arguments += ["--trainer.devices=2", "--out", two, "--resume", "--wandb.mode=offline"]
    assert interrupt(arguments, (two / "last.ckpt").exists, signal.SIGTERM) == 143
    assert not (two / "metrics.json").exists()
    command = [Path(sys.executable).with_name("anomexpert"), *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True, timeout=150)
    assert output.stdout.count("report.html") == 1 and "resuming" in output.stderr
    assert json.loads((two / "environment.json").read_text())["devices"] == 2

    for name in ("history.csv", "predictions.csv"):
        tables = [
            pd.read_csv(run / name).drop(columns="seconds", errors="ignore") for run in (one, two)
        ]
        pd.testing.assert_frame_equal(*tables, atol=1e-4)


def test_two_processes_agree_to_keep_a_frozen_start(tiny, tmp_path):
    tuned = "--model.encoder={frozen: false, keep_neck: true, freeze_batch_norm: true}"
    # This rate spoils the model, so no epoch may replace the start.
    arguments = ["fit", "-c", tiny, tuned, "--frozen_start={epochs: 8, lr: 0.003}", "--model.lr=1"]
    arguments += ["--trainer={max_epochs: 2, accelerator: cpu, devices: 2}", "--choose_epoch=last"]
    command = [Path(sys.executable).with_name("anomexpert"), *arguments, "--out", tmp_path]
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    assert pd.read_csv(tmp_path / "history.csv")["epoch"].tolist() == [0, 1, 2]
    assert json.loads((tmp_path / "metrics.json").read_text())["best_epoch"] == 0


def test_a_rank_in_the_environment_does_not_let_a_lone_run_overwrite(
    refusal, tiny, run, monkeypatch
):
    monkeypatch.setattr(rank_zero_only, "rank", 3)
    assert "already holds a run" in refusal("fit", "--config", tiny, "--out", run)


def test_lightnings_own_sampler_is_refused():
    encoder = anomexpert.EncoderConfig("test_resnet", "random", image_size=32)
    model = anomexpert.AnomExpert(class_names=["a", "b"], encoder=encoder)
    with pytest.raises(anomexpert.InputError, match="use_distributed_sampler=False"):
        model.check_trainer(lightning.Trainer(accelerator="cpu", devices=2, logger=False))


SIGNALLED_IN_A_STEP = """
import os, signal
from lightning.pytorch import Callback

class Signal(Callback):
    def on_before_backward(self, trainer, *_):
        if trainer.global_rank == 1 and trainer.current_epoch == 1:
            os.kill(os.getpid(), signal.SIGTERM)
"""


def test_a_signal_to_one_rank_within_a_step_stops_both(tiny, tmp_path, monkeypatch):
    (tmp_path / "signalled.py").write_text(SIGNALLED_IN_A_STEP)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    arguments = ["fit", "-c", tiny, "--trainer={max_epochs: 3, accelerator: cpu, devices: 2}"]
    arguments += ["--trainer.callbacks+=signalled.Signal", "--out", tmp_path / "run"]
    command = [Path(sys.executable).with_name("anomexpert"), *arguments]
    assert subprocess.run(command, check=False, timeout=120).returncode == 143
    assert pd.read_csv(tmp_path / "run/history.csv")["epoch"].tolist() == [1]
