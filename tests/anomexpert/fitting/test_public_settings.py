"""W&B's config holds what was in effect, and neither a path nor a value of the data."""

import pytest

from anomexpert import Recipe
from anomexpert.fitting.public_settings import public_settings


@pytest.fixture
def config_of(stock_trainer):
    return lambda *configs: public_settings(Recipe(*configs).given, stock_trainer())


def test_another_optimiser_takes_the_place_of_adams_settings(config_of):
    usual = config_of()
    assert (usual["optimizer"], usual["lr"], usual["min_lr"]) == ("Adam", 1e-3, 1e-6)
    parts = {"optimizer": "SGD", "optimizer.lr": 0.01}
    config = config_of(parts, {"lr_scheduler": "StepLR", "lr_scheduler.step_size": 3})
    assert (config["optimizer"], config["optimizer_lr"]) == ("SGD", 0.01)
    assert (config["lr_scheduler"], config["lr_scheduler_step_size"]) == ("StepLR", 3)
    assert not {"lr", "weight_decay", "min_lr"} & config.keys()


def test_text_lists_and_the_trainers_settings_are_there(config_of):
    config = config_of({"model": "DSMIL", "model.loss": "ce", "trainer.gradient_clip_val": 2})
    expected = {
        "method": "DSMIL",
        "loss": "ce",
        "encoder_readout_regions": ["whole", "centre", "learned"],
        "trainer_gradient_clip_val": 2,
        "trainer_precision": "32-true",
        "choose_epoch": "last",
        "data_target_kind": "single",
    }
    assert {name: config[name] for name in expected} == expected


def test_a_setting_that_is_switched_off_is_left_out(config_of):
    frozen, tuned = config_of(), config_of("paper-vit-tiny")
    assert {"encoder_neck_dropout", "encoder_plane_width"} <= frozen.keys() - tuned.keys()
    assert "data_augmentation_flip" in tuned.keys() - frozen.keys()


def test_no_path_and_no_value_of_the_data_is_there(config_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("Müller.csv", "Müller.pth"):
        (tmp_path / name).touch()
    (tmp_path / "vit").mkdir()
    data = {
        "source": "Müller.csv",
        "cache_dir": "Müller",
        "sheet": {"rename_labels": {"Müller": "a"}, "case_pattern": "(Müller)"},
        "select": {"where": {"patient": "4711"}},
        "split": {"hold_out": {"site": "Müller"}},
        "target": {"normal": "Müller"},
        "clinical": {"columns": ["Müller"], "missing": ["4711"]},
    }
    saving = {"class_path": "ModelCheckpoint", "init_args": {"dirpath": "Müller"}}
    config = config_of(
        {"model": "AAclsMIL", "model.descriptions": {"Müller": "4711"}, "positive": "Müller"},
        {"data": data, "model.encoder": {"name": "vit", "weights": "Müller.pth"}},
        {"trainer": {"callbacks": [saving], "default_root_dir": "Müller"}},
    )
    assert not [word for word in ("Müller", "4711", tmp_path.name) if word in repr(config)]
    assert (config["encoder_name"], config["trainer_callbacks"]) == ("vit", ["ModelCheckpoint"])


def test_the_arguments_of_a_users_data_module_are_not_there(stock_trainer):
    settings = Recipe().given
    settings["data"] |= {"ward": "Müller", "leave_out": [4711]}
    config = public_settings(settings, stock_trainer())
    assert not {"data_ward", "data_leave_out"} & config.keys() and "data_batch_size" in config
