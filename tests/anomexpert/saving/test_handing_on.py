"""Saved models that are damaged, that meet a full disk, or that go to a colleague."""

import logging
import os
import shutil
import stat

import pytest
import timm
import torch
import transformers

import anomexpert
from anomexpert import AnomExpert, EncoderConfig, InputError
from anomexpert_baselines import AAclsMIL


@pytest.fixture(scope="module")
def model():
    return AnomExpert(class_names=["a", "b"], encoder=EncoderConfig("test_resnet", "random", 32))


def zeroed(content):
    middle = len(content) // 2
    return content[:middle] + bytes(4096) + content[middle + 4096 :]


def one_bit_flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [zeroed, one_bit_flipped, lambda c: c[:-999], lambda c: b""])
@pytest.mark.parametrize("name", ["best.ckpt", "model.safetensors"])
def test_damaged_weights_are_refused_by_name(model, tmp_path, name, damage):
    if name == "best.ckpt":
        anomexpert.save(model, tmp_path / name)
    else:
        anomexpert.export(model, tmp_path, onnx=False)
    torch.testing.assert_close(anomexpert.load(tmp_path).state_dict(), model.state_dict())
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match=name):
        anomexpert.load(tmp_path)


@pytest.mark.parametrize("damage", [zeroed, lambda c: c[:-9], lambda c: b"[]", lambda c: b"{}"])
def test_a_damaged_description_is_refused_by_name(model, tmp_path, damage):
    anomexpert.export(model, tmp_path, onnx=False)
    (tmp_path / "model.json").write_bytes(damage((tmp_path / "model.json").read_bytes()))
    with pytest.raises(InputError, match=r"model\.json"):
        anomexpert.load(tmp_path)


def test_a_trainer_refuses_a_damaged_checkpoint(model, stock_trainer, exams, tmp_path):
    file = tmp_path / "model.ckpt"
    anomexpert.save(model, file)
    file.write_bytes(zeroed(file.read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        stock_trainer().test(model, anomexpert.CaseBagDataModule(exams), ckpt_path=file)


def test_a_full_disk_is_named_and_the_next_try_works(model, full_disk, tmp_path):
    anomexpert.save(model, tmp_path / "model.ckpt")
    before = (tmp_path / "model.ckpt").read_bytes()
    with full_disk(), pytest.raises(OSError, match=r"Cannot write .*model\.ckpt: File too large"):
        anomexpert.save(model, tmp_path / "model.ckpt")
    with full_disk(), pytest.raises(OSError, match=r"Cannot write .*model\.safetensors"):
        anomexpert.export(model, tmp_path / "export", onnx=False)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
    anomexpert.export(model, tmp_path / "export", onnx=False)
    assert anomexpert.load(tmp_path / "export").class_names == ["a", "b"]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_the_files_get_the_modes_of_the_users_umask(model, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        anomexpert.export(model, tmp_path, onnx=False)
        anomexpert.save(model, tmp_path / "model.ckpt")
    finally:
        os.umask(before)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["model.json", "model.safetensors", "model.ckpt"], mode)


@pytest.mark.parametrize("kind", ["file", "folder", "local-dir", "hugging face", "own", "text"])
@pytest.mark.slow
def test_no_saved_file_names_a_local_path(kind, stock_trainer, exams, text_encoder, tmp_path):
    home = tmp_path / "home-of-alice"
    folder, network = home / "encoder", timm.create_model("test_resnet", num_classes=0)
    timm.models.save_for_hf(network, folder, safe_serialization=True)
    weights = str(folder / "model.safetensors")
    method, arguments = AnomExpert, {}
    encoder = {
        "file": {"name": "test_resnet", "weights": weights},
        "local-dir": {"name": f"local-dir:{folder}"},
        "own": {"weights": str(folder / "own.pth")},
    }.get(kind, {"name": str(folder)})
    if kind == "own":
        encoder["network"] = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 4))
        torch.save(encoder["network"].state_dict(), encoder["weights"])
    elif kind == "hugging face":
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(folder)
        transformers.ViTImageProcessor().save_pretrained(folder)
    elif kind == "text":
        method, arguments = AAclsMIL, {"descriptions": {"clear": "normal", "spot": "gap"}}
        arguments["text_encoder"] = str(shutil.copytree(text_encoder, home / "text"))
    encoder = EncoderConfig(**encoder, image_size=32, frozen=True)
    model = method(class_names=["clear", "spot"], encoder=encoder, **arguments)
    trainer, out = stock_trainer(limit_train_batches=1), tmp_path / "out"
    trainer.fit(model, anomexpert.CaseBagDataModule(exams, augment=False))
    anomexpert.export(model, out, onnx=False)
    trainer.save_checkpoint(out / "trainer.ckpt")
    anomexpert.save(model, out / "saved.ckpt")
    shutil.rmtree(home)

    for file in out.iterdir():
        assert not any(word in file.read_bytes() for word in (b"alice", b"secret", b"pytest-")), (
            file
        )
    exam = exams.parent / "secret00"
    assert anomexpert.load(out).predict(exam).calibrated == model.predict(exam).calibrated


@pytest.mark.slow
def test_an_export_leaves_logging_as_the_program_set_it(model, tmp_path):
    logging.disable(logging.INFO)
    try:
        anomexpert.export(model, tmp_path)
        assert (tmp_path / "model.onnx").is_file()
        assert logging.root.manager.disable == logging.INFO
    finally:
        logging.disable(logging.NOTSET)
