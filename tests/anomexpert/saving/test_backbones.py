import shutil
from collections import namedtuple

import pytest
import torch

import anomexpert
from anomexpert import AnomExpert, CaseBatch, EncoderConfig, InputError
from anomexpert.ensemble import Ensemble
from anomexpert.saving import backbones
from anomexpert.saving.checkpoints import read_checkpoint, save_in_run, write_checkpoint

FROZEN = EncoderConfig("test_vit", "random", image_size=32, frozen=True, neck_width=4)
PIXELS = torch.randint(256, (3, 1, 32, 32), generator=torch.Generator().manual_seed(0)).byte()
BATCH = CaseBatch(PIXELS, (3,), torch.zeros(1, dtype=torch.long), case_ids=("a",))


def new_model():
    torch.manual_seed(0)
    return AnomExpert(class_names=["a", "b"], encoder=FROZEN, width=4).eval()


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Two runs and an ensemble, all of one backbone."""
    monkeypatch.setattr(backbones, "SMALLEST_BYTES", 1000)
    folder = tmp_path / "study"
    backbones.share_backbone_within(folder, new_model().encoder)
    models = {"a": new_model(), "b": new_model(), "c": Ensemble.of([new_model(), new_model()])}
    for name, model in models.items():
        backbones.share_backbone_within(folder / name, model.encoder)
        save_in_run(model, folder / name / "best.ckpt")
    return folder


def test_it_is_stored_once_and_the_folder_opens_after_a_move(study, tmp_path):
    (stored,) = study.rglob("*.safetensors")
    assert all(file.stat().st_size < stored.stat().st_size / 5 for file in study.rglob("*.ckpt"))
    moved, expected = study.rename(tmp_path / "moved"), new_model()(BATCH).logits
    assert anomexpert.load(moved / "a")(BATCH).logits.equal(expected)
    torch.testing.assert_close(anomexpert.load(moved / "c")(BATCH).logits, expected.log_softmax(1))


def test_a_copy_says_what_it_lacks_and_works_beside_that_file(study, tmp_path):
    (stored,), copy = study.rglob("*.safetensors"), shutil.copy(study / "a/best.ckpt", tmp_path)
    with pytest.raises(InputError, match=f"lacks its frozen backbone, .*{stored.name}"):
        anomexpert.load(copy)
    shutil.copy(stored, tmp_path)
    assert anomexpert.load(copy)(BATCH).logits.equal(new_model()(BATCH).logits)


def test_save_stays_whole_within_a_study(study, tmp_path):
    anomexpert.save(new_model(), study / "mine.ckpt")
    alone = (study / "mine.ckpt").rename(tmp_path / "mine.ckpt")
    assert anomexpert.load(alone)(BATCH).logits.equal(new_model()(BATCH).logits)


def test_a_stock_trainer_finds_it(study, stock_trainer):
    other = AnomExpert(class_names=["a", "b"], encoder=FROZEN, width=4)
    loader = torch.utils.data.DataLoader([BATCH], batch_size=None, collate_fn=lambda batch: batch)
    stock_trainer().predict(other, loader, ckpt_path=study / "a/best.ckpt")
    assert other.eval()(BATCH).logits.equal(new_model()(BATCH).logits)


def test_a_changed_weight_is_found(study):
    (stored,) = study.rglob("*.safetensors")
    content = stored.read_bytes()
    stored.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(InputError, match="is damaged"):
        anomexpert.load(study / "a")


def test_a_full_disk_is_found_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(backbones, "SMALLEST_BYTES", 1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10))
    with pytest.raises(InputError, match=r"The backbone needs .* Make room"):
        backbones.share_backbone_within(tmp_path, new_model().encoder)


def test_a_layers_extra_state_stays_in_the_checkpoint(study):
    file = study / "a/best.ckpt"
    checkpoint = read_checkpoint(file)
    checkpoint["state_dict"]["encoder.backbone._extra_state"] = {"version": 2}
    write_checkpoint(checkpoint, file)
    assert read_checkpoint(file)["state_dict"]["encoder.backbone._extra_state"] == {"version": 2}
