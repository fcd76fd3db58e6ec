import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.testing import assert_close

import anomexpert
from anomexpert import EncoderConfig, InputError
from anomexpert.encoders import Encoder
from anomexpert.encoders.structure import structure_of
from anomexpert.files.storage import write_json

PIXELS = torch.randint(256, (3, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
LAB = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, width: int = 4, scale: float = 1.0):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, width, 3), nn.BatchNorm2d(width)
        self.scale, self.activation, self.tags = scale, torch.tanh, {"a", "b", "c", "d"}
        self.register_buffer("offset", torch.arange(width) / 10, persistent=False)

    def forward(self, images):
        maps = self.activation(self.norm(self.conv(images))) * self.scale
        return maps.view(maps.shape[0], -1).view(*maps.shape[:2], -1).mean(2) + self.offset
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (tmp_path / "my_lab.py").write_text(LAB)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("my_lab")
    sys.modules.pop("my_lab", None)


def small(network, **options):
    return Encoder(EncoderConfig(network=network, image_size=32, **options)).eval()


def reloaded(encoder, trust=()):
    saved = json.loads(json.dumps(encoder.saved_config()))
    copy = Encoder(EncoderConfig.from_saved(saved, trust, Path("model.json")))
    copy.load_state_dict(encoder.state_dict())
    return copy.eval()


def pooled(*layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def resnet():
    network = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1])
    network.fc = nn.Identity()
    return network


def tied():
    shared = nn.Conv2d(3, 3, 1)
    twin = nn.Conv2d(3, 3, 1)
    twin.weight = shared.weight
    return pooled(shared, nn.GELU(), twin, shared)


def attention():
    layer = nn.TransformerEncoderLayer(16, 2, 8, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Flatten(2), layer, nn.Flatten())


@pytest.mark.parametrize(
    ("make", "trust"),
    [
        (lambda: pooled(nn.Conv2d(3, np.int64(5), 3), nn.BatchNorm2d(5), nn.ReLU()), []),
        (tied, []),
        (attention, []),
        (resnet, ["torchvision"]),
        (lambda: torchvision.models.VisionTransformer(32, 8, 1, 2, 8, 8), ["torchvision"]),
        (lambda: timm.create_model("test_convnext", num_classes=0), ["timm"]),
        (lambda: timm.create_model("test_efficientnet", num_classes=0), ["timm"]),
    ],
)
def test_a_module_encodes_as_itself_before_and_after_saving(make, trust):
    network = make().eval()
    encoder = small(network)
    assert_close(encoder(PIXELS), network((PIXELS / 255 - MEAN) / STD), atol=1e-4, rtol=1e-4)
    copy = reloaded(encoder, trust)
    assert copy(PIXELS).equal(encoder(PIXELS))
    assert copy.fingerprint() == encoder.fingerprint()
    assert len(list(copy.parameters())) == len(list(network.parameters()))
    assert len(json.dumps(encoder.saved_config())) < 200_000


def test_lazy_layers_get_their_size():
    assert reloaded(small(nn.Sequential(nn.Flatten(), nn.LazyLinear(7)))).width == 7


def test_a_bare_module_gets_the_defaults():
    model = anomexpert.AnomExpert(class_names=["a", "b"], encoder=pooled(nn.Conv2d(3, 5, 1)))
    assert (model.encoder.width, model.encoder.image_size) == (5, 224)
    assert model.encoder.config.name == "Sequential"
    json.dumps(model.hparams["encoder"])


def test_loading_imports_only_what_is_trusted(lab):
    encoder = small(nn.Sequential(torchvision.ops.StochasticDepth(0.1, "row"), lab.Net(32, 2.0)))
    assert encoder.modules_to_trust() == ["my_lab", "torchvision.ops.stochastic_depth"]
    del sys.modules["my_lab"]
    with pytest.raises(InputError, match="--trust my_lab --trust torchvision"):
        reloaded(encoder)
    assert "my_lab" not in sys.modules
    assert reloaded(encoder, encoder.modules_to_trust())(PIXELS).equal(encoder(PIXELS))


