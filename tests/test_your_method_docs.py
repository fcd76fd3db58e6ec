"""docs/your-method.md, from the new method to its row in LaTeX, with a small encoder."""

import json
import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs/your-method.md"
SMALLER = [
    *("--model.encoder.name=test_resnet", "--model.encoder.weights=random"),
    *("--model.encoder.image_size=32", "--trainer.max_epochs=2", "--wandb.mode=disabled"),
]


def test_a_method_with_an_extra_loss_gets_its_row(cli, refusal, make_exams, tmp_path, monkeypatch):
    text = PAGE.read_text("utf-8")
    make_exams(tmp_path)
    (tmp_path / "soft_max.py").write_text(re.search("```python\n(.*?)```", text, re.S)[1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "soft_max", raising=False)

    script = "".join(re.findall("```sh\n(.*?)```", text, re.S))
    options = {"fit": SMALLER, "benchmark": [*SMALLER, "--seeds", 0]}
    for program, command, *arguments in map(shlex.split, script.splitlines()):
        if program == "anomexpert":
            cli(command, *arguments, *options.get(command, []))

    assert (pd.read_csv("runs/mine/history.csv")["train/sparsity_loss"] > 0).all()
    cases = pd.read_csv("runs/study/runs/SoftMaxMIL/seed-0/predictions.csv")
    (row,) = re.findall("^SoftMaxMIL & .*", Path("runs/study/table.tex").read_text(), re.M)
    assert f"{100 * accuracy_score(cases['label'], cases['predicted']):.1f}" in row.split("&")[2]
    assert len(json.loads(Path("runs/study/study.json").read_text())["variants"]) == 3

    cli(command, *arguments, *options[command])  # The study's processes saw the same code.
    source = tmp_path / "soft_max.py"
    source.write_text(source.read_text().replace(".abs()", ".square()"))
    del sys.modules["soft_max"]
    message = refusal(command, *arguments, *options[command])
    assert "soft_max.SoftMaxMIL" in message and "runs/SoftMaxMIL/seed-0" in message
