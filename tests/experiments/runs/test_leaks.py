"""What `fit` and `test` say of patients and images that a model has seen."""

import hashlib
import json
import re
import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest

from anomexpert_experiments.cli import main

pytestmark = pytest.mark.slow


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def sheet_of(exams, file, **columns):
    table = pd.read_csv(exams).assign(**columns)
    table.assign(image=f"{exams.parent}/" + table["image"]).to_csv(file, index=False)
    return file


def record_numbers(table):
    return "MRN77" + table["case"].str[-2:]


@pytest.fixture(scope="module")
def trained(cli, tiny, exams, tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    sheet = sheet_of(exams, folder / "sheet.csv", patient=record_numbers)
    cli(
        "fit", "-c", tiny, "--data.source", sheet, "--out", folder / "run", "--trainer.max_epochs=1"
    )
    cli("export", folder / "run", "--out", folder / "export", "--no-onnx")
    return folder


@pytest.fixture(scope="module")
def later(exams, tmp_path_factory):
    """Other pictures, under the same case ids."""
    folder = shutil.copytree(exams.parent, tmp_path_factory.mktemp("later") / "exams")
    random = np.random.default_rng(1)
    for file in folder.glob("*/*.png"):
        PIL.Image.fromarray(random.integers(0, 90, (40, 48), np.uint8)).save(file)
    return folder / exams.name


@pytest.fixture
def tested(cli, trained, tmp_path):
    def results(model, source):
        out = tmp_path / f"test-{len(list(tmp_path.glob('test-*')))}"
        cli("test", trained / model, "--data.source", source, "--out", out)
        return metrics(out)

    return results


def test_later_exams_of_training_patients_are_found(tested, trained, later, tmp_path, monkeypatch):
    developed = len(pd.read_csv(trained / "run/splits.csv").query("split != 'test'"))
    named = sheet_of(later, tmp_path / "named.csv", MRN=record_numbers)
    assert tested("export", named)["patient_ids_seen_in_training"] == developed
    padded = sheet_of(
        later, tmp_path / "0.csv", MRN=lambda table: "mrn-0077" + table["case"].str[-2:]
    )
    assert tested("export", padded)["patient_ids_seen_in_training"] == developed
    others = sheet_of(later, tmp_path / "others.csv", patient=lambda t: "X54" + t["case"].str[-2:])
    found = tested("export", others)
    assert found["patient_ids_seen_in_training"] == found["cases_seen_in_training"] == 0

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another machine"))
    assert tested("run", named)["patient_ids_seen_in_training"] == developed
    found = tested("export", named)
    assert found["patient_ids_seen_in_training"] is None and "key" in found["patients_not_checked"]


def test_an_export_holds_no_id_and_no_plain_hash_of_one(trained):
    content = b"".join(file.read_bytes() for file in (trained / "export").iterdir())
    assert b"MRN77" not in content and hashlib.sha256(b"MRN7700").digest()[:8] not in content


def test_case_ids_that_coincide_are_no_leak(cli, run, later, tmp_path, capsys):
    cli("test", run, "--data.source", later, "--out", tmp_path)
    said = capsys.readouterr().out
    assert "Leak" not in said and "Patients were not checked" in said
    assert metrics(tmp_path)["patient_ids_seen_in_training"] is None


def test_an_export_finds_a_training_image_that_was_saved_again(
    tested, trained, exams, later, tmp_path
):
    case = pd.read_csv(trained / "run/splits.csv").query("split == 'train'")["case"].iloc[0]
    folder = shutil.copytree(later.parent, tmp_path / "data")
    original = PIL.Image.open(exams.parent / case / "0.png")
    original.resize((96, 80)).save(folder / "secret07/0.png", "JPEG", quality=90)
    assert tested("export", folder / later.name)["cases_seen_in_training"] == 1


@pytest.mark.parametrize("folds", [(), ("--folds", "part")])
def test_an_allowed_leak_is_stated_everywhere(cli, refusal, tiny, exams, tmp_path, capsys, folds):
    def parts(table):
        return np.where(table["case"] < "secret16", "train", "test")

    columns = {"part" if folds else "split": parts}
    columns["patient"] = lambda table: table["case"].replace("secret22", "secret00")
    sheet, run = sheet_of(exams, tmp_path / "sheet.csv", **columns), tmp_path / "run"
    command = ("fit", "-c", tiny, "--data.source", sheet, "--out", run, "--trainer.max_epochs=1")
    assert "Patient 'secret00' is in " in refusal(*command, *folds) and not run.exists()
    cli(*command, *folds, "--data.allow_leaks=true")
    assert "Leak: 1 patients" in capsys.readouterr().out
    cli("export", run, "--no-onnx", "--out", run / "export")
    cli("predict", run / "export", exams.parent / "secret00", "--out", run / "new")
    assert "Leak" in capsys.readouterr().out
    for file in ("report.html", "export/README.md", "new/index.html", "new/cases/1-secret00.html"):
        assert "Leak" in (run / file).read_text(), file
    assert "Each patient was in one" not in (run / "report.html").read_text()


def test_no_output_holds_a_surname_or_the_folders_above_the_source(cli, tiny, make_exams, tmp_path):
    sheet, out = make_exams(tmp_path / "Ada Quill/data"), tmp_path / "out"
    table = pd.read_csv(sheet).drop(columns="plane")
    table["surname"] = "Doe " + table["case"].str[-2:]
    table.assign(image=table["case"]).drop_duplicates().to_csv(sheet, index=False)
    for case in set(table["case"]):
        (sheet.parent / case / "notes.txt").write_text("no picture")
    (sheet.parent / "secret00/damaged.png").write_bytes(b"\x89PNG")
    skipping = "--data.skip_unreadable=true"
    cli("audit", sheet, skipping, "--out", out / "audit")
    cli("fit", "-c", tiny, "--data.source", sheet, skipping, "--out", out / "run")
    cli("explain", out / "run", "--out", out / "explain")
    assert main(["predict", str(out / "run"), str(sheet), "--out", str(out / "new")]) == 1
    for file in out.rglob("*.*"):
        if file.suffix in (".html", ".csv", ".json", ".tex"):
            text = re.sub('"data:[^"]*"', "", file.read_text())
            assert "Quill" not in text and not re.search(r"\bDoe\b", text), file
    assert set(pd.read_csv(out / "run/evidence.csv")["file"]) < set(table["image"])

    kept = ("--data.sheet.keep_columns=[surname]", skipping)
    cli("predict", out / "run", sheet, *kept, "--out", tmp_path / "kept")
    assert "Doe 07" in set(pd.read_csv(tmp_path / "kept/predictions.csv")["surname"])
    texts = [file for file in out.rglob("*.*") if file.suffix in (".html", ".csv", ".json", ".tex")]
    with_ids = [file for file in texts if "secret0" in file.read_text()]
    assert {"splits.csv", "evidence.csv", "audit.html", "index.html"} < {f.name for f in with_ids}
    assert [file for file in with_ids if file.stat().st_mode & 0o077] == []
