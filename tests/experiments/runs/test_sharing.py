"""What keeps a run cheap, and polite on a shared machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from anomexpert.fitting.checkpointing import LATER, DurableCheckpointIO
from anomexpert_experiments.studies import execution
from anomexpert_experiments.studies.planning import PlannedRun


def test_a_held_checkpoint_keeps_its_weights_and_is_written_before_the_next(tmp_path):
    io, weight, best = DurableCheckpointIO(), torch.zeros(2), tmp_path / "best.ckpt"
    for _ in range(2):
        io.save_checkpoint({"state_dict": {"weight": weight}}, best, LATER)
        weight += 1
    assert not best.exists()
    io.save_checkpoint({}, tmp_path / "last.ckpt")
    assert torch.load(best)["state_dict"]["weight"].tolist() == [1, 1]

    io.save_checkpoint({"state_dict": {"weight": weight}}, best, LATER)
    io.teardown()
    assert torch.load(best)["state_dict"]["weight"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("frozen", "runs", "jobs", "asked", "expected"),
    [
        (False, 55, None, "", (8, 1)),
        (False, 2, None, "", (2, 4)),
        (False, 55, 2, "3", (2, 3)),
        (True, 55, 1, "", (1, 1)),
        (True, 55, 1, "3", (1, 3)),
        (True, 55, 4, "3", (4, 2)),
    ],
)
def test_a_study_keeps_to_its_cores_and_threads(monkeypatch, frozen, runs, jobs, asked, expected):
    monkeypatch.setattr(execution, "usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(torch, "get_num_threads", lambda: int(asked or 8))
    config = {"trainer": {"accelerator": "cpu"}, "data": {"augment": False}}
    config["model"] = {"init_args": {"encoder": {"frozen": frozen}}}
    machine = execution.Machine.for_runs([PlannedRun("", 0, "", Path(), config)] * runs, jobs)
    assert (machine.jobs, machine.threads) == expected


@pytest.mark.parametrize(
    ("free_gb", "cores", "changes", "jobs", "expected"),
    [
        ([80], 16, {}, None, 4),
        ([80, 80], 16, {}, None, 8),
        ([80, 7], 16, {}, None, 4),
        ([1], 16, {}, None, 1),
        ([80, 80], 6, {}, None, 6),
        ([80, 80], 1, {}, None, 2),
        ([80, 80], 16, {}, 3, 3),
        ([80, 80], 16, {"augment": True}, None, 2),
        ([80, 80], 16, {"reading": {"feature_bags": True}}, None, 2),
    ],
)
def test_small_runs_share_a_gpu_as_far_as_its_memory_and_the_cores_go(
    monkeypatch, free_gb, cores, changes, jobs, expected
):
    monkeypatch.setattr(execution, "usable_cores", lambda: cores)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free_gb))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (free_gb[gpu] * 10**9, 80 * 10**9))
    config = {"trainer": {"accelerator": "auto"}}
    config["data"] = {"augment": False, "reading": {"feature_bags": False}} | changes
    config["model"] = {"init_args": {"encoder": {"frozen": True}}}
    machine = execution.Machine.for_runs([PlannedRun("", 0, "", Path(), config)] * 55, jobs)
    assert (machine.jobs, machine.gpus) == (expected, len(free_gb))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has an affinity to set.")
@pytest.mark.parametrize(("given", "expected"), [(None, "passive"), ("active", "active")])
def test_the_users_affinity_and_wait_policy_hold(given, expected):
    program = """
import os
from anomexpert_experiments.processor import spin_briefly, usable_cores
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
spin_briefly()
print(usable_cores(), os.environ["OMP_WAIT_POLICY"])"""
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    env |= {"OMP_WAIT_POLICY": given} if given else {}
    output = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert output.split() == ["1", expected]
