"""The rows `bags` and `busy` take too long, even at a toy size."""

import pandas as pd
import pytest
from PIL import Image

from anomexpert.fitting.machine import bf16_is_faster
from anomexpert_experiments.cli import flags, speed
from anomexpert_experiments.speed import samples
from anomexpert_experiments.speed.measuring import DEVICE, Bench


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for number in range(17):
        Image.effect_noise((64, 48), 20 + number).save(folder / f"{number}.PNG")
    return folder


@pytest.fixture
def measure(cli, images, tmp_path, monkeypatch):
    """The table of some measurements at a toy size. Each verdict must follow from its figure."""
    tiny = {"model.encoder.name": "test_vit", "model.encoder.image_size": 32}
    narrow = ["--model.encoder.name=test_vit", *speed.cached.SHALLOW_BACKBONE]
    monkeypatch.setattr(speed.cached, "SHALLOW_BACKBONE", narrow)
    for name, value in (tiny | {"trainer.max_epochs": 1}).items():
        monkeypatch.setitem(speed.cross_validation.UNTRAINED, name, value)

    def table_of(*names):
        out = tmp_path / "speed.csv"
        cli("speed", "--only", *names, "--size", 0.002, "--images", images, "--out", out)
        table = pd.read_csv(out)
        for row in table.itertuples():
            sign, limit = row.target.split()
            margin = (row.measured - float(limit)) * {"≥": 1, "≤": -1}[sign]
            assert row.measured > 0
            assert margin == 0 or row.met == (margin > 0)
        return table

    return table_of


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "targets", "subject"),
    [
        ("help", ["≤ 1"], "slowest help"),
        ("cached scale", ["≤ 3", "≤ 11", "≤ 2"], "AnomExpert on 45 cases"),
        ("folds", ["≤ 2", "≤ 2", "≤ 4"], "20 cases, 3"),
        ("memory", ["≤ 6"], "8 × 1 images"),
        ("inference", ["≥ 1.5"], "One 1-image case"),
    ],
)
def test_a_measurement_is_judged_by_its_target(measure, names, targets, subject):
    table = measure(*names.split())
    assert table["target"].tolist() == targets
    assert subject in table.to_csv()


@pytest.mark.slow
def test_an_epoch_is_timed_beside_the_bare_encoder_and_the_plain_recipe(measure):
    limit, plain = measure("epoch", "bf16").itertuples()
    assert limit.measured > 0 and "for 2 images" in limit.details
    has_bf16 = bf16_is_faster(DEVICE.type, also_on_cpu=True)
    assert ("bf16-mixed" if has_bf16 else "32-true") in plain.details


@pytest.mark.slow
def test_it_draws_images_if_none_are_given_and_measures_each_row_once(cli, tmp_path):
    out = tmp_path / "speed.csv"
    cli("speed", "--only", "augmentation", "augmentation", "--size", 0.002, "--out", out)
    assert pd.read_csv(out)["what"].tolist() == ["Augmentation at 224 px, × plain"]


def test_exams_of_the_usual_size_may_repeat_the_few_images(images, tmp_path):
    bench = Bench(tmp_path, sorted(images.iterdir()), size=1)
    data = samples.full_size_exams(bench, usual_cases=16)
    assert [len(case.images) for case in data.cases_in("train")] == [17] * 16


def test_every_row_that_the_help_offers_exists():
    assert set(flags.parse("speed", []).only) == speed.MEASUREMENTS.keys()


def test_bad_options_are_refused(refusal, tmp_path):
    assert "--size must be above 0" in refusal("speed", "--size", 0)
    assert "at most 1" in refusal("speed", "--size", 2)
    assert "is a folder" in refusal("speed", "--out", tmp_path)
    assert "needs 17 PNG files" in refusal("speed", "--images", tmp_path)


@pytest.mark.slow
def test_the_rows_of_serve(cli, images, run, tmp_path, monkeypatch):
    monkeypatch.setattr(speed.serving, "_trained", lambda *_: run)
    monkeypatch.setattr(speed.serving, "ROUNDS", 1)
    out = tmp_path / "speed.csv"
    cli("speed", "--only", "serve", "serve-load", "--size", 0.002, "--images", images, "--out", out)
    upload, delay, whole, memory, difference = pd.read_csv(out)["measured"]
    assert min(upload, delay, memory) > 0
    assert whole == 1
    assert difference < 1e-4
