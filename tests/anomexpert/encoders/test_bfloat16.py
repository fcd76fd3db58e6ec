from dataclasses import replace

import pytest
import timm
import torch
from torch.testing import assert_close

from anomexpert import EncoderConfig
from anomexpert.encoders import Encoder, bfloat16
from anomexpert.encoders.readout import Readout

EXACT = EncoderConfig("test_vit", "random", 64, frozen=True, readout=Readout([1, 3], ["whole"]))
QUICK = replace(EXACT, precision="bfloat16")
PIXELS = torch.randint(256, (7, 1, 64, 64), generator=torch.Generator().manual_seed(0)).byte()


def twins():
    exact, quick = Encoder(EXACT), Encoder(QUICK)
    quick.backbone_output(PIXELS[:1])  # So it has a copy of its first weights, which must go.
    quick.load_state_dict(exact.state_dict())
    return exact, quick


def test_it_is_near_float32_and_has_a_cache_of_its_own_where_the_processor_allows_it():
    exact, quick = twins()
    features = exact.backbone_output(PIXELS)
    error = (quick.backbone_output(PIXELS) - features).abs().max()
    assert error < 0.02 * features.std()
    assert (error > 0) == quick.uses_bfloat16 == (quick.fingerprint() != exact.fingerprint())


def test_features_do_not_depend_on_the_batch():
    quick = Encoder(QUICK)
    alone = torch.cat([quick.backbone_output(image[None]) for image in PIXELS])
    tolerance = 0 if quick.uses_bfloat16 else 1e-5
    assert_close(quick.backbone_output(PIXELS.flip(0)).flip(0), alone, atol=tolerance, rtol=0)


def test_a_processor_without_the_instructions_computes_in_float32(monkeypatch):
    exact, quick = twins()
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert quick.backbone_output(PIXELS).equal(exact.backbone_output(PIXELS))
    assert quick.fingerprint() == exact.fingerprint()


def test_an_export_can_ask_for_float32():
    exact, quick = twins()
    with bfloat16.without_bfloat16():
        assert quick.backbone_output(PIXELS).equal(exact.backbone_output(PIXELS))


@pytest.mark.parametrize("changes", [{"frozen": False}, {"name": "test_resnet", "readout": None}])
def test_only_a_frozen_transformer_uses_it(changes):
    assert not Encoder(replace(QUICK, **changes)).uses_bfloat16


def test_blocks_after_the_last_one_read_are_dropped_and_whole_weights_still_load():
    whole, encoder = timm.create_model("test_vit", num_classes=0, img_size=64), Encoder(EXACT)
    encoder.backbone.load_state_dict(whole.state_dict())
    assert (len(whole.blocks), len(encoder.backbone.blocks)) == (6, 4)
    maps = whole.forward_intermediates(encoder.normalised(PIXELS), [1, 3], norm=True)[1]
    expected = torch.cat([stage.mean(dim=(2, 3)) for stage in maps], dim=1)
    assert_close(encoder.backbone_output(PIXELS), expected, atol=1e-5, rtol=1e-4)


def test_it_follows_weights_that_are_changed_through_their_data():
    exact, quick = Encoder(EXACT), Encoder(QUICK)
    quick.backbone_output(PIXELS[:1])
    for weight, other in zip(quick.parameters(), exact.parameters(), strict=True):
        weight.data.copy_(other)
    features = exact.backbone_output(PIXELS)
    assert (quick.backbone_output(PIXELS) - features).abs().max() < 0.02 * features.std()
