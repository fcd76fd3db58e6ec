"""A user's own method, optimiser, schedule, loss and encoder, through configs and commands."""

import re
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import lightning
import pandas as pd
import pytest
import timm
import torch
import yaml

import anomexpert

pytestmark = pytest.mark.slow

LAB = """
from torch import nn

from anomexpert_baselines import MeanNetMIL


class Narrow(MeanNetMIL):
    def __init__(self, width: int = 64, top_k: int = 1, **kwargs):
        super().__init__(**kwargs)


class Colours(nn.Module):
    def __init__(self, width: int = 4):
        super().__init__()
        self.convolution = nn.Conv2d(3, width, 3)

    def forward(self, images):
        return self.convolution(images).amax(dim=(2, 3))
"""
PARTS = {
    "optimizer": {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.04, "momentum": 0.9}},
    "lr_scheduler": {"class_path": "ExponentialLR", "init_args": {"gamma": 0.5}},
}
TYPED_PARTS = (
    "--optimizer SGD --optimizer.lr 0.04 --optimizer.momentum 0.9 "
    "--lr_scheduler ExponentialLR --lr_scheduler.gamma 0.5"
)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (tmp_path / "our_lab.py").write_text(LAB)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("our_lab", None)


@pytest.mark.parametrize("base", ["none", "preset", "run", "file"])
def test_an_own_method_keeps_its_own_defaults(recipe_of, lab, run, tmp_path, base):
    (tmp_path / "own.yaml").write_text("model: {class_path: our_lab.Narrow}")
    arguments = {
        "none": ["--model", "our_lab.Narrow"],
        "preset": ["-c", "paper-vit-tiny", "--model", "our_lab.Narrow"],
        "run": ["-c", f"{run}/config.yaml", "--model=our_lab.Narrow"],
        "file": ["-c", "paper-vit-tiny", "-c", f"{tmp_path}/own.yaml"],
    }[base]
    own = recipe_of(*arguments).given["model"]["init_args"]
    assert (own["width"], own["top_k"], own["encoder"]["frozen"]) == (
        64,
        1,
        base in ("none", "run"),
    )
    assert recipe_of(*arguments, "--model.top_k=4").given["model"]["init_args"]["top_k"] == 4


def test_parts_from_a_config_train_as_those_from_arguments(
    cli, stock_trainer, tiny, exams, tmp_path
):
    criterion = {"class_path": "torch.nn.CrossEntropyLoss", "init_args": {"label_smoothing": 0.3}}
    model = {"init_args": {"criterion": criterion, "encoder": {"neck_dropout": 0.0}}}
    (tmp_path / "parts.yaml").write_text(yaml.safe_dump(PARTS | {"model": model}))
    out = tmp_path / "run"
    cli("fit", "-c", tiny, "-c", tmp_path / "parts.yaml", "--out", out, "--trainer.accelerator=cpu")
    assert pd.read_csv(out / "history.csv")["lr"].tolist() == pytest.approx([0.04, 0.02, 0.01])

    lightning.seed_everything(0)
    data = anomexpert.CaseBagDataModule(exams, batch_size=4, augment=False)
    model = anomexpert.AnomExpert(
        class_names=data.class_names,
        encoder=anomexpert.EncoderConfig("test_resnet", "random", 32, frozen=True, neck_dropout=0),
        optimizer=partial(torch.optim.SGD, lr=0.04, momentum=0.9),
        lr_scheduler=partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5),
        criterion=torch.nn.CrossEntropyLoss(label_smoothing=0.3),
    )
    stock_trainer(3).fit(model, data)
    torch.testing.assert_close(anomexpert.load(out / "last.ckpt").state_dict(), model.state_dict())

    (out / "metrics.json").unlink()
    cli("fit", "--resume", "--out", out)
    cli("export", out, "--no-onnx")
    card = (out / "export/README.md").read_text()
    assert "SGD at 0.04 with ExponentialLR and CrossEntropyLoss" in card


def test_typed_parts_equal_those_of_a_config(recipe_of, tmp_path):
    (tmp_path / "parts.yaml").write_text(yaml.safe_dump(PARTS))
    typed = recipe_of(*TYPED_PARTS.split()).given
    assert typed == recipe_of(f"--config={tmp_path}/parts.yaml").given
    assert typed["model"]["init_args"]["optimizer"]["init_args"]["momentum"] == 0.9
    with pytest.raises(anomexpert.InputError, match="no effect on another optimiser"):
        recipe_of(*TYPED_PARTS.split(), "--model.lr", "0.1")


def test_own_code_needs_trust_and_the_card_says_which(cli, refusal, lab, tiny, exams, tmp_path):
    network = {"class_path": "our_lab.Colours", "init_args": {"width": 6}}
    own = {"class_path": "our_lab.Narrow", "init_args": {"encoder": {"network": network}}}
    (tmp_path / "own.yaml").write_text(yaml.safe_dump({"model": own}))
    run, export = tmp_path / "run", tmp_path / "export"
    cli("fit", "-c", tiny, "-c", tmp_path / "own.yaml", "--out", run)
    cli("fit", "--resume", "--out", run)
    assert "--trust our_lab" in refusal("export", run)
    cli("export", run, "--out", export, "--no-onnx", "--trust", "our_lab")

    card, splits = (export / "README.md").read_text(), pd.read_csv(run / "splits.csv")
    assert 'load("THIS_FOLDER", trust=["our_lab"])' in card and "`--trust our_lab`" in card
    assert "Colours at 32 px" in card
    seen = splits.query("split != 'test'")["images"].sum()
    assert f"fingerprint of each of the {seen} images that it has seen" in card
    model, row = anomexpert.load(export, "our_lab"), pd.read_csv(run / "predictions.csv").iloc[0]
    assert model.encoder.backbone_width == 6
    found = model.predict(exams.parent / row["case"]).probabilities["spot"]
    assert found == pytest.approx(row["p_spot"], abs=1e-5)


def test_a_local_dir_is_absolute_in_the_config_alone(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    timm.models.save_for_hf(timm.create_model("test_resnet"), "download", safe_serialization=True)
    encoder = ("--model.encoder.name=local-dir:download", "--model.encoder.weights=pretrained")
    cli("fit", "-c", tiny, "--out", "run", "--trainer.max_epochs=1", *encoder)
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert config["model"]["init_args"]["encoder"]["name"] == f"local-dir:{tmp_path}/download"
    cli("export", "run", "--out", "export", "--no-onnx")
    for file in (*tmp_path.glob("run/*.ckpt"), *tmp_path.glob("export/*")):
        assert tmp_path.name.encode() not in file.read_bytes(), file


@pytest.mark.parametrize("page", ["runs.md", "encoders.md"])
def test_the_configs_in_the_docs_train(cli, lab, tiny, tmp_path, monkeypatch, page):
    text = (Path(__file__).parents[3] / "docs" / page).read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    torch.save(import_module("our_lab").Colours(32).state_dict(), "small-net.pth")
    for number, config in enumerate(re.findall("```yaml\n(.*?)```", text, re.S)):
        Path("page.yaml").write_text(config.replace("lab.SmallNet", "our_lab.Colours"))
        cli("fit", "-c", tiny, "-c", "page.yaml", "--trainer.max_epochs=1", "--out", number)
    assert Path("0/metrics.json").exists()
