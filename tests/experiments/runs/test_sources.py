"""Hospital exports and public data sets, through the commands."""

import json
import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest

import anomexpert
from anomexpert import Recipe


def test_an_exam_gets_the_same_prediction_as_png_and_as_dicom(
    cli, run, exams, write_dicom, tmp_path
):
    pngs = exams.parent / "secret04"
    frames = [np.asarray(PIL.Image.open(file)) for file in sorted(pngs.iterdir())]
    for number, frame in enumerate(frames):
        write_dicom(tmp_path / f"stills/IM{number}", 255 - frame, "MONOCHROME1")
    write_dicom(tmp_path / "cine/loop.dcm", np.stack(frames))
    cli("predict", run, pngs, tmp_path / "stills", tmp_path / "cine", "--out", tmp_path / "out")
    png, stills, cine = pd.read_csv(tmp_path / "out/predictions.csv")["p_spot"]
    assert [stills, cine] == pytest.approx([png, png], abs=1e-6)
    evidence = pd.read_csv(tmp_path / "out/evidence.csv").query("case == 'cine'")
    assert evidence[["file", "frame"]].to_numpy().tolist() == [
        ["cine/loop.dcm", n] for n in range(6)
    ]


@pytest.mark.slow
def test_blanking_is_saved_with_the_model(cli, refusal, tiny, exams, tmp_path):
    cli("fit", "-c", tiny, "--out", tmp_path / "run", "--data.reading.blank_margins=[0.25,0,0,0]")
    assert anomexpert.load(tmp_path / "run").provenance.reading.blank_margins == (0.25, 0, 0, 0)
    expected = pd.read_csv(tmp_path / "run/predictions.csv").iloc[0]
    stamped = shutil.copytree(exams.parent / expected["case"], tmp_path / "stamped")
    for file in stamped.iterdir():
        pixels = np.array(PIL.Image.open(file))
        pixels[:10] = 255
        PIL.Image.fromarray(pixels).save(file)
    cli("predict", tmp_path / "run/best.ckpt", stamped, "--out", tmp_path / "out")
    found = pd.read_csv(tmp_path / "out/predictions.csv")["p_spot"][0]
    assert found == pytest.approx(expected["p_spot"], abs=1e-5)
    assert "must be the same" in refusal(
        "test", tmp_path / "run", "--data.reading.crop_to_scan=true"
    )


def test_unreadable_files_can_be_skipped_and_are_recorded(cli, tiny, make_exams, tmp_path):
    sheet = make_exams(tmp_path / "data")
    for name in ("secret00/0.png", "secret00/1.png", "secret03/2.png"):
        (sheet.parent / name).write_bytes(b"")
    cli(
        "fit",
        "-c",
        tiny,
        "--out",
        tmp_path / "run",
        "--data.source",
        sheet,
        "--data.skip_unreadable=true",
    )
    assert pd.read_csv(tmp_path / "run/skipped.csv")["case"].tolist() == ["secret00"] * 2 + [
        "secret03"
    ]
    images = pd.read_csv(tmp_path / "run/splits.csv", index_col="case")["images"]
    assert "secret00" not in images and images["secret03"] == 4
    assert json.loads((tmp_path / "run/metrics.json").read_text())["skipped_files"] == 3


def test_the_bus_uclm_preset(tmp_path):
    rows = {
        "ABCD_000": "Benign",
        "ABCD_001": "Malignant",
        "CHCO_000": "Normal",
        "CHVI_000": "Benign",
    }
    (tmp_path / "images").mkdir()
    for name in rows:
        (tmp_path / f"images/{name}.png").touch()
    text = "Image;Resolution;Label\n" + "".join(
        f"{n}.png;8x6;{label}\n" for n, label in rows.items()
    )
    (tmp_path / "INFO.csv").write_text(text, encoding="utf-8-sig")
    cases = Recipe("bus-uclm", {"data.source": str(tmp_path / "INFO.csv")}).source.source_cases
    assert [(c.id, c.patient, c.label, [i.relevance for i in c.images]) for c in cases] == [
        ("ABCD", "ABCD", "malignant", [0, 1]),
        ("CHCO", "CHVI", "not malignant", [0]),
        ("CHVI", "CHVI", "not malignant", [0]),
    ]


def test_missing_plane_exams_follow_the_recipe(cli, refusal, tmp_path):
    planes = ("Fetal abdomen", "Fetal brain", "Fetal femur", "Fetal thorax", "Maternal cervix")
    (tmp_path / "db/Images").mkdir(parents=True)
    lines = ["Image_name;Patient_num;Plane;Train "]
    for patient in range(560, 800):
        for number, plane in enumerate(planes, start=2):
            (tmp_path / f"db/Images/Patient{patient:05d}_Plane{number}_1_of_1.png").touch()
            lines.append(f"Patient{patient:05d}_Plane{number}_1_of_1;{patient};{plane};1 ")
    (tmp_path / "db/data.csv").write_text("\n".join(lines))
    command = ("missing-plane", tmp_path / "db/data.csv", "--out", tmp_path / "exams.csv")
    cli(*command)
    table = pd.read_csv(tmp_path / "exams.csv")
    residues = table["image"].str.extract(r"Patient(\d+)")[0].astype(int) % 20
    assert residues.groupby(table["split"]).agg(set).to_dict() == {
        "train": {1, 2, 3, 4, 6, 7, 8, 9, 11, 12},
        "val": {13, 14},
        "test": {16, 17, 18, 19},
    }
    assert (tmp_path / table["image"][0]).exists() and not table.duplicated().any()
    assert not table["image"].str.contains("Patient00799_Plane2").any()
    exams = table.groupby(["case", "split", "label"])["plane"].agg([set, len]).reset_index()
    assert exams["split"].value_counts().to_dict() == {"train": 500, "test": 300, "val": 100}
    for label, present in zip(exams["label"], exams["set"], strict=True):
        assert present == {"abdomen", "brain", "femur", "thorax"} - {label.removeprefix("no ")}
    assert exams["len"].between(5, 60).all() and 15.5 < exams["len"].mean() < 18
    assert "exists" in refusal(*command)


def test_predict_takes_a_dicom_tree_through_a_sheet_only(cli, refusal, run, write_dicom, tmp_path):
    for number in (1, 2):
        tags = {"PatientID": f"p{number}", "StudyInstanceUID": f"1.{number}"}
        write_dicom(tmp_path / f"pacs/IM{number}", np.full((9, 9), 99 * number, np.uint8), **tags)
    out = ("--out", tmp_path / "out")
    assert "patients 'p1', 'p2'" in refusal("predict", run, tmp_path / "pacs", *out)
    (tmp_path / "list.csv").write_text("PatientID\np1\np2")
    (tmp_path / "tree.yaml").write_text("data.sheet.dicom_folder: pacs")
    cli("predict", run, tmp_path / "list.csv", "--config", tmp_path / "tree.yaml", *out)
    found = pd.read_csv(tmp_path / "out/predictions.csv", dtype=str)
    assert found[["case", "patient"]].to_numpy().tolist() == [["1.1", "p1"], ["1.2", "p2"]]
