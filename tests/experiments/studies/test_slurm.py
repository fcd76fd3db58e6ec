import os
import signal
import threading
import time

import pandas as pd
import pytest
import yaml

from anomexpert_experiments.studies import execution, slurm

pytestmark = pytest.mark.slow

# A scheduler for one job, which it runs again if the job has asked for that.
SCHEDULER = {
    "sbatch": """
        for script; do :; done; cp "$script" job.sh
        export SLURM_JOB_ID=7
        while bash job.sh; rm requeued; do echo >> restarts; done > scheduler.log 2>&1 &
        echo Submitted batch job 7""",
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; [ "${1#*%[jA]}" != "$1" ] && shift; done\n'
    'echo $$ > task.pid; exec "$@"',
    "scontrol": "touch requeued",
    "sacct": "",
    "scancel": "",
}
# An sbatch that runs a job, or the jobs of an array, one after the other.
SBATCH_FOR_ARRAYS = r"""#!/bin/bash
for script; do :; done; cp "$script" "job-$$.sh"
export SLURM_JOB_ID=$$
last=$(sed -n 's/.*--array=0-\([0-9]*\).*/\1/p' "$script")
echo $((last + 1)) >> submitted
for task in $(seq 0 "${last:-0}"); do
    [ "$last" ] && export SLURM_ARRAY_JOB_ID=$$ SLURM_ARRAY_TASK_ID=$task
    bash "job-$$.sh"
done >> scheduler.log 2>&1 &
echo Submitted batch job $$"""


@pytest.fixture
def study(tiny, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, script in SCHEDULER.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0.1)
    monkeypatch.chdir(tmp_path)
    settings = {"trainer.max_epochs": 20, "patience": None}
    definition = {"base": str(tiny), "seeds": [0], "settings": settings}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(definition))
    return ["benchmark", "--config", "study.yaml", "--out", "out", "--slurm"]


def test_a_preempted_job_resumes_to_the_result_of_an_unbroken_run(cli, study, tmp_path):
    run = tmp_path / "out/runs/base/seed-0"

    def signal_when(ready, number):
        while not ready():
            time.sleep(0.01)
        os.kill(int((tmp_path / "task.pid").read_text()), number)

    def preempt():
        # Slurm queues a pre-empted job again by itself. One that is out of time has to ask.
        (tmp_path / "requeued").touch()
        signal_when((run / "last.ckpt").exists, signal.SIGTERM)
        signal_when(lambda: "resuming" in run.with_suffix(".log").read_text(), signal.SIGUSR2)

    threading.Thread(target=preempt, daemon=True).start()
    cli(*study, "partition=short", "time=30", "setup=echo one", "setup=echo two", "exclusive=false")
    assert (tmp_path / "restarts").read_text() == "\n\n"
    assert run.with_suffix(".log").read_text().count("resuming after epoch") == 2
    script = (tmp_path / "job.sh").read_text()
    assert all(line in script for line in ("--partition=short", "--time=30", "--gpus-per-node=1"))
    assert "echo one\necho two\n" in script and "exclusive" not in script

    cli("fit", "--config", run / "config.yaml", "--out", "unbroken")
    tables = [pd.read_csv(folder / "predictions.csv") for folder in (run, tmp_path / "unbroken")]
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_trials_go_as_an_array_and_then_the_run_with_their_winner(cli, study, tmp_path):
    (tmp_path / "bin/sbatch").write_text(SBATCH_FOR_ARRAYS)
    cli(*study, "--tune=2", "--trainer.max_epochs=1")
    assert (tmp_path / "submitted").read_text().split() == ["2", "1"]
    trials = pd.read_csv(tmp_path / "out/tuning.csv")
    config = yaml.safe_load((tmp_path / "out/runs/base/seed-0/config.yaml").read_text())
    assert trials["done"].all()
    assert trials.query("chosen")["lr"].item() == config["model"]["init_args"]["lr"]


def test_no_array_is_larger_than_slurm_allows(cli, study, tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "MOST_TASKS_IN_AN_ARRAY", 2)
    arrays = []

    def carry_out_here(runs, _executor):
        arrays.append([run.seed for run in runs])
        execution.execute(runs, execution.Machine(jobs=1, threads=1, gpus=0))

    monkeypatch.setattr(slurm, "_submit_array", carry_out_here)
    cli(*study, "--seeds", 0, 1, 2, "--trainer.max_epochs=1")
    assert arrays == [[0, 1], [2]]
    assert list(pd.read_csv(tmp_path / "out/runs.csv")["seed"])[:3] == [0, 1, 2]


@pytest.mark.parametrize(
    ("option", "named"), [("gpu", "KEY=VALUE"), ("time=2:00", "minutes"), ("queue=a", "partition")]
)
def test_a_bad_option_is_named_and_leaves_the_folder_unused(
    refusal, study, tmp_path, option, named
):
    assert named in refusal(*study, option)
    assert not (tmp_path / "out").exists()
