import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from anomexpert_experiments.runs.tracking import CurveMirror, Tracking, public_settings
from anomexpert_experiments.studies.dashboards import log_study

pytestmark = pytest.mark.slow

DASHBOARD = ("dashboard", "--online", "--entity", "lab")


def assert_nothing_private_was_sent(server, tmp_path):
    sent = "\n".join(server.received)
    places = (tmp_path.parent.name, sys.prefix, Path.cwd(), Path(sys.argv[0]).absolute())
    for private in (*places, "secret", ".png", "2024000", "north", "femur"):
        assert re.findall(f".{{0,80}}{re.escape(str(private))}.{{0,40}}", sent) == []
    assert not re.search(rf'"{re.escape(socket.gethostname())}\\*"', sent)
    (run,) = server.runs.values()
    assert run.get("host", "anomexpert") == run["program"] == "anomexpert"


def assert_mirrored(server, folder):
    (run,) = server.runs
    assert run == json.loads((folder / "environment.json").read_text())["id"]
    logged, history = pd.DataFrame(server.history(run)), pd.read_csv(folder / "history.csv")
    assert logged["epoch"].tolist() == history["epoch"].tolist()
    assert logged["train/loss"].tolist() == pytest.approx(history["train/loss"].tolist())
    results = json.loads((folder / "metrics.json").read_text())
    assert server.summary(run)["best/test_f1"] == results["test"]["f1"]


def test_a_run_resumed_from_an_earlier_epoch_logs_each_once(
    server, cli, tiny, tmp_path, monkeypatch
):
    command = ("fit", "-c", tiny, "--out", tmp_path, "--online", "--trainer.max_epochs=5")
    send, checkpoints = CurveMirror.on_train_epoch_end, []

    def send_and_fail_after_three(*arguments):
        send(*arguments)
        checkpoints.append((tmp_path / "last.ckpt").read_bytes())
        if len(checkpoints) == 3:
            raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(CurveMirror, "on_train_epoch_end", send_and_fail_after_three)
        cli(*command)
    assert [len(server.history(run)) for run in server.runs] == [3]
    (tmp_path / "last.ckpt").write_bytes(checkpoints[0])
    cli(*command, "--resume")
    assert_mirrored(server, tmp_path)
    assert_nothing_private_was_sent(server, tmp_path)


def sync(folder):
    """The command in the docs. Without the variable, `wandb` sends the path of its own program."""
    command = [Path(sys.executable).with_name("wandb"), "sync", *folder.glob("wandb/offline-run-*")]
    environment = os.environ | {"WANDB_PROGRAM": "anomexpert"}
    subprocess.run(command, env=environment, check=True, timeout=120, stdin=subprocess.DEVNULL)


def test_an_offline_run_sends_nothing_until_it_is_synced(server, cli, tiny, tmp_path):
    cli("fit", "-c", tiny, "--out", tmp_path, "--wandb.mode=offline")
    assert server.received == []
    sync(tmp_path)
    assert_mirrored(server, tmp_path)
    assert_nothing_private_was_sent(server, tmp_path)


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_studys_table_arrives_without_its_path(server, tmp_path, mode):
    table = pd.DataFrame({"method": ["AnomExpert"], "f1_mean": [0.75]})
    log_study(Tracking(mode, study="pilot"), tmp_path, table, synthetic=False)
    if mode == "offline":
        sync(tmp_path)
    (uploaded,) = [text for name, text in server.uploads.items() if name.endswith(".table.json")]
    assert json.loads(uploaded)["data"] == [["AnomExpert", 0.75]]
    (run,) = server.runs
    assert f"/{server.summary(run)['study_table']['path']}" in server.uploads
    assert not any("Artifact" in request for request in server.received if "mutation" in request)
    assert_nothing_private_was_sent(server, tmp_path)


def test_a_run_that_the_server_refuses_names_the_reason(server, refusal, tiny, tmp_path):
    server.refusals["UpsertBucket"] = (403, "permission denied")
    message = refusal("fit", "-c", tiny, "--out", tmp_path, "--online")
    assert "permission denied" in message and "--wandb.entity" in message


def test_numbers_that_name_something_in_the_data_are_no_public_settings():
    data = {
        "batch_size": 8,
        "reading": {"frames": 4},
        "sheet": {"rename_labels": {"Müller": 1}},
        "select": {"where": {"patient": 4711}},
    }
    encoder = {"name": "/home/me/vit", "feature_width": None, "network": None}
    model = {"class_path": "Method", "init_args": {"encoder": encoder}}
    resolved = {"model": model, "data": data, "seed_everything": 0, "trainer": {"max_epochs": 1}}
    public = public_settings(resolved)
    assert {key: value for key, value in public.items() if key.startswith("data")} == {
        "data_batch_size": 8,
        "data_reading_frames": 4,
    }
    assert public["encoder_name"] == "vit"


def test_a_second_call_adds_no_dashboard_but_another_study_does(server, cli, capsys):
    cli(*DASHBOARD)
    addresses = re.findall(r"http\S+", capsys.readouterr().out)
    cli(*DASHBOARD)
    assert re.findall(r"http\S+", capsys.readouterr().out) == addresses
    assert len(set(addresses)) == 2
    cli(*DASHBOARD, "--study", "pilot")
    assert [view["displayName"] for view in server.views] == [
        "AnomExpert comparison",
        "AnomExpert ablation",
        "AnomExpert comparison: pilot",
        "AnomExpert ablation: pilot",
    ]


@pytest.mark.parametrize(
    ("operation", "status", "reason"),
    [
        ("UpsertView2", 404, "project not found"),
        ("UpsertView2", 403, "permission denied"),
        ("View", 200, "permission denied"),
    ],
)
def test_a_dashboard_that_the_server_refuses_names_the_reason(
    server, refusal, operation, status, reason
):
    server.refusals[operation] = (status, reason)
    message = refusal(*DASHBOARD)
    assert reason in message and "lab/anomexpert" in message
    assert server.views == []
