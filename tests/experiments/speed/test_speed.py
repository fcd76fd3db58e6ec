import subprocess
from pathlib import Path

import pandas as pd
import pytest

from anomexpert import EncoderConfig
from anomexpert.errors import InputError
from anomexpert_experiments.cli import parsers, speed
from anomexpert_experiments.speed import commands, epochs, large_bags, pixels, race, scale, waiting

COMMAND_ROWS = ("help", "cached", "busy", "small-study", "study")
CHECKOUT = Path(__file__).parents[3]


def test_every_row_is_measured_at_toy_size(cli, exams, tiny, tmp_path, monkeypatch):
    for name, value in {"VIT_TINY": "test_vit", "VIT_SMALL": "test_vit", "USUAL_CASE": 2}.items():
        monkeypatch.setattr(pixels, name, value)
    for name, value in {"ENCODER": "test_vit", "CASES": 3, "USUAL_CASE": 2}.items():
        monkeypatch.setattr(epochs, name, value)
    monkeypatch.setattr(epochs, "bf16_is_faster", lambda *_, **__: True)
    for module in (large_bags, pixels, scale):
        monkeypatch.setattr(module, "with_peak_memory", lambda work, *given: (work(*given), 7))
    monkeypatch.setattr(pixels, "LARGEST_CASE", 2)
    monkeypatch.setattr(large_bags, "SIZES", (2, 20))
    monkeypatch.setattr(scale, "CASES", 30)
    monkeypatch.setattr(scale, "CLASS_NAMES", ["a", "b"])
    monkeypatch.setattr(scale, "FEW_CASES", 20)
    monkeypatch.setattr(scale, "EPOCHS", 1)
    monkeypatch.setattr(race, "PLAIN_ENCODER", EncoderConfig("test_resnet", "random", 32))
    monkeypatch.setattr(race, "PLAIN_EPOCHS", 1)
    monkeypatch.setattr(race, "CHALLENGER", tiny)
    rows = [name for name in parsers.MEASUREMENTS if name not in COMMAND_ROWS]
    cli("speed", "--exams", exams, "--out", tmp_path / "speed.csv", "--only", *rows)

    table = pd.read_csv(tmp_path / "speed.csv")
    assert len(table) == 15 and (table["measured"] > 0).all()
    for row in table[table["target"] != "no target"].itertuples():
        limit = float(row.target[2:])
        assert row.met == (row.measured >= limit if row.target[0] == "≥" else row.measured <= limit)


def test_both_releases_get_one_recipe_and_a_cold_cache(cli, tmp_path, monkeypatch):
    calls = []

    def pretend(*arguments, release=None):
        calls.append(set(map(str, arguments)))
        return 30 if release else 20

    monkeypatch.setattr(waiting, "command_seconds", pretend)
    out = tmp_path / "speed.csv"
    cli("speed", "--only", "study", "--size", "0.5", "--release", CHECKOUT, "--out", out)
    assert pd.read_csv(out)[["measured", "met"]].values.tolist() == [[1.5, False]]
    assert {a.partition("=")[0] for a in calls[0] ^ calls[1]} == {"--data.cache_dir", "--out"}
    assert "--data.phantom_cases=300" in calls[0]


def test_a_comparison_without_a_release_stays_open(cli, tmp_path):
    assert speed.MEASUREMENTS.keys() == set(parsers.MEASUREMENTS)
    cli("speed", "--only", "cached", "small-study", "--out", tmp_path / "speed.csv")
    assert pd.read_csv(tmp_path / "speed.csv")["measured"].isna().tolist() == [True, True]


def test_a_commits_own_code_runs_with_its_own_settings(tmp_path, monkeypatch):
    package = tmp_path / "repository/experiments/anomexpert_experiments"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "cli.py").write_text("import os\nmain = lambda: str(os.getenv('GOMP_SPINCOUNT'))")
    monkeypatch.chdir(tmp_path / "repository")
    for command in ("init", "add .", "-c user.name=a -c user.email=a@b.example commit -m first"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    monkeypatch.setenv("GOMP_SPINCOUNT", commands.BRIEF_SPINNING["GOMP_SPINCOUNT"])
    with pytest.raises(InputError, match="failed:\nNone"):
        commands.command_seconds("fit", release=commands.source_tree("HEAD", tmp_path))
    with pytest.raises(InputError, match="neither a folder nor a commit"):
        commands.source_tree("nowhere", tmp_path)
