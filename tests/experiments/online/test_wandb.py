import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import wandb

from anomexpert.fitting.tracking import PRIVATE_SETTINGS, RunLogger, Tracking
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
    send, checkpoints = RunLogger.log_epochs, []

    def send_and_fail_after_three(logger, rows):
        send(logger, rows)
        if rows:
            checkpoints.append((tmp_path / "last.ckpt").read_bytes())
        if len(checkpoints) == 3:
            raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(RunLogger, "log_epochs", send_and_fail_after_three)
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
    named = ("--wandb.name=pilot", "--wandb.tags=[a, b]")
    cli("fit", "-c", tiny, "--out", tmp_path, "--wandb.mode=offline", *named)
    assert server.received == []
    sync(tmp_path)
    (run,) = server.runs.values()
    assert (run["displayName"], run["tags"]) == ("pilot", ["a", "b"])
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


def test_the_sweep_of_the_manual(server, tiny, tmp_path):
    page = (Path(__file__).parents[3] / "docs/wandb.md").read_text("utf-8")
    (sweep,) = re.findall("```yaml\n(.*?)```", page, re.S)
    (tmp_path / "sweep.yaml").write_text(sweep)
    shutil.copy(tiny, tmp_path / "cohort.yaml")
    programs = Path(sys.executable).parent
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    for command in (
        "wandb sweep --project anomexpert sweep.yaml",
        "wandb agent --count 2 lab/anomexpert/sweep1",
    ):
        assert command.partition(" lab/")[0].replace(" --count 2", "") in page
        subprocess.run(command.split(), cwd=tmp_path, env=environment, check=True, timeout=300)

    assert list(server.runs) == ["trial0", "trial1"]
    for trial, folder, decay in (("trial0", "run", 0.0003), ("trial1", "run-2", 0.003)):
        results = json.loads((tmp_path / "runs" / folder / "metrics.json").read_text())
        config = json.loads(server.runs[trial]["config"])
        assert (server.runs[trial]["sweep"], config["weight_decay"]["value"]) == ("sweep1", decay)
        assert server.summary(trial)["best/val_auc"] == results["val"]["auc"]
        assert "test" not in results
    sent = "\n".join(server.received)
    assert "secret" not in sent and tmp_path.parent.name not in sent


def test_a_users_wandb_logger_is_as_private(server, cli, tiny, tmp_path):
    logger = "--trainer.logger=WandbLogger --trainer.logger.name=mine --trainer.logger.tags=[a]"
    cli("fit", "-c", tiny, *logger.split(), "--wandb.mode=offline", "--out", tmp_path)
    assert server.received == []
    sync(tmp_path)
    (run,) = server.runs.values()
    assert (run["displayName"], run["tags"]) == ("mine", ["a"])
    assert_mirrored(server, tmp_path)
    assert_nothing_private_was_sent(server, tmp_path)


def test_a_run_that_a_notebook_has_open_gets_nothing_and_stays_open(
    server, cli, tiny, read_wandb, tmp_path
):
    with wandb.init(mode="online", project="notes", dir=tmp_path, settings=PRIVATE_SETTINGS) as own:
        cli("fit", "-c", tiny, "--wandb.mode=offline", "--out", tmp_path / "run")
        assert wandb.run is own
        own.log({"mine": 7})
    assert [row["mine"] for row in server.history(own.id)] == [7]
    assert "val/f1" not in "".join(server.received)
    logged = read_wandb(tmp_path / "run")
    assert (logged["config"]["lr"], logged["run"].project) == (0.003, "anomexpert")
    assert [row["epoch"] for row in logged["history"] if "val/f1" in row] == [1, 2, 3]


@pytest.mark.parametrize(
    "typed", ["--wandb.mode=offline", "--online", "--trainer.logger=WandbLogger"]
)
def test_the_environment_can_switch_it_off(server, cli, tiny, typed, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    cli(
        "fit",
        "-c",
        tiny,
        "--wandb.mode=offline",
        typed,
        "--trainer.max_epochs=1",
        "--out",
        tmp_path,
    )
    assert server.received == [] and not (tmp_path / "wandb").exists()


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
