"""The code of docs/python.md, run as it stands but for a smaller encoder and fewer epochs."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from sklearn.metrics import f1_score, roc_auc_score

import anomexpert
from anomexpert.presets import layers
from anomexpert_experiments.studies import definition

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs/python.md"


def smaller(code):
    return code.replace("max_epochs=20", "max_epochs=3")


def test_the_examples_run(exams, tmp_path, monkeypatch):
    whole, first, by_recipe, in_memory, lab, own_parts, own_loader = re.findall(
        "```python\n(.*?)```", PAGE.read_text("utf-8"), re.S
    )
    assert len(first.splitlines()) < 25
    shutil.copytree(exams.parent, tmp_path, dirs_exist_ok=True)
    shutil.copytree(tmp_path / "secret05", tmp_path / "new-exam")
    (tmp_path / "lab.py").write_text(lab)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lab", raising=False)
    small = {"name": "test_resnet", "weights": "random", "image_size": 32}
    stack = [layers.default_layer(), {"model.encoder": small, "trainer.max_epochs": 2}]
    default = {"model": "AnomExpertPlus"} | dict(
        pair for layer in stack for pair in layers.assignments(layer)
    )
    for module in (layers, definition):
        monkeypatch.setattr(module, "default_layer", lambda: default)
    names = {}

    exec(whole.replace("folds=5", "folds=2").replace('": 10', '": 1').replace("0, 1", "0"), names)
    cases = names["run"].predictions
    auc = roc_auc_score(cases["label"] == "spot", cases["p_spot"])
    assert len(cases) == 24 and names["run"].metrics["test"]["auc"] == pytest.approx(auc)
    assert names["study"].runs["status"].tolist() == ["done", "done"]

    exec(smaller(first), names)
    exported, tested = anomexpert.load("model"), names["data"].cases_in("test")
    predicted = [exported.predict(case.id).predicted for case in tested]
    expected = f1_score([case.label for case in tested], predicted, average="macro")
    assert names["scores"]["test/f1"] == pytest.approx(expected)
    assert names["prediction"].calibrated == names["model"].predict("new-exam").calibrated != {}
    assert (tmp_path / "model/model.onnx").exists()

    exec(in_memory, names)
    assert [found.calibrated for found in names["predictions"]] == [names["prediction"].calibrated]
    exec(by_recipe.replace('"strong", ', ""), names)
    assert names["model"].method_name == "DSMIL" and names["model"].calibration is not None

    exec(smaller(own_parts), names)
    trained, loaded = (names[name].predict("new-exam") for name in ("model", "again"))
    assert loaded.calibrated == trained.calibrated != {}

    exec(own_loader, names)
    assert names["model"].calibration is not None
    del sys.modules["lab"]
