import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from anomexpert import EncoderConfig, InputError
from anomexpert.encoders import Encoder
from anomexpert_experiments.runs.frozen_start import first_stage
from anomexpert_experiments.runs.settings import RunSettings

SIZED = "--model.encoder.image_size=64"


def model_of(*arguments):
    return RunSettings(list(arguments)).resolved()["model"]


@pytest.mark.parametrize(
    ("shape", "typed", "side"),
    [
        ((60, 60), [], 128),
        ((40, 160), [], 160),
        ((10, 10), [], 64),
        ((600, 800), [], 224),
        ((60, 60), ["--model.encoder.image_size", "224"], 224),
        ((600, 800), ["--model.encoder={image_size: 320}"], 320),
    ],
)
def test_small_images_are_at_most_doubled_unless_a_size_is_given(shape, typed, side, tmp_path):
    for number, own in enumerate([shape, shape, (900, 900)]):
        Image.fromarray(np.full(own, 50 + number, np.uint8)).save(tmp_path / f"{number}.png")
    rows = {"case": ["a", "b", "c"], "image": ["0.png", "1.png", "2.png"], "label": "x"}
    pd.DataFrame(rows).to_csv(tmp_path / "exams.csv", index=False)
    model = model_of("--config=strong", f"--data.source={tmp_path / 'exams.csv'}", *typed)
    assert model["init_args"]["encoder"]["image_size"] == side


def test_a_recipes_settings_for_one_method_reach_no_other():
    plus = model_of("--config=strong", SIZED)["init_args"]
    other = model_of("--config=strong", "--model=DSMIL", SIZED)["init_args"]
    assert (plus["encoder"]["neck_width"], other["encoder"]["neck_width"]) == (0, 256)
    assert plus["encoder"]["readout"] == other["encoder"]["readout"] is not None
    assert other["weight_decay"] == 1e-5
    assert model_of("--config=strong", "--model=AnomExpertPlus", SIZED)["init_args"] == plus
    assert model_of("--config=strong", "--model.weight_decay=1", SIZED)["init_args"] == plus | {
        "weight_decay": 1
    }


def test_a_misspelt_method_in_a_recipe_is_refused(tmp_path):
    (tmp_path / "mine.yaml").write_text("methods: {DSMill: {lr: 0.1}}")
    with pytest.raises(InputError, match="`methods` names 'DSMill'"):
        model_of(f"--config={tmp_path / 'mine.yaml'}")


@pytest.mark.parametrize("method", ["AnomExpertPlus", "MeanNetMIL"])
def test_finetune_starts_with_strong(method):
    typed = [f"--model={method}", SIZED]
    strong = RunSettings(["--config=strong", *typed]).resolved()
    start = first_stage(RunSettings(["--config=finetune", *typed]).resolved(), 1)
    without_effect_when_frozen = {"keep_neck": False, "freeze_batch_norm": False}
    start["model"]["init_args"]["encoder"] |= without_effect_when_frozen
    assert start["model"] == strong["model"] and start["choose_epoch"] == strong["choose_epoch"]
    assert start["trainer"]["max_epochs"] == strong["trainer"]["max_epochs"]
    assert start["data"] | {"augmentation": None} == strong["data"] | {"augmentation": None}


def test_a_neck_of_no_width_only_standardises():
    config = EncoderConfig("test_resnet", "random", image_size=32, frozen=True, neck_width=0)
    encoder = Encoder(config).eval()
    features = 3 * torch.randn(50, encoder.backbone_width) + 7
    encoder.neck.standardise_like(features)
    expected = (features.numpy() - features.numpy().mean(axis=0)) / features.numpy().std(axis=0)
    assert encoder(features).numpy() == pytest.approx(expected, abs=1e-4)
