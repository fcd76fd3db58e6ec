"""Stores what a release stores, for the tests beside this file to open with later code.

Run it once for each release, with that release on the PYTHONPATH and a new folder:

    OMP_NUM_THREADS=1 python make_fixtures.py COMMIT

It uses the commands and presets of the last release that was pinned. Update them for the next one.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pydicom
import requests
import safetensors.torch
import timm
import torch
import yaml
from PIL import Image

from anomexpert.fitting import checkpointing
from anomexpert_experiments.cli import flags, main
from anomexpert_experiments.serve.records import open_model
from anomexpert_experiments.serve.server import serving
from anomexpert_experiments.serve.settings import Settings

# The stored files name this folder. The tests put their copy's path in its place.
ROOT = Path(tempfile.gettempdir()) / "anomexpert-release"
FIT = ("fit", "--config", ROOT / "tiny.yaml")
POINT = ("--positive=spot", "--operating_point=youden")


def cli(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def write_exams(name, numbers, brightness):
    """Two images a case. Every sixth case is the second visit of an earlier patient."""
    random, rows = np.random.default_rng(numbers[0]), []
    for number in numbers:
        folder = ROOT / f"exams/{number:02d}"
        folder.mkdir(parents=True)
        for index in range(2):
            pixels = random.integers(0, 90, (16, 16), dtype=np.uint8) + np.uint8(brightness)
            top, left = random.integers(1, 9, 2)
            pixels[top : top + 7, left : left + 7] += np.uint8(
                number % 2 * index * random.integers(20, 120)
            )
            Image.fromarray(pixels).save(folder / f"{index}.png")
        rows.append(
            {
                "case": f"c{number}",
                "patient": f"p{number - 2 * (number % 6 == 5)}",
                "image": f"exams/{number:02d}",
                "label": ("Normal", "spot")[number % 2],
                "age": 20 + 3 * (number % 2) + random.integers(6),
            }
        )
    pd.DataFrame(rows).to_csv(ROOT / name, index=False)


def write_sheets():
    write_exams("exams.csv", range(48), brightness=0)
    write_exams("site.csv", range(48, 78), brightness=10)
    splits = ["train"] * 30 + ["val"] * 6 + ["test"] * 12
    pd.read_csv(ROOT / "exams.csv").assign(split=splits).to_csv(ROOT / "split.csv", index=False)


def write_config():
    """The default recipe, with a DINOv2 of a few thousand random parameters."""
    name = "vit_small_patch14_dinov2.lvd142m"
    sizes = {"embed_dim": 8, "depth": 3, "num_heads": 1, "patch_size": 4, "init_values": 1.0}
    torch.manual_seed(0)
    weights = timm.create_model(name, num_classes=0, img_size=16, **sizes).state_dict()
    for tensor in weights.values():
        if tensor.ndim == 2:  # The usual initial weights leave a block with almost no effect.
            tensor.normal_(std=0.3)
    safetensors.torch.save_file(weights, ROOT / "tiny.safetensors")
    encoder = {"name": name, "weights": str(ROOT / "tiny.safetensors"), "image_size": 16}
    encoder |= {"architecture": {"timm_args": sizes}}
    config = {
        "model": {"init_args": {"encoder": encoder, "lr": 0.01}},
        "data": {"source": str(ROOT / "exams.csv"), "batch_size": 8},
        "trainer": {"max_epochs": 4},
        "wandb": {"mode": "disabled"},
    }
    (ROOT / "tiny.yaml").write_text(yaml.safe_dump(config))


def stop_in_epoch_two(folder_name, *arguments):
    """Runs the command until the model in a folder of this name has trained for two epochs."""
    start = checkpointing.EpochRecorder.on_train_epoch_start

    def stop(recorder, trainer, model):
        if (recorder.folder.name, trainer.current_epoch) == (folder_name, 2):
            raise KeyboardInterrupt
        start(recorder, trainer, model)

    with (
        mock.patch.object(checkpointing.EpochRecorder, "on_train_epoch_start", stop),
        mock.patch.object(checkpointing, "SAVING_SHARE_OF_TIME", 1e9),
        contextlib.suppress(SystemExit),
    ):
        main([str(argument) for argument in arguments])


def write_runs():
    plus = (*FIT, *POINT, "--model.num_prototypes=4", "--model.finding_width=8")
    cli(*plus, "--out", ROOT / "finished")
    stop_in_epoch_two("interrupted", *plus, "--out", ROOT / "interrupted")
    folds = (*plus, "--folds=3", "--data.clinical.columns=[age]")
    cli(*folds, "--out", ROOT / "folds")
    stop_in_epoch_two("fold-1", *folds, "--out", ROOT / "folds-interrupted")
    novelty = ("--data.target.kind=novelty", "--data.target.normal=Normal")
    cli(*FIT, *novelty, "--out", ROOT / "novelty")


def write_models():
    cli("export", ROOT / "finished", "--no-onnx", "--out", ROOT / "export")
    cli("export", ROOT / "folds", "--no-onnx", "--out", ROOT / "ensemble")
    site = ("--data.source", ROOT / "site.csv")
    cli("test", ROOT / "export", *site, "--out", ROOT / "tested")
    cli("adapt", ROOT / "export", *site, "--no-onnx", "--same-organ", "--out", ROOT / "adapted")
    for model in ("finished", "folds", "novelty", "adapted"):
        cli("predict", ROOT / model, ROOT / "site.csv", "--out", ROOT / "predicted" / model)


def write_studies():
    """The sheet has a test split, which this release deals into the folds like any other case."""
    study = ("benchmark", "--base", ROOT / "tiny.yaml", "--data.source", ROOT / "split.csv")
    study += ("--methods", "MeanNetMIL", "AnomExpertPlus", "--seeds=0", "--folds=3", "--jobs=1")
    cli(*study, *POINT, "--out", ROOT / "study")
    with tempfile.TemporaryDirectory() as folder:
        ensemble = Path(folder, "model")
        cli("export", ROOT / "study", "--method=AnomExpertPlus", "--no-onnx", "--out", ensemble)
        cli("predict", ensemble, ROOT / "site.csv", "--out", ROOT / "predicted/study")

    # In the interrupted study, two runs are done, one is half done, and three have not begun.
    interrupted = ROOT / "study-interrupted"
    for run in ("MeanNetMIL/seed-0-fold-0", "AnomExpertPlus/seed-0-fold-0"):
        shutil.copytree(ROOT / "study/runs" / run, interrupted / "runs" / run)
    shutil.copy(ROOT / "study/study.json", interrupted)
    run = "runs/MeanNetMIL/seed-0-fold-1"
    config = ROOT / "study" / run / "config.yaml"
    stop_in_epoch_two("seed-0-fold-1", "fit", "--config", config, "--out", interrupted / run)


def write_scan(number):
    """The exam of this number as a scanner's files."""
    for index in range(2):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.UltrasoundImageStorage
        pixels = np.asarray(Image.open(ROOT / f"exams/{number}/{index}.png"))
        dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = f"1.2.{number}", f"1.3.{number}"
        dataset.PatientID, dataset.AccessionNumber = f"p{number}", f"A{number}"
        dataset.PatientName, dataset.StudyDate, dataset.Modality = "Test^Test", "20260102", "US"
        file = ROOT / f"scans/{number}/{index}.dcm"
        file.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(file, enforce_file_format=True)
        yield file


