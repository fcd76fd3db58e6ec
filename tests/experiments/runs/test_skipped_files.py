"""What the commands say of files that they do not read, and of folders with several studies."""

import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest

REASONS = {"export.zip": "archive", "notes.txt": "not a picture", "sweep.nii.gz": "volume"}


@pytest.fixture
def source(exams, tmp_path):
    """Case folders, of which secret04 has 6 stills, one more with no suffix, and other files."""
    for case, label in set(pd.read_csv(exams)[["case", "label"]].itertuples(index=False)):
        shutil.copytree(exams.parent / case, tmp_path / "data" / label / case)
    exam = tmp_path / "data/clear/secret04"
    PIL.Image.fromarray(np.roll(PIL.Image.open(exam / "0.png"), 7, 0)).save(
        exam / "IMG0001", "JPEG"
    )
    for name in (*REASONS, "Thumbs.db"):
        (exam / name).write_text("no picture")
    return tmp_path / "data"


def check_skipped(folder):
    skipped = pd.read_csv(folder / "skipped.csv")
    assert skipped["case"].tolist() == ["secret04"] * 3
    for (name, words), row in zip(REASONS.items(), skipped.itertuples(), strict=True):
        assert row.file.endswith(name) and words in row.reason


def test_audit_names_them(cli, source, tmp_path, capsys):
    cli("audit", source, "--out", tmp_path / "out")
    (page,) = (tmp_path / "out").glob("*.html")
    for text in (capsys.readouterr().out, page.read_text()):
        assert all(name in text and words in text for name, words in REASONS.items())
        assert "Thumbs.db" not in text


def test_fit_names_them(cli, tiny, source, tmp_path):
    cli("fit", "-c", tiny, "--data.source", source, "--out", tmp_path / "run")
    check_skipped(tmp_path / "run")
    assert pd.read_csv(tmp_path / "run/splits.csv", index_col="case")["images"]["secret04"] == 7


def test_predict_names_them(cli, run, source, tmp_path, capsys):
    cli("predict", run, source / "clear/secret04", "--out", tmp_path / "out")
    check_skipped(tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out/evidence.csv")) == 7
    assert "Files left out: 3" in capsys.readouterr().out


def test_predict_diagnoses_each_study_as_if_it_were_alone(cli, run, exams, write_dicom, tmp_path):
    alone = [exams.parent / "secret04", exams.parent / "secret23"]
    for study, folder in enumerate(alone):
        for file in folder.iterdir():
            pixels, tags = np.asarray(PIL.Image.open(file)), {"StudyInstanceUID": f"1.{study}"}
            write_dicom(tmp_path / f"visits/IM{study}{file.stem}", pixels, **tags)
    cli("predict", run, *alone, tmp_path / "visits", "--out", tmp_path / "out")
    found = pd.read_csv(tmp_path / "out/predictions.csv", index_col="case")["p_spot"]
    assert found.index.tolist()[2:] == ["visits/1.0", "visits/1.1"]
    assert found.tolist()[2:] == pytest.approx(found.tolist()[:2], abs=1e-6)
    assert found["secret04"] != pytest.approx(found["secret23"], abs=1e-4)
