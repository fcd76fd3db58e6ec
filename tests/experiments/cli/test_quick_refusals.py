"""A typing error is named, and a missing file is refused before anything heavy is imported."""

import subprocess
import sys

import pytest

COMMAND = (
    "import atexit, sys, anomexpert_experiments.cli as cli; "
    "atexit.register(lambda: print(*sys.modules)); sys.exit(cli.main())"
)
TYPOS = {
    "fit --data.sorce exams.csv": "Did you mean data.source?",
    "fit --model.encoder.imge_size 64": "Did you mean model.encoder.image_size?",
    "fit --trainer.max_epoch=3": "Did you mean trainer.max_epochs?",
    "fit --model SAMIL --model.top_k 2": "SAMIL has no setting model.top_k",
    "fit --model TransMILL": "There is no class 'TransMILL'",
    "fit --resum": "There is no setting resum",
    "fit --data.sourc exams.csv": "Did you mean data.source?",
    "fit --patiense 3": "Did you mean patience?",
    "fit --optimizer.lr 0.1": "needs its class",
    "benchmark --model.lrr 1": "Did you mean model.lr?",
    "audit . --data.shet.encoding gbk": "Did you mean data.sheet?",
}
MISTAKES = {
    "fit --config nowhere.yaml": "neither a file nor",
    "fit --data.source": "expected one argument",
    "fit --data.source nowhere.csv": "nowhere.csv does not exist",
    "benchmark --data.source nowhere.csv": "nowhere.csv does not exist",
    "audit nowhere.csv": "nowhere.csv does not exist",
    "test nowhere": "nowhere does not exist",
    "predict . nowhere": "nowhere does not exist",
    "export . --no-onx": "unrecognized arguments: --no-onx",
    "report nowhere": "nowhere does not exist",
}


@pytest.mark.parametrize("typed", MISTAKES)
def test_a_mistake_is_named_without_waiting_for_torch(typed, tmp_path):
    call = [sys.executable, "-c", COMMAND, *typed.split()]
    ended = subprocess.run(call, capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 2 and MISTAKES[typed] in ended.stderr
    assert "argparse" in ended.stdout.split()
    assert not {"torch", "pandas"} & set(ended.stdout.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("typed", TYPOS)
def test_a_mistyped_setting_is_named_with_the_nearest(refusal, typed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert TYPOS[typed] in refusal(*typed.split())
    assert not list(tmp_path.iterdir())
