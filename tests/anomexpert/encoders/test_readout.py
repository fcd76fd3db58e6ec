import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.testing import assert_close

import anomexpert
from anomexpert import EncoderConfig, InputError
from anomexpert.encoders import Encoder, Readout
from anomexpert.saving.onnx import write_onnx

PIXELS = torch.randint(256, (6, 3, 64, 64), generator=torch.Generator().manual_seed(0)).byte()
RESNET = EncoderConfig("test_resnet", "random", 64, readout=Readout())
VIT = EncoderConfig("test_vit", "random", 64, readout=Readout([-3, -1], ["token", "centre"]))


def built(config, **changes):
    torch.manual_seed(0)
    return Encoder(replace(config, **changes)).eval()


def outputs(encoder, names, pixels=PIXELS):
    """What these modules give in the network's ordinary forward pass."""
    found = []
    for name in names:
        layer = encoder.backbone.get_submodule(name)
        layer.register_forward_hook(lambda layer, inputs, output: found.append(output))
    encoder.backbone(encoder.normalised(pixels))
    return found


def test_stages_and_regions_come_in_the_order_given():
    encoder = built(RESNET, readout=Readout([-2, 2], ["centre", "max", "whole"]))
    features = encoder(PIXELS)
    fine, coarse = outputs(encoder, ["layer2", "layer3"])
    expected = [coarse[:, :, 1:3, 1:3].mean((2, 3)), coarse.amax((2, 3)), coarse.mean((2, 3))]
    expected += [fine[:, :, 2:6, 2:6].mean((2, 3)), fine.amax((2, 3)), fine.mean((2, 3))]
    assert_close(features, torch.cat(expected, 1))
    assert encoder.backbone_width == encoder.width == features.shape[1]


@pytest.mark.parametrize("cells", [1, 2, 3, 5, 7])
def test_the_centre_is_half_of_each_side_on_any_grid(cells):
    encoder = built(RESNET, image_size=32 * cells, readout=Readout([-1], ["centre"]))
    pixels = torch.randint(256, (1, 3, 32 * cells, 32 * cells)).byte()
    features = encoder(pixels)
    quartered = (
        outputs(encoder, ["layer4"], pixels)[0].repeat_interleave(4, 2).repeat_interleave(4, 3)
    )
    assert_close(features, quartered[:, :, cells : 3 * cells, cells : 3 * cells].mean((2, 3)))


def test_a_transformer_gives_its_token_and_central_patches():
    encoder = built(VIT)
    features, expected = encoder(PIXELS), []
    for tokens in map(encoder.backbone.norm, outputs(encoder, ["blocks.3", "blocks.5"])):
        expected += [tokens[:, 0], tokens[:, [6, 7, 10, 11]].mean(1)]
    assert_close(features, torch.cat(expected, 1))


def test_a_finding_at_the_edge_reaches_the_features():
    blank = torch.zeros(1, 1, 224, 224).byte()
    marked = blank.clone()
    marked[..., :8, :8] = 255
    encoder = built(RESNET, image_size=224)
    assert (encoder(marked) - encoder(blank)).abs().max() > 1e-4
    centre_alone = built(RESNET, image_size=224, readout=Readout([2], ["centre"]))
    assert_close(centre_alone(marked), centre_alone(blank))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"readout": Readout([5])}, "has 5 stages"),
        ({"readout": Readout([4, -1])}, "a stage twice"),
        ({"readout": Readout([-1], ["token"])}, "no class token"),
        ({"readout": Readout([1]), "train_from": "layer3"}, "reaches the features"),
        ({"network": nn.Flatten()}, "Flatten offers no stages"),
    ],
)
def test_what_cannot_be_read_out_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        built(RESNET, **changes)


@pytest.mark.parametrize(
    "arguments", [([],), ([1, 1],), ([1], []), ([1], ["center"]), (2,), ([1], "max")]
)
def test_a_malformed_readout_is_refused(arguments):
    with pytest.raises(InputError, match=r"encoder\.readout"):
        Readout(*arguments)


@pytest.mark.parametrize(
    "config",
    [
        replace(RESNET, readout=Readout([-3, -2]), train_from="layer2"),
        replace(VIT, readout=Readout([2])),
        replace(RESNET, name="test_convnext", readout=Readout([-3, -2])),
        replace(RESNET, name="test_efficientnet"),
    ],
)
def test_every_trainable_parameter_gets_a_gradient_also_in_chunks(config):
    whole, chunked = (built(config, chunk_size=size, freeze_batch_norm=True) for size in (None, 3))
    for encoder in (whole, chunked):
        encoder.train()(PIXELS).square().mean().backward()
        assert all((p.grad is not None) == p.requires_grad for p in encoder.parameters())
    assert_close(*([p.grad for p in encoder.parameters()] for encoder in (whole, chunked)))


