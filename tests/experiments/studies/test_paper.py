"""`anomexpert paper`, at toy size."""

import re
import shutil
import subprocess

import pandas as pd
import pytest
import yaml

from anomexpert_experiments.studies import duration, shipped
from anomexpert_experiments.studies.benchmark import StudyRequest
from anomexpert_experiments.studies.paper import forecast, plan_paper

pytestmark = pytest.mark.slow

TOY = {
    "model.encoder": {"name": "test_resnet", "weights": "random", "image_size": 32},
    "data.num_workers": 0,
    "wandb.mode": "disabled",
}
ROWS = ["MaxNetMIL", "AnomExpert ViT-small"]
# The text of Springer's LNCS is 122 by 193 mm.
MANUSCRIPT = r"""\documentclass{article}\usepackage{graphicx}\textwidth=122mm\textheight=193mm
\begin{document}\input{table-1}\input{table-2}Tables \ref{tab:comparison}, \ref{tab:ablation}.
\begin{figure}\includegraphics[width=\linewidth]{figure-3}\end{figure}
\begin{figure}\includegraphics[width=\linewidth]{figure-4}\end{figure}\end{document}"""


def test_the_three_studies_follow_the_papers_protocol(exams, tmp_path):
    plans = plan_paper(StudyRequest(settings=[{"data.source": str(exams)}]), tmp_path)
    assert [len(planned.runs) for planned in plans.values()] == [55, 25, 65]
    for name, planned in plans.items():
        for config in (run.config for run in planned.runs):
            model, data = config["model"]["init_args"], config["data"]
            assert (model["lr"], model["weight_decay"], model["min_lr"]) == (1e-4, 1e-5, 1e-6)
            assert (model["encoder"]["frozen"], model["encoder"]["image_size"]) == (False, 224)
            assert (data["batch_size"], data["max_train_images"], data["augment"]) == (8, 25, True)
            assert (config["trainer"]["max_epochs"], config["patience"]) == (60, 20)
            assert config["choose_epoch"] == "f1"
            assert config["evaluate_test"] == (name != "sensitivity")
    comparison, ablation, sensitivity = (planned.runs for planned in plans.values())
    assert comparison[-1].config["model"] == ablation[0].config["model"]
    assert sensitivity[0].config["model"] == ablation[0].config["model"]


def test_the_estimate_counts_images_epochs_and_runs(exams, tmp_path, monkeypatch):
    monkeypatch.setattr(duration, "_seconds_for_an_image", lambda _: 60)
    settings = [TOY, {"data.source": str(exams), "trainer.accelerator": "cpu"}]
    planned = plan_paper(StudyRequest(methods=ROWS, settings=settings), tmp_path)["comparison"]
    images = pd.Series([c.split for c in planned.variants[0].recipe.source.cases for _ in c.images])
    hours = 10 * (sum(images == "train") + sum(images == "val") / 3) / 60
    days = f"about {21 * hours / 24:.0f} days to {60 * hours / 24:.0f} days"
    assert days in forecast([planned], None, is_here=True)


def test_it_writes_its_four_results_and_resumes(
    cli, refusal, exams, program, tmp_path, capsys, monkeypatch
):
    # Each run takes seconds, so the sweeps and the ablations are cut short.
    studies = shutil.copytree(shipped.STUDY_PRESETS, tmp_path / "studies")
    for name, cut in (("sensitivity", r"(?<=: )\[([\d.]+),.*"), ("ablation", r"(?s)  (soft)max.*")):
        file = studies / f"{name}.yaml"
        file.write_text(re.sub(cut, r"[\1]" if name == "sensitivity" else "", file.read_text()))
    monkeypatch.setattr(shipped, "STUDY_PRESETS", studies)
    (tmp_path / "toy.yaml").write_text(yaml.safe_dump(TOY | {"trainer.max_epochs": 1}))
    out = tmp_path / "paper"
    command = ["paper", "-c", tmp_path / "toy.yaml", "--data.source", exams, "--seeds", 0]
    cli(*command, "--methods", *ROWS, "--out", out)
    assert "Left to train: 8 of 8 runs. Their backbones will take" in capsys.readouterr().out

    (out / "manuscript.tex").write_text(MANUSCRIPT)
    for _ in range(2):
        latex = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "manuscript"]
        log = subprocess.check_output(latex, cwd=out, text=True)
    assert not re.search("Overfull|Float too large|undefined", log)
    text = subprocess.check_output([program("pdftotext"), out / "manuscript.pdf", "-"], text=True)
    for words in ("Tables 1, 2", *ROWS, "no prototype loss", "Mean selection weight", "top-k"):
        assert words in text
    assert "F1 (%), validation" in text
    assert b"Type 3" not in subprocess.check_output([program("pdffonts"), out / "manuscript.pdf"])
    assert "random weights" in (out / "table-2-notes.tex").read_text()

    kept = {file: file.stat().st_mtime_ns for file in out.glob("[cs]*/runs/*/*/metrics.json")}
    table = (out / "table-2.tex").read_text()
    shutil.rmtree(out / "ablation/runs/AnomExpert")
    cli(*command, "--methods", *ROWS, "--out", out)
    assert "Left to train: 1 of 8 runs." in capsys.readouterr().out
    assert len(kept) == 6 and all(file.stat().st_mtime_ns == time for file, time in kept.items())
    assert (out / "table-2.tex").read_text() == table
    assert "is a single study" in refusal(*command, "--out", out / "ablation")
