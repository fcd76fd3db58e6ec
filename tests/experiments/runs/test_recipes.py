import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import yaml
from PIL import Image

from anomexpert import CaseBagDataModule, EncoderConfig, InputError, Recipe
from anomexpert.encoders import Encoder
from anomexpert.fitting.frozen_start import first_stage
from anomexpert.presets.names import packaged_methods

SIZED = "--model.encoder.image_size=64"


@pytest.fixture
def model_of(recipe_of):
    """With a batch size, since the default phantom would be drawn to choose one."""
    return lambda *arguments: recipe_of("--data.batch_size=8", *arguments).settings["model"]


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
def test_small_images_are_at_most_doubled_unless_a_size_is_given(
    cli, capsys, model_of, shape, typed, side, tmp_path
):
    for number, size in enumerate([shape, shape, (900, 900)]):
        Image.fromarray(np.full(size, 50 + number, np.uint8)).save(tmp_path / f"{number}.png")
    rows = {"case": ["a", "b", "c"], "image": ["0.png", "1.png", "2.png"], "label": "x"}
    pd.DataFrame(rows).to_csv(tmp_path / "exams.csv", index=False)
    model = model_of(f"--data.source={tmp_path / 'exams.csv'}", *typed)
    assert model["init_args"]["encoder"]["image_size"] == side
    cli("fit", f"--data.source={tmp_path / 'exams.csv'}", *typed, "--print_config")
    (tmp_path / "printed.yaml").write_text(capsys.readouterr().out)
    assert model_of("--config", tmp_path / "printed.yaml") == model


def test_an_entry_joins_a_mapping_that_was_typed_in_braces(recipe_of):
    recipe = recipe_of("--data.sheet.rename_labels={a: b}", "--data.sheet.rename_labels.c=d")
    assert recipe.given["data"]["sheet"]["rename_labels"] == {"a": "b", "c": "d"}


def test_a_file_is_no_base(refusal, tmp_path):
    (tmp_path / "a.yaml").write_text(f"base: {tmp_path / 'a.yaml'}")
    assert "`base` names a preset" in refusal("fit", "--config", tmp_path / "a.yaml")


def test_a_recipes_settings_for_one_method_reach_no_other(model_of):
    plus = model_of(SIZED)["init_args"]
    other = model_of("--model=DSMIL", SIZED)["init_args"]
    assert (plus["encoder"]["neck_width"], other["encoder"]["neck_width"]) == (0, 256)
    assert plus["encoder"]["readout"] == other["encoder"]["readout"] is not None
    assert other["weight_decay"] == 1e-5
    assert model_of("--model=AnomExpertPlus", SIZED)["init_args"] == plus
    assert model_of("--model.weight_decay=1", SIZED)["init_args"] == plus | {"weight_decay": 1}


def test_a_misspelt_method_in_a_recipe_is_refused(model_of, tmp_path):
    (tmp_path / "mine.yaml").write_text("methods: {DSMill: {lr: 0.1}}")
    with pytest.raises(InputError, match="`methods` names 'DSMill'"):
        model_of(f"--config={tmp_path / 'mine.yaml'}")


@pytest.mark.parametrize("method", ["AnomExpertPlus", "MeanNetMIL", "AAclsMIL"])
def test_finetune_starts_with_strong(recipe_of, method):
    typed = [f"--model={method}", SIZED]
    strong = recipe_of(*typed).given
    start = Recipe(base=[first_stage(recipe_of("--config=finetune", *typed).given, 1)]).given
    without_effect_when_frozen = {"keep_neck": False, "freeze_batch_norm": False}
    start["model"]["init_args"]["encoder"] |= without_effect_when_frozen
    assert start["model"] == strong["model"] and start["choose_epoch"] == strong["choose_epoch"]
    assert start["trainer"]["max_epochs"] == strong["trainer"]["max_epochs"]
    assert start["data"] | {"augmentation": None} == strong["data"] | {"augmentation": None}


