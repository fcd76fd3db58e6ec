"""Odd names, a full disk, a second command and damaged records: no traceback, and no lost work."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from anomexpert_experiments.cli import test as test_command

pytestmark = pytest.mark.slow

LATIN = os.fsdecode(b"M\xfcller")


def predictions(folder):
    return pd.read_csv(folder / "predictions.csv", index_col="case")


def as_folders(exams, root, name):
    """The exams as CLASS/CASE/files, with `name` in the names of a class, all cases and files."""
    for row in pd.read_csv(exams).itertuples():
        folder = root / row.label.replace("spot", f"spot {name}") / f"{row.case} {name}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(exams.parent / row.image, folder / f"{Path(row.image).stem} {name}.png")
    return root


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_names_that_are_not_utf8(cli, tiny, exams, tmp_path):
    source, run = as_folders(exams, tmp_path / LATIN / "data", LATIN), tmp_path / LATIN / "run"
    cli("fit", "-c", tiny, "--data.source", source, "--out", run)
    expected, spot = predictions(run), r"p_spot M\xfcller"
    assert expected.index.str.endswith(r" M\xfcller").all()
    assert pd.read_csv(run / "evidence.csv")["file"].str.endswith(r" M\xfcller.png").all()

    (run / "metrics.json").unlink()
    cli("fit", "--resume", "--out", run)
    cli("test", run)
    pd.testing.assert_frame_equal(predictions(run / "test"), expected)
    assert not json.loads((run / "test/metrics.json").read_text())["source_changes"]
    cli("explain", run)
    cli("export", run, "--no-onnx")
    cli("predict", run / "export", *source.glob("*/*"), "--out", run / "all")
    found = predictions(run / "all")[spot][expected.index]
    assert found.tolist() == pytest.approx(expected[spot].tolist(), abs=1e-5)


def test_names_that_an_ascii_locale_lacks(cli, tiny, exams, tmp_path):
    source, run = as_folders(exams, tmp_path / "data", "Müller 胎"), tmp_path / "run"
    cli("fit", "-c", tiny, "--data.source", source, "--out", run)
    # Python reads the locale as it starts.
    commands = (
        "import sys; from anomexpert_experiments.cli import main; _, run, *cases = sys.argv; "
        "assert sys.getfilesystemencoding() == 'ascii' or sys.platform != 'linux'; "
        "sys.exit(main(['test', run, '--data.source', cases.pop()]) "
        "or main(['predict', run, *cases, '--out', run + '/all']))"
    )
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", commands, run, *source.glob("*/*"), source]
    subprocess.run(command, env=ascii_only, check=True)
    expected, spot = predictions(run), "p_spot Müller 胎"
    pd.testing.assert_frame_equal(predictions(run / "test"), expected)
    found = predictions(run / "all")[spot][expected.index]
    assert found.tolist() == pytest.approx(expected[spot].tolist(), abs=1e-5)


def test_a_run_goes_on_after_a_full_disk(cli, refusal, full_disk, run, tmp_path):
    with full_disk():
        message = refusal("fit", "-c", run / "config.yaml", "--out", tmp_path)
    assert f"Cannot write {tmp_path}/best.ckpt" in message
    cli("fit", "--resume", "--out", tmp_path)
    pd.testing.assert_frame_equal(predictions(tmp_path), predictions(run))


def test_a_second_command_on_one_folder_is_refused(cli, refusal, run, exams, tmp_path, monkeypatch):
    retest, refusals = test_command.retest, []

    def with_company(*arguments):
        monkeypatch.undo()
        results = retest(*arguments)
        for command in (["test", run], ["predict", run, exams], ["export", run], ["explain", run]):
            refusals.append(refusal(*command, "--out", tmp_path))
        return results

    monkeypatch.setattr(test_command, "retest", with_company)
    cli("test", run, "--out", tmp_path)
    assert refusals == [f"error: Another command is at work in {tmp_path}.\n"] * 4
    pd.testing.assert_frame_equal(predictions(tmp_path), predictions(run))


DAMAGES = {
    "empty": lambda content: b"",
    "a list": lambda content: b"[]",
    "its first line": lambda content: content.splitlines()[0],
    "zeros": lambda content: bytes(len(content)),
    "not text": lambda content: b"\xff" * 99,
    "cut": lambda content: content[: len(content) * 2 // 3].rpartition(b",")[0],
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["metrics.json", "splits.csv", "environment.json", "config.yaml"])
def test_a_damaged_record_is_named(refusal, run, tmp_path, name, damage):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / name).write_bytes(DAMAGES[damage]((run / name).read_bytes()))
    assert name in refusal("test", copy)
    if name != "config.yaml":  # Without it, a resume finds other settings, and says that.
        assert name in refusal("fit", "--resume", "--out", copy)


def test_a_resume_under_another_release_says_so(cli, run, tmp_path, caplog):
    copy = shutil.copytree(run, tmp_path / "run")
    assert json.loads((copy / "metrics.json").read_text())["caveats"] == []
    (copy / "metrics.json").unlink()
    environment = json.loads((copy / "environment.json").read_text())
    environment["packages"] |= {"anomexpert": "0.0.1", "torch": "2.0.0"}
    (copy / "environment.json").write_text(json.dumps(environment))
    cli("fit", "--resume", "--out", copy)
    (caveat,) = json.loads((copy / "metrics.json").read_text())["caveats"]
    assert "anomexpert 0.0.1 to" in caveat and "torch 2.0.0 to" in caveat and caveat in caplog.text
