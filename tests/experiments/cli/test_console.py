"""What `fit` prints while it works, and when it is done."""

import io
import math
import re
import sys
from pathlib import Path

import pytest
from tqdm import tqdm

from anomexpert import Recipe
from anomexpert.data.phantom.exams import class_counts
from anomexpert.pages.cautions import Caution, Level
from anomexpert.progress import progress_bar
from anomexpert_experiments.reports.terminal import for_terminal

FOLD_LINE = r"Fold (\d) \(\d of 2\), on 20 training cases: done \(\d\d:\d\d spent.*\)\."


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def fit_folds(cli, bags, tmp_path):
    """Two folds of three epochs, each of two steps."""

    def fit(*flags):
        steps = ["--folds=2", "--trainer.max_epochs=3", "--data.batch_size=10"]
        cli("fit", "--config=features", *bags.options, *steps, "--out", tmp_path, *flags)

    return fit


def folds_in(caplog):
    return [found[1] for line in caplog.messages if (found := re.fullmatch(FOLD_LINE, line))]


def test_a_log_has_a_line_for_each_fold_and_the_answer_once(fit_folds, caplog, capsys, tmp_path):
    fit_folds("--explain")
    assert folds_in(caplog) == ["0", "1"]
    assert len(caplog.messages) == len(set(caplog.messages)) <= 5
    printed, errors = capsys.readouterr()
    assert "\r" not in printed + errors
    assert " ".join(printed.split()).count("of 40 cases right") == 1
    *answer, last = printed.splitlines()
    assert len(answer) < 12 and last == f"Open {tmp_path / 'report.html'}"
    assert (tmp_path / "explain/explain.html").is_file()


def test_a_terminal_has_one_bar_for_the_steps_of_all_folds(fit_folds, caplog, monkeypatch):
    shares, update = [], tqdm.update

    def noting(bar, amount):
        update(bar, amount)
        if not bar.disable and bar.desc == "Training":
            shares.append(round(bar.n / bar.total, 6))

    monkeypatch.setattr(tqdm, "update", noting)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    fit_folds()
    assert list(dict.fromkeys(shares)) == [round(step / 12, 6) for step in range(1, 13)]
    assert re.search(r"Training: .* left", terminal.getvalue())
    assert not folds_in(caplog)


@pytest.mark.parametrize(
    ("flag", "has_lightnings_bar"),
    [
        ("--trainer.enable_progress_bar=false", False),
        ("--trainer.enable_progress_bar=true", True),
        ("--trainer.callbacks+=TQDMProgressBar", True),
    ],
)
def test_lightnings_bar_or_none_takes_the_place_of_ours(
    fit_folds, flag, has_lightnings_bar, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    fit_folds(flag)
    assert ("Epoch " in capsys.readouterr().out) == has_lightnings_bar
    assert "Training: " not in terminal.getvalue()


def test_work_within_a_bar_shows_no_second_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    for _ in progress_bar("Outer", "a"):
        assert list(progress_bar("Inner", "bc")) == ["b", "c"]
    list(progress_bar("Next", "d"))
    assert re.findall(r"(\w+): +0%", terminal.getvalue()) == ["Outer", "Next"]


def lines_of(level, count, step=""):
    return [Caution(level, f"{level.name} {number}.", step) for number in range(count)]


def test_warnings_come_before_details_and_what_is_left_out_is_counted():
    cautions = lines_of(Level.SERIOUS, 1, "mend it.") + lines_of(Level.WARNING, 10)
    printed = for_terminal(["A.", "B."], ["Detail."], cautions + lines_of(Level.NOTE, 1), Path("p"))
    assert printed.splitlines() == [
        "A. B.",
        "Serious. SERIOUS 0. Next: mend it.",
        *(f"Warning. WARNING {number}." for number in range(8)),
        "The page also has 2 warnings and 1 note.",
        "Open p",
    ]
    assert for_terminal(["A."], ["Detail."], [], Path("p")) == "A.\nDetail.\nOpen p"


def test_no_serious_caution_is_left_out_for_lack_of_room():
    cautions = lines_of(Level.SERIOUS, 12, "mend it.") + lines_of(Level.WARNING, 1)
    _, *serious, count, _ = for_terminal(["A."], ["Detail."], cautions, Path("p")).splitlines()
    assert serious == [f"Serious. SERIOUS {number}." for number in range(12)]
    assert count == "The page also has 1 warning."


def test_each_fold_of_the_demo_leaves_the_19_patients_of_a_class_that_referral_needs():
    recipe = Recipe("first-look")
    counts = class_counts(recipe.source.phantom_cases, recipe.source.phantom_anomalies)
    assert all(count - math.ceil(count / recipe.options.folds) >= 19 for count in counts.values())