def test_the_default_is_the_best_frozen_recipe(recipe_of):
    given = recipe_of().given
    model = given["model"]["init_args"]
    assert given == recipe_of("--config=strong").given
    assert given["model"]["class_path"] == "anomexpert.AnomExpertPlus"
    assert (model["lr"], model["weight_decay"], model["finding_width"]) == (1e-3, 3e-3, 128)
    assert model["encoder"]["frozen"] and model["encoder"]["readout"]["regions"][-1] == "learned"
    assert (given["data"]["augment"], given["choose_epoch"]) == (False, "last")


@pytest.mark.parametrize("method", [name for name in packaged_methods() if name != "AAclsMIL"])
def test_python_has_the_defaults_of_the_commands(method, exams, monkeypatch):
    create = timm.create_model  # The tests download no weights.
    monkeypatch.setattr(
        timm, "create_model", lambda name, *_, **kw: create("resnet18", num_classes=0)
    )
    recipe = Recipe({"model": method, "data.source": str(exams), "model.encoder.image_size": 224})
    by_recipe = recipe.make_model(recipe.make_data())
    by_default = recipe.method(class_names=by_recipe.class_names)
    assert json.dumps(by_default.hparams, sort_keys=True) == json.dumps(
        by_recipe.hparams, sort_keys=True
    )
    assert not CaseBagDataModule(exams).augments(by_default.input_needs())


REPAIRS = {
    "SAMIL": {"score_scale": (0.09, 1)},
    "AdditiveMIL": {"score_scale": (0.1, 1), "input_scale": (32, 1)},
    "AAclsMIL": {"keep_threshold": (0.5, 1), "lr": (2e-4, 1e-4)},
}


@pytest.mark.parametrize("method", REPAIRS)
@pytest.mark.parametrize("paper", ["paper-vit-small", "paper-vit-tiny"])
def test_a_baseline_is_repaired_except_in_the_papers_recipe(method, paper):
    ours, papers = (Recipe(*preset, {"model": method}).given for preset in ([], [paper]))
    for name, values in REPAIRS[method].items():
        assert (ours["model"]["init_args"][name], papers["model"]["init_args"][name]) == values
    encoder = papers["model"]["init_args"]["encoder"]
    assert (encoder["frozen"], encoder["readout"], papers["choose_epoch"]) == (False, None, "f1")


@pytest.mark.parametrize("asked", [{"train_from": "layer4"}, {"network": "torch.nn.Flatten"}])
def test_a_backbone_that_is_meant_to_train_does(asked):
    given = Recipe({"model.encoder": asked}).given
    model = given["model"]["init_args"]
    assert (model["encoder"]["frozen"], model["encoder"]["readout"]) == (False, None)
    assert (model["lr"], given["data"]["augment"]) == (1e-4, True)


@pytest.mark.parametrize(
    "asked",
    [
        {"data.target.kind": "novelty"},
        {"model.encoder.train_from": "layer4"},
        {"model.encoder.network": "torch.nn.Flatten"},
    ],
)
@pytest.mark.parametrize("default", ["strong", {"base": "strong"}])
def test_naming_the_default_recipe_changes_nothing(asked, default):
    assert Recipe(default, asked).given == Recipe(asked).given != Recipe().given


