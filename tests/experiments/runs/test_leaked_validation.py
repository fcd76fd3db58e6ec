"""Validation images that also trained the model must not set too tight a limit for `unfamiliar`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import anomexpert
from anomexpert import AnomExpert, CaseBagDataModule, EncoderConfig


def noise_exams(folder, validation):
    """Exams all alike. The `validation` images are `new`, or training's: `same` or `copied`."""
    random, rows = np.random.default_rng(0), []
    for number in range(50):
        split = "train" if number < 30 else "val" if number < 40 else "test"
        for index in range(3):
            image = folder / f"{number}-{index}.png"
            Image.fromarray(random.integers(0, 256, (32, 32), dtype=np.uint8)).save(image)
            if split == "val" and validation != "new":
                original = folder / f"{number - 30}-{index}.png"
                image = original if validation == "same" else shutil.copy(original, image)
            rows.append((f"exam{number}", image, ("clear", "spot")[number % 2], split))
    return pd.DataFrame(rows, columns=["case", "image", "label", "split"])


def fitted(stock_trainer, sheet):
    torch.manual_seed(0)
    encoder = EncoderConfig("test_resnet", "random", 32, frozen=True)
    model = AnomExpert(class_names=["clear", "spot"], encoder=encoder)
    data = CaseBagDataModule(sheet, augment=False, allow_leaks=True)
    stock_trainer().fit(model, data)
    return model, data


@pytest.mark.parametrize("validation", ["new", "same", "copied"])
def test_like_exams_stay_familiar_in_a_stock_trainer(stock_trainer, tmp_path, validation):
    model, data = fitted(stock_trainer, noise_exams(tmp_path, validation))
    assert stock_trainer().test(model, data, verbose=False)[0]["test/unfamiliar"] < 0.15


def test_the_command_refers_a_foreign_exam_and_not_like_ones(cli, tiny, tmp_path):
    sheet, run, foreign = tmp_path / "exams.csv", tmp_path / "run", tmp_path / "foreign"
    noise_exams(tmp_path, "copied").to_csv(sheet, index=False)
    cli("fit", "--config", tiny, "--data.source", sheet, "--data.allow_leaks=true", "--out", run)
    assert json.loads((run / "metrics.json").read_text())["test"]["unfamiliar"] < 0.15
    foreign.mkdir()
    Image.new("RGB", (32, 32), "magenta").save(foreign / "0.png")
    assert anomexpert.load(run / "best.ckpt").predict(foreign).refer == "unfamiliar"


def test_there_is_a_limit_though_validation_has_every_training_image(stock_trainer, tmp_path):
    model, _ = fitted(stock_trainer, noise_exams(tmp_path, "same").drop(index=range(30, 90)))
    assert 0 < model.calibration.distance_threshold < np.inf
