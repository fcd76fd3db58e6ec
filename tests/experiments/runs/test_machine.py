"""Other people's machines, simulated by what they tell PyTorch and the environment."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.utilities import rank_zero_only

from anomexpert.errors import InputError
from anomexpert_experiments.runs.run import Run

pytestmark = pytest.mark.slow

BATCH_JOB = {"JOB_ID": 7, "JOB_NAME": "job.sh", "PROCID": 0, "LOCALID": 0, "NODEID": 0}


@pytest.fixture
def trainer(recipe_of, tiny, tmp_path):
    def make(*overrides):
        return Run(recipe_of(f"--config={tiny}", *overrides), tmp_path).trainer

    return make


@pytest.fixture
def old_driver(monkeypatch):
    def initialise():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    def listed():
        return len(os.environ["CUDA_VISIBLE_DEVICES"].split())

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: listed() > 0)
    monkeypatch.setattr(torch.cuda, "device_count", listed)
    monkeypatch.setattr(torch.cuda, "_lazy_init", initialise)


@pytest.fixture
def slurm(monkeypatch):
    def enter(**variables):
        for name, value in (BATCH_JOB | variables).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    # A Trainer leaves its rank here.
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    return enter


@pytest.mark.parametrize("augment", [True, False])
def test_fit_on_an_old_driver_names_both_remedies(old_driver, refusal, tiny, tmp_path, augment):
    message = refusal("fit", "-c", tiny, "--out", tmp_path / "run", f"--data.augment={augment}")
    assert "too old" in message
    assert "--trainer.accelerator cpu" in message and "install a PyTorch" in message
    assert not (tmp_path / "run").exists()


def test_a_trained_run_on_an_old_driver_needs_the_cpu(run, old_driver, cli, refusal, tmp_path):
    assert "--device cpu" in refusal("test", run, "--out", tmp_path)
    cli("test", run, "--out", tmp_path, "--device", "cpu")


def test_the_remedy_for_an_old_driver_trains(old_driver, cli, tiny, tmp_path):
    cli("fit", "-c", tiny, "--out", tmp_path, "--trainer.accelerator=cpu")
    assert json.loads((tmp_path / "environment.json").read_text())["device"] == "cpu"


@pytest.mark.parametrize("device", ["gpu0", "cuda:99", "meta", "hpu"])
def test_a_device_that_cannot_compute_is_refused(run, refusal, device):
    assert f"Cannot use --device {device}" in refusal("test", run, "--device", device)


def test_a_mac_trains_on_its_cpu_unless_asked(trainer, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    assert trainer().strategy.root_device.type == "cpu"


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize(
    "job",
    [
        {"NTASKS": 8},
        {"NTASKS": 1},
        {"NTASKS": 4, "NTASKS_PER_NODE": 4},
        {"NTASKS": 1, "STEP_NUM_TASKS": 1},
    ],
)
@pytest.mark.slow
def test_a_lone_command_in_a_slurm_job_starts_its_own_processes(trainer, slurm, job, devices):
    slurm(**job)
    made = trainer("--trainer.accelerator=cpu", f"--trainer.devices={devices}")
    assert made.world_size == devices
    assert devices == 1 or not made.strategy.cluster_environment.creates_processes_externally


def test_the_tasks_of_srun_are_the_ranks(trainer, slurm):
    slurm(NTASKS=2, STEP_NUM_TASKS=2, NTASKS_PER_NODE=2, PROCID=1, LOCALID=1)
    made = trainer("--trainer.accelerator=cpu", "--trainer.devices=2")
    assert (made.global_rank, made.world_size) == (1, 2)
    assert made.strategy.cluster_environment.creates_processes_externally


@pytest.mark.parametrize(
    ("job", "setting", "remedy"),
    [
        ({"NTASKS": 2, "STEP_NUM_TASKS": 2}, "devices=2", "--ntasks-per-node"),
        ({"NTASKS": 2, "STEP_NUM_TASKS": 2, "NTASKS_PER_NODE": 2}, "devices=1", "Make them equal"),
        ({"NTASKS": 2, "NTASKS_PER_NODE": 1}, "num_nodes=2", "start the command with srun"),
    ],
)
def test_tasks_that_do_not_match_the_devices_are_refused(trainer, slurm, job, setting, remedy):
    slurm(**job)
    with pytest.raises(InputError, match=remedy):
        trainer("--trainer.accelerator=cpu", f"--trainer.{setting}")


@pytest.mark.parametrize(
    ("precision", "augment", "has_bf16", "expected"),
    [
        ("auto", True, True, "bf16-mixed"),
        ("auto", True, False, "32-true"),
        ("auto", False, True, "32-true"),
        ("null", True, True, "32-true"),
        ("32", True, True, "32-true"),
    ],
)
def test_a_cpu_gets_bf16_for_pixels_if_it_has_it_and_is_asked(
    trainer, monkeypatch, precision, augment, has_bf16, expected
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    asked = [f"--trainer.precision={precision}", f"--data.augment={augment}"]
    assert trainer("--trainer.accelerator=cpu", *asked).precision == expected


def test_the_chosen_precision_is_recorded_and_kept(cli, trainer, tiny, tmp_path, monkeypatch):
    asked = ["--trainer.accelerator=cpu", "--trainer.precision=auto", "--data.augment=true"]
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    cli("fit", "-c", tiny, "--out", tmp_path, *asked, "--trainer.max_epochs=1")
    assert json.loads((tmp_path / "environment.json").read_text())["precision"] == "bf16-mixed"
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert trainer(*asked).precision == "bf16-mixed"


def test_denormal_numbers_are_zero_in_a_training_step_and_nowhere_else(recipe_of, tiny, tmp_path):
    kept = {}

    def note(where):
        kept[where] = (torch.tensor(1e-30) * 1e-10).item() > 0

    probe = LambdaCallback(
        on_before_backward=lambda *_: note("step"),
        on_validation_start=lambda *_: note("validation"),
    )
    run = Run(recipe_of(f"--config={tiny}", "--trainer.max_epochs=1"), tmp_path)
    run.trainer.callbacks.append(probe)
    run.trainer.fit(run.model, run.data)
    note("afterwards")
    assert kept == {"step": False, "validation": True, "afterwards": True}


def test_batch_norm_does_not_train_apart_on_several_devices(trainer):
    several = ("--trainer.devices=2", "--trainer.accelerator=cpu", "--model.encoder.frozen=false")
    with pytest.raises(InputError, match="BatchNorm would see each device's cases alone"):
        trainer(*several)
    assert trainer(*several, "--model.encoder.freeze_batch_norm=true").world_size == 2


def test_a_history_that_is_open_in_excel_stops_no_run(cli, tiny, tmp_path, monkeypatch):
    replace = Path.replace

    def replace_unless_locked(partial, target):
        if target.name == "history.csv" and target.exists():
            raise PermissionError(13, "Access is denied")
        replace(partial, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    cli("fit", "--config", tiny, "--out", tmp_path)
    assert list(pd.read_csv(tmp_path / "history-latest.csv")["epoch"]) == [1, 2, 3]