@pytest.mark.parametrize("name", ["resnet50", "resnet18.a1_in1k", "timm/resnet50", "resnet50.mine"])
def test_a_folder_does_not_turn_an_encoders_name_into_a_path(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir(parents=True)

    def resolved(typed):
        return Recipe({"model.encoder.name": typed}).given["model"]["init_args"]["encoder"]["name"]

    assert resolved(name) == (str(tmp_path / name) if name.endswith("mine") else name)
    assert resolved(f"./{name}") == str(tmp_path / name)


def test_finetune_from_a_later_layer_still_starts_with_strong(recipe_of):
    partly = recipe_of("--config=finetune", "--model.encoder.train_from=layer3").given
    readout = recipe_of().given["model"]["init_args"]["encoder"]["readout"]
    assert partly["model"]["init_args"]["encoder"]["readout"] == readout


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["--optimizer=SGD"], ("SGD", 0.5, 0.25)),
        (["--optimizer={lr: 0.1}"], ("SGD", 0.1, 0.25)),
        (["--model.optimizer={class_path: SGD, init_args: {lr: 0.1}}"], ("SGD", 0.1, 0.25)),
        (["--optimizer=AdamW"], ("AdamW", 1e-3, 1e-2)),
        (["--optimizer=null", "--optimizer.lr=0.1", "--optimizer=AdamW"], ("AdamW", 0.1, 1e-2)),
    ],
)
def test_an_optimiser_keeps_its_settings_until_another_is_named(
    recipe_of, typed, expected, tmp_path
):
    file = tmp_path / "sgd.yaml"
    file.write_text(
        "optimizer: {class_path: torch.optim.SGD, init_args: {lr: 0.5, weight_decay: 0.25}}"
    )
    optimizer = recipe_of("-c", file, *typed).given["model"]["init_args"]["optimizer"]
    path, given = optimizer["class_path"], optimizer["init_args"]
    assert (path.rpartition(".")[2], given["lr"], given["weight_decay"]) == expected


def test_a_column_may_have_the_name_of_a_setting(recipe_of):
    typed = ["--data.split.hold_out.network=east", "--data.split.hold_out.network=west"]
    assert recipe_of(*typed).given["data"]["split"]["hold_out"] == {"network": "west"}


def test_a_number_in_braces_is_not_read_in_base_eight(recipe_of):
    with pytest.raises(InputError, match="base 8"):
        recipe_of("--data.split={seed: 010}")


def test_flags_add_to_a_list_of_classes(recipe_of):
    typed = "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val/f1"
    typed += " --trainer.callbacks+=Timer --trainer.callbacks.interval=epoch"
    first, second = recipe_of(*typed.split()).trainer_arguments()["callbacks"]
    assert (first.monitor, type(second).__name__) == ("val/f1", "Timer")


def test_lightnings_callbacks_can_be_stored_and_read_again(recipe_of):
    names = ["Timer", "ModelSummary", "TQDMProgressBar", "EMAWeightAveraging"]
    names += ["StochasticWeightAveraging"]
    typed = [*(f"--trainer.callbacks+={name}" for name in names), "--trainer.callbacks.swa_lrs=0.1"]
    stored = yaml.safe_load(recipe_of(*typed).as_yaml())
    callbacks = Recipe(base=[stored]).trainer_arguments()["callbacks"]
    assert [type(callback).__name__ for callback in callbacks] == names
    assert callbacks[-1]._device == torch.device("cpu")


def test_text_that_looks_like_a_number_stays_text(recipe_of):
    given = recipe_of("--wandb.study", "007", "--data.sheet.case_pattern", "[A-Z]+(x)").given
    assert (given["wandb"]["study"], given["data"]["sheet"]["case_pattern"]) == ("007", "[A-Z]+(x)")


def test_a_configs_text_stays_text_too():
    odd = {"wandb": {"study": "1e3", "project": "a://b: 'c'"}, "positive": "no"}
    given = Recipe(odd, {"data.sheet.rename_labels": {"1.0": "null", "é.x": "007"}}).given
    assert odd["wandb"].items() <= given["wandb"].items() and given["positive"] == "no"
    assert given["data"]["sheet"]["rename_labels"] == {"1.0": "null", "é.x": "007"}


def test_a_neck_of_no_width_only_standardises():
    config = EncoderConfig("test_resnet", "random", image_size=32, frozen=True, neck_width=0)
    encoder = Encoder(config).eval()
    features = 3 * torch.randn(50, encoder.backbone_width) + 7
    encoder.neck.standardise_like(features)
    expected = (features.numpy() - features.numpy().mean(axis=0)) / features.numpy().std(axis=0)
    assert encoder(features).numpy() == pytest.approx(expected, abs=1e-4)
