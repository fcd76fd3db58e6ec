"""`fit` and `benchmark`, as a notebook or a script calls them."""

import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

from anomexpert import InputError
from anomexpert_baselines import MeanNetMIL
from anomexpert_experiments import benchmark, fit

pytestmark = pytest.mark.slow

# The classes are made by `exec`, so that, as in a notebook, no file holds their source.
SCRIPT = '''
import sys
import pandas as pd
from anomexpert_experiments import benchmark, fit

print("the script starts")
exec("""
from torch import nn
from anomexpert import CaseClassifier, Diagnosis

def weights_of(bags, scores):
    return bags.softmax(scores[..., 0])

class Mine(CaseClassifier):
    def __init__(self, gain: float = 2.0, **kwargs):
        super().__init__(**kwargs)
        self.gain, self.classifier = gain, nn.Linear(self.encoder.width, self.num_classes)

    def aggregate(self, bags):
        weights = weights_of(bags, bags.pad(self.classifier(bags.flat())))
        return Diagnosis.class_blind(self.gain * self.classifier(bags.pool(weights)), weights)
""")
exams, tiny = pd.read_csv("exams.csv", dtype=str), sys.argv[1]
run = fit(exams, "run", config=tiny, model=Mine, folds=2)
assert run.model.predict("secret03").predicted in ("clear", "spot")
study = benchmark(exams, "study", base=tiny, methods=[Mine, "MaxNetMIL"], seeds=range(1), folds=2)
print(study.runs.set_index("method")["status"].to_dict(), list(study.table["method"]))
'''


def test_a_class_without_a_module_trains_alike_in_a_run_and_a_study(make_exams, tiny, tmp_path):
    make_exams(tmp_path)
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", tiny]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.count("the script starts") == 1
    assert "{'MaxNetMIL': 'done', 'Mine': 'done'} ['MaxNetMIL', 'Mine']" in printed
    alone, in_study = (
        tmp_path / run / "predictions.csv" for run in ("run", "study/runs/Mine/seed-0")
    )
    assert alone.read_text() == in_study.read_text()


def test_a_run_from_a_frame_is_that_of_its_sheet_and_opens_from_anywhere(
    cli, exams, tiny, tmp_path, monkeypatch
):
    frame, out = pd.read_csv(exams), tmp_path / "run"
    frame["name"] = "Maria Muster " + frame["case"]
    cli("fit", "-c", tiny, "--trainer.max_epochs=2", "--out", tmp_path / "of-sheet")
    monkeypatch.chdir(exams.parent)
    options = {"config": tiny, "settings": {"trainer.max_epochs": 2}}
    run = fit(frame.set_index("case"), out, **options)
    expected = pd.read_csv(tmp_path / "of-sheet/predictions.csv")
    assert run.predictions["p_spot"].tolist() == pytest.approx(expected["p_spot"].tolist())
    case = run.predictions.iloc[0]
    assert run.model.predict(case["case"]).probabilities["spot"] == pytest.approx(
        case["p_spot"], abs=1e-5
    )
    assert not any(b"Muster" in file.read_bytes() for file in out.rglob("*") if file.is_file())

    (sheet,) = tmp_path.glob("run-exams-*.csv")
    assert sheet.stat().st_mode & 0o077 == 0
    with pytest.raises(InputError, match="data has changed"):
        fit(frame[frame["case"] != "secret00"], out, resume=True, **options)
    assert list(tmp_path.glob("run-exams-*.csv")) == [sheet]
    assert fit(frame, out, resume=True, **options).metrics == run.metrics

    monkeypatch.chdir(tmp_path)
    (out / "metrics.json").unlink()
    cli("fit", "--resume", "--out", out)
    cli("test", out, "--out", "again")
    cli("report", out)
    assert pd.read_csv("again/predictions.csv")["p_spot"].tolist() == expected["p_spot"].tolist()


def test_a_mistake_in_a_frame_names_its_row_and_leaves_no_file(exams, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(exams.parent)
    frame = pd.read_csv(exams)
    frame.loc[3, "image"] = "gone.png"
    with pytest.raises(InputError, match=r"(?s)The DataFrame, row 5.*working directory.*iloc\[0\]"):
        fit(frame, tmp_path / "run", config=tiny)
    assert list(tmp_path.iterdir()) == []


def test_what_cannot_be_trained_is_refused_before_anything_is_written(tiny, tmp_path, monkeypatch):
    class Local(MeanNetMIL):
        pass

    def of_a_cell(**members):
        return type("OfACell", (MeanNetMIL,), {"__module__": "__main__", **members})

    outdated, locked, out = of_a_cell(), of_a_cell(lock=threading.Lock()), tmp_path / "out"
    monkeypatch.setattr(sys.modules["__main__"], "OfACell", locked, raising=False)
    for method in (Local, outdated):
        with pytest.raises(InputError, match="top level"):
            fit(out=out, config=tiny, model=method)
    for method, reason in ((Local, "top level"), (locked, "cannot be sent"), (Path, "no method")):
        with pytest.raises(InputError, match=reason):
            benchmark(out=out, base=tiny, methods=[method])
    with pytest.raises(InputError, match="no key 'seed'"):
        benchmark(out=out, seed=1)
    for seeds in (3, ["a"]):
        with pytest.raises(InputError, match="seeds"):
            benchmark(out=out, base=tiny, seeds=seeds)
    built = MeanNetMIL.for_features(feature_width=4, classes=2)
    with pytest.raises(InputError, match="class MeanNetMIL, not an instance"):
        fit(out=out, config=tiny, model=built)
    with pytest.raises(InputError, match="class MeanNetMIL, not an instance"):
        benchmark(out=out, base=tiny, methods=[built])
    assert not out.exists()


def test_the_predictions_of_a_number_are_numbers(exams, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(exams.parent)
    frame = pd.read_csv(exams)
    frame["label"] = frame["case"].str[-2:].astype(int) + 0.5
    settings = {"data.target.kind": "regression", "choose_epoch": "last", "trainer.max_epochs": 1}
    run = fit(frame, tmp_path / "run", config=tiny, model=MeanNetMIL, settings=settings)
    errors = run.predictions["predicted"] - run.predictions["label"]
    assert errors.abs().mean() == pytest.approx(run.metrics["test"]["mae"], abs=0.01)