def write_served():
    """Four exams were uploaded as pictures and two as DICOM. One more upload was unreadable."""
    arguments = [ROOT / "export", "--out", ROOT / "served", "--http-port=0", "--dicom-port=0"]
    settings = Settings.of(flags.parse("serve", [str(argument) for argument in arguments]))
    session = requests.Session()
    session.trust_env = False  # No proxy.
    with serving(*open_model(ROOT / "export"), settings) as running:

        def upload(files, **fields):
            parts = [("files", (file.name, file.read_bytes())) for file in files]
            return session.post(f"{running.url}/predict", fields, files=parts, timeout=600)

        for number in range(48, 52):
            assert upload(sorted(ROOT.glob(f"exams/{number}/*")), case=f"c{number}").ok
        for number in (54, 55):
            assert upload(write_scan(number)).ok
        assert not upload([ROOT / "tiny.yaml"], case="unreadable").ok
    cases = [*(f"c{number}" for number in range(48, 52)), "1.2.54", "1.2.55"]
    labels = pd.DataFrame({"case": cases, "label": ["Normal", "spot"] * 3})
    labels.to_csv(ROOT / "served-labels.csv", index=False)
    cli("report", ROOT / "served", "--labels", ROOT / "served-labels.csv")


if __name__ == "__main__":
    write_sheets()
    write_config()
    write_runs()
    write_models()
    write_studies()
    write_served()
    for run in ("finished", "novelty"):
        (ROOT / run / "last.ckpt").unlink(missing_ok=True)
    # Pages are large, and are made anew from the other files. Only a served case's page is not.
    for page in set(ROOT.rglob("*.html")) - set(ROOT.glob("served/cases/*")):
        page.unlink()
    unwanted = shutil.ignore_patterns("*.lock", "*.log", "*.docx", "*-images.dcm", "report")
    shutil.copytree(ROOT, sys.argv[1], ignore=unwanted)
    shutil.rmtree(ROOT)