@pytest.mark.parametrize("held", [write_json, Encoder, torch.load, torch.from_file, print])
def test_functions_that_do_more_than_compute_are_not_loaded_unasked(held):
    network = nn.Flatten()
    network.held = held
    saved = small(nn.Flatten()).saved_config() | {"network": structure_of(network)}
    with pytest.raises(InputError, match=r"needs code from|not part of a network"):
        EncoderConfig.from_saved(saved, [], Path("model.json"))


def test_a_damaged_structure_is_refused():
    saved = small(nn.Flatten()).saved_config()
    for broken in (saved["network"][:200], "text", 7):
        with pytest.raises(InputError, match=r"model\.json"):
            EncoderConfig.from_saved(saved | {"network": broken}, [], Path("model.json"))


def test_what_cannot_be_saved_is_refused_before_training():
    class Local(nn.Flatten):
        pass

    with_lambda = nn.Flatten()
    with_lambda.activation = lambda x: x
    for network in (Local(), with_lambda):
        with pytest.raises(InputError, match=r"could not be saved(.|\n)*top level"):
            small(network)


def test_a_module_that_gives_maps_is_refused():
    with pytest.raises(InputError, match=r"gives \(1, 4, 32, 32\)"):
        small(nn.Conv2d(3, 4, 1))


def test_models_do_not_share_or_freeze_the_users_module(lab):
    network = lab.Net()
    frozen, trained = small(network, frozen=True), small(network).train()
    before = frozen.fingerprint()
    trained(PIXELS).sum().backward()
    torch.optim.SGD(trained.parameters(), lr=1).step()
    assert trained.fingerprint() != before == frozen.fingerprint() == small(network).fingerprint()
    assert network.training and all(p.requires_grad for p in network.parameters())


def test_a_weights_file_fills_the_module(lab, tmp_path):
    original, file = lab.Net(), tmp_path / "net.pt"
    torch.save(original.state_dict(), file)
    encoder = small(lab.Net(), weights=str(file))
    assert encoder(PIXELS).equal(small(original)(PIXELS))
    assert reloaded(encoder, ["my_lab"]).config.weights == "random"
    with pytest.raises(InputError, match="size mismatch"):
        small(lab.Net(5), weights=str(file))


def fingerprint(lab, change=lambda network: None):
    torch.manual_seed(0)
    network = lab.Net()
    change(network)
    return small(network).fingerprint()


def test_the_fingerprint_follows_weights_attributes_and_code(lab):
    found = [
        fingerprint(lab),
        fingerprint(lab, lambda network: network.conv.bias.data.add_(1e-3)),
        fingerprint(lab, lambda network: network.offset.add_(1)),
        fingerprint(lab, lambda network: setattr(network, "scale", 2.0)),
        fingerprint(lab, lambda network: setattr(network, "activation", torch.relu)),
    ]
    assert fingerprint(lab, nn.Module.eval) == found[0]
    Path(lab.__file__).write_text(LAB.replace("+ self.offset", "- 2 * self.offset"))
    found.append(fingerprint(importlib.reload(lab)))
    assert len(set(found)) == len(found)


def test_the_fingerprint_follows_the_code_of_a_class_without_a_file(lab):
    del lab.__file__
    before = fingerprint(lab)
    exec(LAB.replace("mean(2)", "amax(2)"), vars(lab))
    assert fingerprint(lab) != before


@pytest.mark.slow
def test_the_fingerprint_is_the_same_in_another_process(lab, tmp_path):
    program = (
        "import torch, my_lab; from anomexpert.encoders import *; torch.manual_seed(0);"
        "print(Encoder(EncoderConfig(network=my_lab.Net(), image_size=32)).fingerprint())"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == fingerprint(lab)
