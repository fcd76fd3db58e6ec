import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch

import anomexpert
from anomexpert import AnomExpert, CaseBagDataModule, EncoderConfig, InputError
from anomexpert.data.images.cache import images_of
from anomexpert.data.images.encoding import cached_features


@pytest.fixture(scope="module")
def trained(exams, tmp_path_factory):
    """A model trained from Python by a plain Trainer, its data and its checkpoint."""
    data = CaseBagDataModule(str(exams))
    encoder = EncoderConfig("test_resnet", "random", 32, frozen=True)
    model = AnomExpert(top_k=2, class_names=list(np.unique(data.class_names)), encoder=encoder)
    trainer = lightning.Trainer(max_epochs=1, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    file = tmp_path_factory.mktemp("python") / "best.ckpt"
    trainer.save_checkpoint(file)
    return model.cpu().eval(), data, file


def altered(trained, tmp_path, **changes):
    checkpoint = torch.load(trained[2], weights_only=True)
    checkpoint["anomexpert"] |= changes
    torch.save(checkpoint, tmp_path / "best.ckpt")
    return tmp_path


@pytest.mark.parametrize("load", [anomexpert.load, AnomExpert.load_from_checkpoint])
@pytest.mark.slow
def test_a_model_built_in_python_reloads(trained, load):
    model, data, file = trained
    batch = next(iter(data.loader(data.cases, model)))
    assert load(file)(batch).logits.equal(model(batch).logits)


def test_the_neck_is_standardised_on_training_images_alone(trained):
    model, data, _ = trained
    images = images_of(data.cases_in("train"))
    store = cached_features(data.cache, images, model.encoder)
    features = np.stack([store[key] for key in data.cache.keys(images)])
    assert model.encoder.neck.mean.numpy() == pytest.approx(features.mean(axis=0), abs=1e-5)


def test_a_foreign_class_is_imported_only_on_trust(trained, tmp_path, monkeypatch):
    (tmp_path / "anomexpert_lab.py").write_text("from anomexpert import AnomExpert as Ours")
    monkeypatch.syspath_prepend(tmp_path)
    folder = altered(trained, tmp_path, class_path="anomexpert_lab.Ours")
    with pytest.raises(InputError, match="--trust anomexpert_lab"):
        anomexpert.load(folder)
    assert "anomexpert_lab" not in sys.modules
    assert anomexpert.load(folder, trust=["anomexpert_lab"]).selection.top_k == 2


def test_a_pickled_call_is_not_made(trained, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(InputError, match="was not loaded"):
        anomexpert.load(altered(trained, tmp_path, extra=Touches()))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"class_path": "anomexpert.files.storage.write_text"}, "not a CaseClassifier"),
        ({"format_version": 99}, "Upgrade"),
    ],
)
def test_other_contents_are_refused(trained, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        anomexpert.load(altered(trained, tmp_path, **changes))


@pytest.mark.parametrize(
    ("where", "device"),
    [("meta", "meta"), ({"cpu": "meta"}, "meta"), (lambda storage, _: storage, "cpu")],
)
@pytest.mark.slow
def test_load_from_checkpoint_takes_lightnings_arguments(trained, where, device):
    model = AnomExpert.load_from_checkpoint(trained[2], where, weights_only=False, lr=0.5)
    assert (model.classifier.weight.device.type, model.hparams["lr"]) == (device, 0.5)


@pytest.mark.slow
def test_a_checkpoint_that_lacks_a_weight_loads_only_if_not_strict(trained, tmp_path):
    checkpoint = torch.load(trained[2], weights_only=True)
    del checkpoint["state_dict"]["classifier.bias"]
    # As in a checkpoint that a stock LightningCLI wrote with an earlier release.
    checkpoint["anomexpert"]["init_args"] |= {"_class_path": "a.B", "_instantiator": "c.d"}
    torch.save(checkpoint, tmp_path / "part.ckpt")
    model = AnomExpert.load_from_checkpoint(tmp_path / "part.ckpt", strict=False)
    assert model.classifier.weight.equal(trained[0].classifier.weight)
    with pytest.raises(RuntimeError, match=r"classifier\.bias"):
        AnomExpert.load_from_checkpoint(tmp_path / "part.ckpt")
