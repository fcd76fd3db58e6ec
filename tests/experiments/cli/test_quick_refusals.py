"""A typing error is refused before anything heavy is imported."""

import subprocess
import sys

import pytest

from anomexpert import Recipe
from anomexpert.presets.layers import assignments
from anomexpert.presets.names import packaged_methods, problem_with

COMMAND = (
    "import atexit, sys, anomexpert_experiments.cli as cli; "
    "atexit.register(lambda: print(*sys.modules)); sys.exit(cli.main())"
)
MISTAKES = {
    "fit --data.sorce exams.csv": "Did you mean data.source?",
    "fit --model.encoder.imge_size 64": "Did you mean model.encoder.image_size?",
    "fit --trainer.max_epoch=3": "Did you mean trainer.max_epochs?",
    "fit --model SAMIL --model.top_k 2": "SAMIL has no setting model.top_k",
    "fit --model TransMILL": "There is no class 'TransMILL'",
    "fit --resum": "--resum is unknown",
    "fit --config nowhere.yaml": "neither a file nor",
    "fit --data.source nowhere.csv": "nowhere.csv does not exist",
    "benchmark --model.lrr 1": "Did you mean model.lr?",
    "benchmark --data.source nowhere.csv": "nowhere.csv does not exist",
    "audit nowhere.csv": "nowhere.csv does not exist",
    "test nowhere": "nowhere does not exist",
    "test . --data.shet.encoding gbk": "Did you mean data.sheet?",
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


@pytest.mark.parametrize("method", packaged_methods())
def test_every_setting_that_the_parser_has_passes(method):
    names = [name for name, _ in assignments(Recipe({"model": method}).given)]
    assert len(names) > 100 and not any(problem_with(name, method) for name in names)
