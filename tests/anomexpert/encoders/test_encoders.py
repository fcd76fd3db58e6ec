import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from torch.testing import assert_close

from anomexpert import EncoderConfig, InputError
from anomexpert.encoders.encoder import Encoder

PIXELS = torch.randint(256, (4, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}


@pytest.mark.parametrize("name", ["test_resnet", "vit_tiny_patch16_224"])
def test_local_weights_give_timms_own_features(name, tmp_path):
    original = timm.create_model(name).eval()
    save_file(original.state_dict(), tmp_path / "weights.safetensors")
    encoder = Encoder(EncoderConfig(name, str(tmp_path / "weights.safetensors"))).eval()
    pixels = torch.randint(256, (1, 3, 224, 224)).byte()
    features = original.forward_features((pixels / 255 - 0.5) / 0.5)
    assert_close(
        encoder(pixels), original.forward_head(features, pre_logits=True), atol=1e-4, rtol=0
    )


def test_weights_of_another_network_are_refused(tmp_path):
    save_file({"stem.weight": torch.ones(1)}, tmp_path / "other.safetensors")
    for file in ("other.safetensors", "missing.safetensors"):
        with pytest.raises(InputError, match=file):
            Encoder(EncoderConfig("test_resnet", str(tmp_path / file)))


@pytest.fixture
def hugging_face_folder(tmp_path):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**SMALL)).eval()
    model.save_pretrained(tmp_path)
    transformers.BitImageProcessor(image_mean=[0.1] * 3, image_std=[0.2] * 3).save_pretrained(
        tmp_path
    )
    return tmp_path, model


def test_hugging_face_encoder_and_its_offline_copy(hugging_face_folder):
    folder, original = hugging_face_folder
    encoder = Encoder(
        EncoderConfig(str(folder), image_size=32, train_from="encoder.layer.1")
    ).eval()
    expected = original((PIXELS / 255 - 0.1) / 0.2).pooler_output
    assert_close(encoder(PIXELS), expected, atol=1e-4, rtol=0)
    trained = [name for name, parameter in encoder.named_parameters() if parameter.requires_grad]
    assert trained and all("layer.1" in name or "layernorm" in name for name in trained)

    assert str(folder) not in repr(encoder.saved_config())
    copy = Encoder(EncoderConfig.from_saved(encoder.saved_config(), [], folder)).eval()
    copy.load_state_dict(encoder.state_dict())
    assert_close(copy(PIXELS), expected, atol=1e-4, rtol=0)


def test_incomplete_hugging_face_weights_are_refused(hugging_face_folder):
    folder, _ = hugging_face_folder
    transformers.Dinov2Config(**SMALL | {"num_hidden_layers": 3}).save_pretrained(folder)
    with pytest.raises(InputError, match=r"lack 'encoder\.layer\.2"):
        Encoder(EncoderConfig(str(folder), image_size=32))


@pytest.mark.parametrize(
    ("options", "moving"),
    [
        ({}, {"conv1", "bn1", "layer1", "layer2", "layer3", "layer4"}),
        ({"train_from": "layer3"}, {"layer3", "layer4"}),
        ({"frozen": True}, set()),
    ],
)
def test_frozen_layers_keep_their_weights_and_statistics(options, moving):
    encoder = Encoder(EncoderConfig("test_resnet", "random", 32, **options)).train()
    before = {name: value.clone() for name, value in encoder.backbone.state_dict().items()}
    encoder(PIXELS).square().sum().backward()
    torch.optim.SGD(encoder.parameters(), lr=0.1).step()
    after = encoder.backbone.state_dict()
    assert {name.split(".")[0] for name in after if not after[name].equal(before[name])} == moving


def test_an_unknown_module_lists_the_known_ones():
    with pytest.raises(InputError, match="'layer4'"):
        Encoder(EncoderConfig("test_resnet", "random", 32, train_from="blocks.8"))


def test_grey_equals_three_equal_channels():
    encoder = Encoder(EncoderConfig("test_resnet", "random", 32)).eval()
    assert_close(encoder(PIXELS[:, :1]), encoder(PIXELS[:, :1].repeat(1, 3, 1, 1)))
