"""Stores what a release stores, for the tests beside this file to open with later code.

Run it once for each release, with that release on the PYTHONPATH and a new folder:

    OMP_NUM_THREADS=1 python make_fixtures.py COMMIT
"""

import argparse
import contextlib
import inspect
import json
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from unittest import mock

import lightning
import numpy as np
import pandas as pd
import pydicom
import torch
import transformers
import yaml
from PIL import Image

import anomexpert
import anomexpert_baselines
from anomexpert_experiments.cli import COMMANDS, main
from anomexpert_experiments.configs import PRESETS, flattened
from anomexpert_experiments.runs import checkpointing
from anomexpert_experiments.runs.settings import RunSettings

# The stored files name this folder. The tests put their copy's path in its place.
ROOT = Path(tempfile.gettempdir()) / "anomexpert-release"
METHODS = [*anomexpert_baselines.__all__, "AnomExpert", "AnomExpertPlus"]


def cli(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def write_exams():
    """`exams.csv` is clean. `odd.csv` has the spellings and files that a later reader may mend."""
    random, rows = np.random.default_rng(0), []
    for number in range(20):
        folder = ROOT / f"exams/{number:02d}"
        folder.mkdir(parents=True)
        for index in range(2):
            pixels = random.integers(0, 90, (16, 16), dtype=np.uint8)
            pixels[4:12, 4:12] += np.uint8(number % 2 * index * 120)
            Image.fromarray(pixels).save(folder / f"{index}.png")
        rows.append((f"c{number}", f"p{number}", f"exams/{number:02d}", number % 2, "north"))
    table = pd.DataFrame(rows, columns=["case", "patient", "image", "label", "site"])
    table.assign(label=table["label"].map({0: "clear", 1: "spot"})).to_csv(
        ROOT / "exams.csv", index=False
    )

    for number in (2, 3):
        folder = shutil.copytree(ROOT / f"exams/{number:02d}", ROOT / f"odd/{number}")
        Image.open(folder / "0.png").rotate(90).save(folder / "unlisted.webp")
        (folder / "notes.txt").write_text("no picture")
        table.loc[number, "image"] = f"odd/{number}"
    loop = pydicom.Dataset()
    loop.SOPClassUID = pydicom.uid.UltrasoundMultiFrameImageStorage
    loop.set_pixel_data(random.integers(0, 90, (3, 16, 16), dtype=np.uint8), "MONOCHROME2", 8)
    loop.compress(pydicom.uid.RLELossless)
    del loop.NumberOfFrames
    loop.save_as(ROOT / "odd/3/loop-without-count.dcm", enforce_file_format=True)
    table.loc[[4, 5], "patient"] = ["M\u00fcller", "Mu\u0308ller"]
    table.loc[6, "case"] = "Jose\u0301"
    table.loc[7, "site"] = "Zu\u0308rich"
    table.assign(label=table["label"].astype(float)).to_csv(ROOT / "odd.csv", index=False)


def write_config():
    """A ViT of a few thousand parameters, which keeps every checkpoint small."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    architecture = transformers.ViTConfig(
        num_hidden_layers=1, image_size=16, patch_size=8, initializer_range=0.3, **sizes
    ).to_diff_dict()
    encoder = {"name": "tiny-vit", "weights": "random", "architecture": architecture}
    encoder |= {"image_size": 16, "frozen": True, "neck_width": 8}
    config = {
        "model": {"init_args": {"encoder": encoder, "lr": 0.01}},
        "data": {"source": str(ROOT / "exams.csv"), "augment": False, "batch_size": 4},
        "trainer": {"max_epochs": 6},
        "wandb": {"mode": "disabled"},
    }
    (ROOT / "tiny.yaml").write_text(yaml.safe_dump(config))


def fit_until_epoch_three(*arguments):
    start = checkpointing.EpochRecorder.on_train_epoch_start

    def stop(recorder, trainer, model):
        if trainer.current_epoch == 3:
            raise KeyboardInterrupt
        start(recorder, trainer, model)

    with (
        mock.patch.object(checkpointing.EpochRecorder, "on_train_epoch_start", stop),
        mock.patch.object(checkpointing, "SAVING_SHARE_OF_TIME", 1e9),
        contextlib.suppress(SystemExit),
    ):
        main([str(argument) for argument in arguments])


def write_stored_work():
    fit = ("fit", "--config", ROOT / "tiny.yaml", "--model.width=8", "--model.num_prototypes=4")
    for name, source in (("", "exams.csv"), ("odd-", "odd.csv")):
        cli(*fit, "--data.source", ROOT / source, "--out", ROOT / f"{name}finished")
        fit_until_epoch_three(
            *fit, "--data.source", ROOT / source, "--out", ROOT / f"{name}interrupted"
        )
    cli("export", ROOT / "finished", "--out", ROOT / "export", "--no-onnx")
    cli("predict", ROOT / "finished", ROOT / "exams.csv", "--out", ROOT / "predicted")
    shutil.rmtree(ROOT / "predicted/cases")
    study = ("--base", ROOT / "tiny.yaml", "--methods", "MeanNetMIL", "AnomExpertPlus")
    cli("benchmark", *study, "--seeds", 0, 1, "--out", ROOT / "study")
    for file in ("study/report.html", "finished/last.ckpt", "odd-finished/last.ckpt"):
        (ROOT / file).unlink()

    lightning.seed_everything(0)
    data = anomexpert.CaseBagDataModule(str(ROOT / "exams.csv"))
    encoder = anomexpert.EncoderConfig("test_resnet", "random", 32)
    model = anomexpert_baselines.MaxNetMIL(class_names=data.class_names, encoder=encoder)
    trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    trainer.save_checkpoint(ROOT / "python.ckpt", weights_only=True)
    with torch.no_grad():
        found = anomexpert.load(ROOT / "python.ckpt").predict(ROOT / "exams/01").probabilities
    (ROOT / "python.json").write_text(json.dumps(found))


def parameters(function):
    return [
        [p.name, p.kind.name, repr(p.default) if type(p.default).__module__ == "builtins" else ""]
        for p in inspect.signature(function).parameters.values()
    ]


def public_api():
    names = {}
    for package in ("anomexpert", "anomexpert.testing", "anomexpert_baselines"):
        module = import_module(package)
        for name in module.__all__:
            thing, path = getattr(module, name), f"{package}:{name}"
            is_signed = callable(thing) and thing is not anomexpert.InputError
            names[path] = parameters(thing) if is_signed else None
            for member, value in vars(thing).items() if inspect.isclass(thing) else ():
                if not member.startswith("_"):
                    is_method = inspect.isfunction(value)
                    names[f"{path}.{member}"] = parameters(value) if is_method else None
    return names


def flags(command):
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        main([command, "--help"])
    return sorted(print_help.call_args.args[0]._option_string_actions)


def write_interface():
    def settings(*arguments):
        return flattened(RunSettings(arguments).resolved())

    interface = {
        "api": public_api(),
        "flags": {command: flags(command) for command in COMMANDS},
        "defaults": settings(),
        "methods": {
            name: {k: v for k, v in settings("--model", name).items() if k.startswith("model.")}
            for name in METHODS
        },
        "presets": {
            file.relative_to(PRESETS).as_posix(): yaml.safe_load(file.read_text())
            for file in sorted(PRESETS.rglob("*.yaml"))
        },
    }
    text = yaml.safe_dump(interface, default_flow_style=None, width=200)
    (ROOT / "interface.yaml").write_text(text)


if __name__ == "__main__":
    write_exams()
    write_config()
    write_stored_work()
    write_interface()
    shutil.copytree(ROOT, sys.argv[1], ignore=shutil.ignore_patterns("*.lock", "*.log"))
    shutil.rmtree(ROOT)
