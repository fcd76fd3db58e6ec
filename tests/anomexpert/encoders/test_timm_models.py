import argparse
import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torch import nn
from torch.testing import assert_close

from anomexpert import EncoderConfig, InputError
from anomexpert.encoders import Encoder

PIXELS = torch.randint(256, (2, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()
SMALL = {"embed_dim": 8, "depth": 1, "num_heads": 2}
IMAGENET = {"mean": list(IMAGENET_DEFAULT_MEAN), "std": list(IMAGENET_DEFAULT_STD)}


def normalised(mean, std):
    return (PIXELS / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def shaken(network):
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network.eval()


def reloaded(encoder):
    saved = json.loads(json.dumps(encoder.saved_config()))
    copy = Encoder(EncoderConfig.from_saved(saved, [], Path("model.json")))
    copy.load_state_dict(encoder.state_dict())
    return copy.eval()


def assert_encodes(encoder, expected):
    assert_close(encoder.eval()(PIXELS), expected, atol=1e-4, rtol=1e-4)
    assert_close(reloaded(encoder)(PIXELS), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("spelling", ["{}", "local-dir:{}", "hf-hub:lab/probe"])
@pytest.mark.parametrize(
    ("name", "arguments"), [("test_resnet", {}), ("vit_tiny_patch16_224", SMALL | {"img_size": 32})]
)
def test_a_timm_repository_is_needed_only_once(name, arguments, spelling, tmp_path, monkeypatch):
    folder = tmp_path / "download"
    original = shaken(timm.create_model(name, num_classes=5, **arguments))
    original.pretrained_cfg |= {"mean": (0.1, 0.2, 0.3), "std": (0.4, 0.5, 0.6)}
    timm.models.save_for_hf(original, folder, model_args=arguments, safe_serialization=True)
    monkeypatch.setattr(
        "timm.models._hub.hf_hub_download", lambda *args, **named: folder / _file(*args, **named)
    )
    encoder = Encoder(EncoderConfig(spelling.format(folder), image_size=32))
    assert Encoder(EncoderConfig(spelling.format(folder), image_size=48)).width == encoder.width
    shutil.rmtree(folder)
    maps = original.forward_features(normalised((0.1, 0.2, 0.3), (0.4, 0.5, 0.6)))
    assert_encodes(encoder, original.forward_head(maps, pre_logits=True))
    assert str(tmp_path) not in json.dumps(encoder.saved_config())


def _file(repo_id, filename, **_):
    return filename


class OpenClipTower(nn.Module):
    """open_clip's VisionTransformer, under its names."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 16, 16, bias=False)
        self.class_embedding = nn.Parameter(torch.randn(8))
        self.positional_embedding = nn.Parameter(torch.randn(5, 8))
        self.proj = nn.Parameter(torch.randn(8, 6))
        self.ln_pre, self.ln_post = nn.LayerNorm(8), nn.LayerNorm(8)
        block = {"ln_1": nn.LayerNorm(8), "ln_2": nn.LayerNorm(8)}
        block["attn"] = nn.MultiheadAttention(8, 2, batch_first=True)
        block["mlp"] = nn.ModuleDict({"c_fc": nn.Linear(8, 32), "c_proj": nn.Linear(32, 8)})
        self.transformer = nn.ModuleDict({"resblocks": nn.ModuleList([nn.ModuleDict(block)])})

    def forward(self, images):
        patches = self.conv1(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_embedding.expand(len(images), 1, 8), patches], 1)
        tokens = self.ln_pre(tokens + self.positional_embedding)
        block = self.transformer.resblocks[0]
        tokens = tokens + block.attn(*[block.ln_1(tokens)] * 3)[0]
        tokens = tokens + block.mlp.c_proj(nn.functional.gelu(block.mlp.c_fc(block.ln_2(tokens))))
        return self.ln_post(tokens[:, 0]) @ self.proj


def open_clip_file(folder, visual, prefix=""):
    state = visual.state_dict(prefix=f"{prefix}visual.") | {f"{prefix}logit_scale": torch.ones(())}
    torch.save({"epoch": 3, "state_dict": state} if prefix else state, folder / "clip.pt")
    return str(folder / "clip.pt")


@pytest.mark.parametrize("prefix", ["", "module."])
def test_an_open_clip_transformer_is_projected_and_normalised_as_clip(prefix, tmp_path, caplog):
    tower = shaken(OpenClipTower())
    file, small = open_clip_file(tmp_path, tower, prefix), {"timm_args": SMALL}
    encoder = Encoder(EncoderConfig("vit_base_patch16_clip_224", file, 32, architecture=small))
    assert_encodes(encoder, tower(normalised(OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)))
    assert "CLIP's is used" in caplog.text

    with pytest.raises(InputError, match="not for 'vit_base_patch16_224'"):
        Encoder(EncoderConfig("vit_base_patch16_224", file, 32, architecture=small))


def test_the_legacy_pooling_reads_an_open_clip_file_as_stored_runs_did(tmp_path):
    file, small = open_clip_file(tmp_path, OpenClipTower()), {"timm_args": SMALL}
    name = "vit_base_patch16_clip_224"
    encoder = Encoder(EncoderConfig(name, file, 32, architecture=small, pooling="legacy"))
    assert encoder.width == 8
    assert encoder.config.mean == list(timm.get_pretrained_cfg(name).mean)


@pytest.mark.parametrize("projection", ["in the trunk", "in the head", "none"])
@pytest.mark.parametrize("name", ["test_resnet", "test_convnext"])
def test_an_open_clip_trunk_needs_its_normalisation(name, projection, tmp_path):
    trunk = timm.create_model(name, num_classes=6 if projection == "in the trunk" else 0)
    tower = nn.Sequential()
    tower.trunk, tower.head = trunk, nn.Sequential()
    if projection == "in the head":
        tower.head.proj = nn.Linear(trunk.num_features, 6, bias=False)
    file = open_clip_file(tmp_path, shaken(tower))
    with pytest.raises(InputError, match=r"Set encoder\.mean and encoder\.std"):
        Encoder(EncoderConfig(name, file, 32))
    assert_encodes(
        Encoder(EncoderConfig(name, file, 32, **IMAGENET)), tower(normalised(**IMAGENET))
    )


def test_an_open_clip_head_that_timm_lacks_is_refused(tmp_path):
    head = nn.ModuleDict({"mlp": nn.Linear(2, 2)})
    tower = nn.ModuleDict({"trunk": timm.create_model("test_resnet"), "head": head})
    with pytest.raises(InputError, match=r"encoder\.network"):
        Encoder(EncoderConfig("test_resnet", open_clip_file(tmp_path, tower), 32, **IMAGENET))


@pytest.mark.parametrize("is_bare", [True, False])
def test_a_masked_autoencoder_is_normalised_as_imagenet(is_bare, tmp_path):
    name = "vit_base_patch16_224"
    original = shaken(timm.create_model(name, num_classes=0, img_size=32, **SMALL))
    decoder = ["mask_token", "decoder_embed.weight", "decoder_blocks.0.norm1.weight"]
    state = original.state_dict() | {key: torch.ones(4) for key in decoder}
    content = state if is_bare else {"model": state, "args": argparse.Namespace(lr=1.0)}
    torch.save(content, tmp_path / "mae.pth")
    config = EncoderConfig(name, str(tmp_path / "mae.pth"), 32, architecture={"timm_args": SMALL})
    assert_encodes(Encoder(config), original(normalised(**IMAGENET)))


def test_the_weights_of_a_deeper_network_are_refused(tmp_path):
    deeper = timm.create_model("test_resnet", layers=(1, 2, 1, 1))
    torch.save(deeper.state_dict(), tmp_path / "deeper.pt")
    with pytest.raises(InputError, match=r"has no 'layer2\.1"):
        Encoder(EncoderConfig("test_resnet", str(tmp_path / "deeper.pt"), 32))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "local-dir:elsewhere"}, "timm lacks"),
        ({"architecture": {"timm_args": {"checkpoint_path": "other.pt"}}}, "takes no"),
        ({"a_later_setting": 1}, "upgrade"),
    ],
)
def test_a_saved_config_reads_no_other_file(change, message):
    saved = Encoder(EncoderConfig("test_resnet", "random", 32)).saved_config() | change
    with pytest.raises(InputError, match=message):
        Encoder(EncoderConfig.from_saved(saved, [], Path("model.json")))
