"""What `fit` prints while it works, and when it is done."""

import io
import re
import sys

import pytest
from tqdm import tqdm

from anomexpert.progress import progress_bar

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


def test_without_a_terminal_each_fold_has_one_line_and_no_epoch_has_any(fit_folds, caplog, capsys):
    fit_folds()
    assert folds_in(caplog) == ["0", "1"]
    assert "Epoch" not in caplog.text and "\r" not in "".join(capsys.readouterr())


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
