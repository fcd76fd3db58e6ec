from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import anomexpert
from anomexpert import AnomExpert, CaseBatch, EncoderConfig
from anomexpert.encoders.encoder import Encoder
from anomexpert.encoders.readout import Readout
from anomexpert.errors import InputError
from anomexpert.saving.onnx import onnx_logits

WHOLE = EncoderConfig("test_vit", "random", image_size=48)
DROPPING = replace(WHOLE, drop_empty_patches=True)
FILLED = [[4], [0, 1, 2, 3, 4, 5, 6, 7, 8], [1, 8], [0, 2, 3, 7], [5, 6], [2, 4, 6]]


def frames(background=0):
    """Three by three patches, of which those in FILLED have an echo."""
    torch.manual_seed(0)
    pixels = torch.randint(background, background + 4, (len(FILLED), 1, 48, 48)).byte()
    for image, patches in zip(pixels, FILLED, strict=True):
        for row, column in (divmod(patch, 3) for patch in patches):
            image[0, 16 * row + 3 : 16 * row + 9, 16 * column + 5] = 60 + 20 * row + column
    return pixels


def tokens_by_hand(encoder, image, patches):
    network = encoder.backbone
    tokens = network._pos_embed(network.patch_embed(encoder.normalised(image[None])))
    return network.norm(network.blocks(tokens[:, [0, *(1 + patch for patch in patches)]]))[0]


@pytest.mark.parametrize("background", [0, 30])
def test_features_and_gradients_are_those_of_the_filled_patches_alone(background):
    encoder, pixels = Encoder(DROPPING), frames(background)
    by_hand = [tokens_by_hand(encoder, *pair)[0] for pair in zip(pixels, FILLED, strict=True)]
    results = encoder(pixels), torch.stack(by_hand)
    assert_close(*results, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y.sin().sum(), list(encoder.parameters())) for y in results)
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_readout_pools_the_filled_patches():
    encoder = Encoder(replace(DROPPING, readout=Readout([-1], ["token", "whole", "max"])))
    pixels = frames()
    for features, image, patches in zip(encoder(pixels), pixels, FILLED, strict=True):
        tokens = tokens_by_hand(encoder, image, patches)
        expected = torch.cat([tokens[0], tokens[1:].mean(dim=0), tokens[1:].amax(dim=0)])
        assert_close(features, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("readout", [None, Readout()])
def test_full_and_blank_images_keep_their_features_in_a_cache_of_their_own(readout):
    whole, dropping = (Encoder(replace(config, readout=readout)) for config in (WHOLE, DROPPING))
    dropping.load_state_dict(whole.state_dict())
    pixels = torch.stack([frames()[1], torch.zeros(1, 48, 48).byte()])
    assert_close(dropping(pixels), whole(pixels), atol=1e-4, rtol=1e-4)
    assert dropping.fingerprint() != whole.fingerprint()


@pytest.mark.slow
def test_an_export_and_its_onnx_drop_the_same_patches(tmp_path):
    model, pixels = AnomExpert(class_names=["a", "b"], encoder=DROPPING).eval(), frames()
    batch = CaseBatch(pixels, (len(pixels),), torch.zeros(1))
    anomexpert.export(model, tmp_path / "export")
    logits = model(batch).logits
    assert_close(anomexpert.load(tmp_path / "export")(batch).logits, logits)
    assert_close(onnx_logits(tmp_path / "export/model.onnx")(pixels), logits[0], atol=1e-4, rtol=0)
    model.encoder.config = WHOLE
    assert (model(batch).logits - logits).abs().max() > 1e-3


@pytest.mark.parametrize("change", [{"name": "test_resnet"}, {"image_size": 40}, {"compile": True}])
def test_what_cannot_drop_patches_is_refused(change):
    with pytest.raises(InputError, match="drop_empty_patches"):
        Encoder(replace(DROPPING, **change))
