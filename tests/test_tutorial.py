"""The commands of docs/tutorial.md, on a small download and with a small encoder."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
SMALLER = "--model.encoder.name=test_vit --model.encoder.weights=random"
SMALLER += " --model.encoder.image_size=32 --trainer.max_epochs=2"


def write_cohort(folder, infants, random):
    folder.mkdir(parents=True)
    rows = []
    for infant in range(infants):
        for image in range(2):
            pixels = random.integers(0, 200, (30, 30), dtype=np.uint8)
            pixels[10:20, 10:20] += 30 * (infant % 2)
            Image.fromarray(pixels).save(folder / f"{infant}_{image}.jpg")
            rows.append(f"{infant}_{image}.jpg,{infant % 2}")
    (folder / "label.csv").write_text("\n".join(rows))


def test_the_commands_lead_to_the_files_that_it_names(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, text = np.random.default_rng(0), PAGE.read_text("utf-8")
    write_cohort(Path("download/training_data"), 32, random)
    write_cohort(Path("download/test_data"), 12, random)

    script = "".join(re.findall("```sh\n(.*?)```", text, re.S)).replace("\\\n", "")
    for _, command, *arguments in map(shlex.split, script.splitlines()):
        cli(command, *arguments, *(SMALLER.split() if command == "fit" else []))

    pages = re.findall(r"runs/\S+\.html", text)
    parts = re.findall(r"`([\w-]+\.(?:docx|tex|pdf|csv))`", text)
    named = [*map(Path, pages), *(Path("runs/external/report", part) for part in parts)]
    assert len(named) == 11 and [file for file in named if not file.is_file()] == []
    assert not Path("runs/first/predictions.csv").exists()
    out_of_fold = pd.read_csv("runs/first/val-predictions.csv")
    assert len(out_of_fold) == 32 and out_of_fold["fold"].nunique() == 5
    cases = pd.read_csv("runs/external/predictions.csv")
    expected = roc_auc_score(cases["label"] == "biliary atresia", cases["p_biliary atresia"])
    reported = pd.read_csv("runs/external/accuracy.csv").set_index(["class", "measure"])["value"]
    assert len(cases) == 12 and reported["biliary atresia", "auc"] == pytest.approx(expected)
