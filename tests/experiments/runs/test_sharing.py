"""What keeps a run cheap, and polite on a shared machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from anomexpert_experiments.runs.checkpointing import LATER, DurableCheckpointIO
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
