"""`AnomExpertCLI` as a user's train.py, and the project's configs under a stock LightningCLI."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import wandb
import yaml
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from PIL import Image

import anomexpert
from anomexpert import AnomExpertCLI, CaseBagDataModule, CaseClassifier, InputError
from anomexpert.presets.layers import PRESETS
from anomexpert_baselines import MeanNetMIL

pytestmark = pytest.mark.slow

TOY = ["--trainer.max_epochs=1", "--wandb.mode=disabled", "--data.num_workers=0"]
TOY_ENCODER = ["--model.encoder.weights=random", "--model.encoder.image_size=32"]
TUNED = ["--model.encoder={frozen: false, keep_neck: true}", "--frozen_start.epochs=2"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py"])


def train_py(*arguments, **options):
    return AnomExpertCLI(args=list(map(str, arguments)), **options)


class LinkedCLI(LightningCLI):
    """The stock LightningCLI of docs/python.md."""

    def add_arguments_to_parser(self, parser):
        parser.link_arguments(
            "data.class_names", "model.init_args.class_names", apply_on="instantiate"
        )


def bus_uclm(exams, folder):
    """The images of `exams`, laid out as BUS-UCLM is published."""
    (folder / "images").mkdir()
    rows = []
    for number, (_, images) in enumerate(pd.read_csv(exams).groupby("case")):
        label = ("Normal", "Benign", "Malignant")[number % 3]
        for index, file in enumerate(images["image"]):
            rows.append((f"AAA{chr(65 + number)}_{index:03d}.png", label))
            Image.open(exams.parent / file).save(folder / "images" / rows[-1][0])
    pd.DataFrame(rows, columns=["Image", "Label"]).to_csv(folder / "INFO.csv", index=False)
    return [f"--data.source={folder / 'INFO.csv'}", "--data.sheet.same_patient={}"]


@pytest.mark.parametrize("preset", sorted(file.stem for file in PRESETS.glob("*.yaml")))
def test_every_shipped_recipe_trains(preset, exams, bags, tmp_path):
    data = bus_uclm(exams, tmp_path) if "uclm" in preset else [f"--data.source={exams}"]
    toy = bags.options if preset == "features" else [*data, *TOY_ENCODER]
    if "uclm" in preset:  # These only say how to read the data.
        toy.append("--model.encoder.name=test_resnet")
    if preset == "finetune":  # Its own backbone is that of `strong`, and four times as large.
        toy += ["--frozen_start.epochs=1", "--model.encoder.name=vit_small_patch14_dinov2"]
    if preset == "first-look":  # A train.py does not cross-validate.
        toy.append("--folds=null")
    trained = train_py("fit", "--config", preset, *TOY, *toy)
    model = anomexpert.load(trained.folder)
    assert trained.trainer.global_step > 0 and model.calibration is not None
    assert model.encoder.config.frozen == (preset != "finetune" and "paper" not in preset)
    assert (model.encoder.config.mean == [0.5] * 3) == ("paper" in preset or "uclm" in preset)


@pytest.mark.parametrize("more", [[], [*TUNED, "--choose_epoch=last"]])
def test_a_train_py_gives_the_model_of_the_command(cli, tiny, more, tmp_path):
    cli("fit", "--config", tiny, *more, "--out", "command")
    trained = train_py("fit", *more, "--config", tiny)
    assert isinstance(trained, LightningCLI)
    expected = anomexpert.load("command")
    for model in (trained.model, anomexpert.load(trained.folder)):
        torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=0, rtol=0)
        torch.testing.assert_close(vars(model.calibration), vars(expected.calibration))
    assert (trained.folder / "config.yaml").read_text() == Path("command/config.yaml").read_text()


@pytest.mark.parametrize(("verb", "split"), [("validate", "val"), ("test", "test")])
def test_a_train_py_scores_a_checkpoint_and_never_untrained_weights(exams, run, verb, split):
    scored = train_py(verb, f"--data.source={exams}", "--ckpt_path", run / "best.ckpt")
    expected = json.loads((run / "metrics.json").read_text())[split]["ece"]
    assert scored.trainer.callback_metrics[f"{split}/ece"] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(InputError, match="--ckpt_path"):
        train_py(verb, f"--data.source={exams}")


class Saving(CaseBagDataModule):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.save_hyperparameters()


@pytest.mark.parametrize("verb", ["fit", "validate"])
def test_a_train_py_stays_offline_and_logs_no_saved_hyperparameters(
    tiny, run, exams, verb, read_wandb, monkeypatch
):
    monkeypatch.delenv("WANDB_MODE", raising=False)
    typed = ["-c", tiny, "--trainer.logger=WandbLogger", "--trainer.max_epochs=1"]
    typed += ["--wandb.mode=offline", "--ckpt_path", run / "best.ckpt"]
    with monkeypatch.context() as patch:
        start = wandb.init

        def only_offline(**arguments):
            assert arguments["mode"] == "offline"
            return start(**arguments)

        patch.setattr(wandb, "init", only_offline)
        done = train_py(verb, *typed, datamodule_class=Saving)
        wandb.finish()
    logged = read_wandb(done.folder if verb == "fit" else Path())["bytes"]
    assert b"val/f1" in logged and exams.name.encode() not in logged


@pytest.mark.parametrize("verb", ["fit", "validate"])
def test_disabling_wandb_beats_a_wandb_logger(tiny, run, verb):
    typed = ["-c", tiny, "--trainer.logger=WandbLogger", "--trainer.logger.offline=true", *TOY]
    train_py(verb, *typed, "--ckpt_path", run / "best.ckpt")
    assert not list(Path().rglob("wandb"))


def test_a_subclass_adds_arguments_callbacks_and_defaults(exams):
    class Data(CaseBagDataModule):
        def __init__(self, ward: str = "any", **kwargs):
            super().__init__(**kwargs)
            self.ward = ward

    class Mine(AnomExpertCLI):
        def add_arguments_to_parser(self, parser):
            parser.add_argument("--note", type=int, default=0)
            parser.add_lightning_class_args(ModelCheckpoint, "kept")

    typed = f"--data.source={exams} --model.encoder.name=test_resnet --data.ward=007 --note 3"
    typed += " --kept.monitor=val/loss"
    made = Mine(
        MeanNetMIL,
        Data,
        args=[*typed.split(), *TOY_ENCODER],
        run=False,
        trainer_defaults={"max_epochs": 2},
    )
    assert (type(made.model), made.datamodule.ward, made.config.note) == (MeanNetMIL, "007", 3)
    made.trainer.fit(made.model, made.datamodule)
    assert made.trainer.current_epoch == 2 and made.model.calibration is not None
    assert made.fitting.recorder.rule.monitor == "val/loss"


def test_asking_for_a_shorter_config_trains_nothing(tiny):
    with pytest.raises(InputError, match="takes no value"):
        train_py("fit", "-c", tiny, "--print_config=skip_null")


def test_a_typing_error_ends_a_train_py_with_one_line(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", "fit", "--model.lrr=1"])
    with pytest.raises(SystemExit, match="2"):
        AnomExpertCLI()
    assert capsys.readouterr().err.endswith("no setting model.lrr. Did you mean model.lr?\n")


@pytest.mark.parametrize("preset", ["strong", "finetune", "features"])
def test_a_printed_config_trains_under_a_stock_lightning_cli(cli, preset, exams, bags, capsys):
    toy = [f"--data.source={exams}", "--model.encoder.name=test_resnet", *TOY_ENCODER]
    toy = bags.options if preset == "features" else toy
    cli("fit", "--config", preset, *TOY, *toy, "--optimizer=SGD", "--print_config")
    printed = yaml.safe_load(capsys.readouterr().out)
    assert anomexpert.Recipe(base=[printed]).given["trainer"]["precision"] == (
        "auto" if preset == "finetune" else None
    )
    sections = {name: printed[name] for name in ("model", "data", "trainer")}
    Path("stock.yaml").write_text(yaml.safe_dump(sections))

    def stock(*arguments):
        arguments = [*arguments, "--config=stock.yaml"]
        return LinkedCLI(
            CaseClassifier,
            CaseBagDataModule,
            subclass_mode_model=True,
            args=arguments,
            save_config_callback=None,
        )

    trained = stock("fit")
    file = trained.trainer.checkpoint_callback.best_model_path
    method = type(trained.model)
    loaded = method.load_from_checkpoint(file, map_location="cpu", strict=True, weights_only=True)
    torch.testing.assert_close(loaded.state_dict(), trained.model.state_dict())
    tested = stock("test", f"--ckpt_path={file}")
    torch.testing.assert_close(tested.model.state_dict(), trained.model.state_dict())
    assert "test/f1" in tested.trainer.callback_metrics