def test_the_mirror_is_averaged_unless_the_backbone_trains():
    plain = built(RESNET)
    expected = (plain(PIXELS) + plain(PIXELS.flip(3))) / 2
    tuned = built(RESNET, mirror=True, freeze_batch_norm=True)
    assert_close(tuned(PIXELS), expected)
    assert_close(tuned.train()(PIXELS), plain(PIXELS))
    frozen = built(RESNET, mirror=True, frozen=True)
    assert_close(frozen.train().backbone_features(PIXELS), expected)


def test_each_readout_has_its_own_fingerprint_and_the_same_weights():
    readouts = [None, Readout(), Readout([-1]), Readout(regions=["whole"])]
    encoders = [
        built(RESNET, readout=r, mirror=mirror) for r in readouts for mirror in (False, True)
    ]
    assert len({encoder.fingerprint() for encoder in encoders}) == 8
    assert len({tuple(encoder.state_dict()) for encoder in encoders}) == 1


def test_the_settings_travel_with_the_weights():
    encoder = built(VIT, mirror=True, keep_neck=True)
    saved = json.loads(json.dumps(encoder.saved_config()))
    copy = Encoder(EncoderConfig.from_saved(saved, [], Path("model.json"))).eval()
    copy.load_state_dict(encoder.state_dict())
    assert copy(PIXELS).equal(encoder(PIXELS))
    assert copy.fingerprint() == encoder.fingerprint()
    assert EncoderConfig(**asdict(VIT)) == VIT


def test_fine_tuning_can_start_from_a_frozen_encoder():
    frozen = built(RESNET, frozen=True)
    frozen.neck.standardise_like(frozen.backbone_features(PIXELS))
    tuned = built(RESNET, keep_neck=True, freeze_batch_norm=True)
    tuned.load_state_dict(frozen.state_dict())
    assert_close(tuned(PIXELS), frozen(PIXELS), atol=1e-3, rtol=0)
    assert built(RESNET).neck is None

    tuned.train()(PIXELS).sum().backward()
    assert tuned.backbone.bn1.weight.grad.any()
    assert_close(list(tuned.buffers()), list(frozen.buffers()))


@pytest.mark.parametrize("config", [RESNET, VIT])
@pytest.mark.slow
def test_onnx_agrees(config, tmp_path):
    pytest.importorskip("onnxruntime")
    encoder = replace(config, image_size=32, mirror=True, frozen=True)
    write_onnx(anomexpert.AnomExpert(class_names=["a", "b"], encoder=encoder), tmp_path / "m.onnx")
    # It is written only if ONNX Runtime gives PyTorch's logits.
    assert (tmp_path / "m.onnx").is_file()


LEARNED = Readout([-3, -1], ["token", "learned"])


def test_the_learned_region_follows_its_equations():
    encoder = built(VIT, readout=LEARNED)
    width = len(encoder.localiser.outliner)
    weights = {"finders": torch.randn(2, width), "offsets": torch.randn(2)}
    encoder.localiser.load_state_dict(weights | {"outliner": torch.randn(width)})
    (last,) = outputs(encoder, ["norm"], PIXELS[:1])
    patches = last[0, 1:].detach().half().double().numpy()

    def smooth(values, deviation):
        def blur(grid):
            return gaussian_filter(grid.reshape(4, 4), deviation, mode="constant", truncate=9)

        return (blur(values) / blur(np.ones(16))).ravel()

    finding = patches @ weights["finders"].numpy().T + weights["offsets"].numpy()
    sharp = np.exp(np.maximum(*(smooth(scores, 1) for scores in finding.T)))
    scores = smooth(patches @ encoder.localiser.outliner.numpy(), 0.7)
    region = ((scores - scores.mean()) / (scores.max() - scores.mean())).clip(0) ** 2
    ring = (smooth(region, 1.2) - region).clip(0)
    means = [np.average(patches, axis=0, weights=w) for w in (sharp, region, ring)]

    features = encoder.backbone_features(PIXELS[:1]).detach()
    assert encoder(features)[0, 2 * width :].numpy() == pytest.approx(np.hstack(means), abs=3e-3)
    assert encoder.heat_maps(features).ravel().numpy() == pytest.approx(region, abs=3e-3)


def test_a_mirrored_image_has_the_mirrored_map_under_mirror():
    encoder = built(VIT, readout=LEARNED, mirror=True)
    state = encoder.localiser.state_dict()
    encoder.localiser.load_state_dict({name: torch.randn_like(t) for name, t in state.items()})
    maps = [encoder.heat_maps(encoder.backbone_features(p)) for p in (PIXELS, PIXELS.flip(3))]
    assert_close(maps[0], maps[1].flip(2), atol=1e-3, rtol=0)


def test_a_transformer_with_maps_sees_whole_patches():
    assert built(VIT, readout=LEARNED, image_size=70).image_size == 64
