"""A run that is stopped before its first epoch."""

import pytest

from anomexpert import CaseBagDataModule
from anomexpert.errors import InputError


@pytest.fixture
def encoding_ends_in(monkeypatch):
    def fail_once(error):
        def prepare(*_):
            monkeypatch.undo()
            raise error

        monkeypatch.setattr(CaseBagDataModule, "prepare", prepare)

    return fail_once


@pytest.mark.parametrize("folds", [[], ["--folds=2"]])
def test_a_run_that_is_killed_while_it_encodes_resumes(
    cli, tiny, encoding_ends_in, tmp_path, folds
):
    encoding_ends_in(SystemExit(137))
    with pytest.raises(SystemExit):
        cli("fit", "-c", tiny, "--trainer.max_epochs=1", *folds, "--out", tmp_path)
    cli("fit", "--resume", "--out", tmp_path)
    assert (tmp_path / "predictions.csv").is_file()
    assert (tmp_path / "folds").exists() == bool(folds)


def test_a_refused_image_leaves_no_run_behind(refusal, tiny, encoding_ends_in, tmp_path):
    encoding_ends_in(InputError("An image is damaged."))
    assert "damaged" in refusal("fit", "-c", tiny, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
