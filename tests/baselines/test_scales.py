"""A scale changes how a method trains, and not what it can compute."""

import pytest
import torch

from anomexpert import Bags, EncoderConfig
from anomexpert_baselines import SAMIL, AdditiveMIL


def divide_samil(model):
    for scorer in (model.view_scorer, model.free_scorer):
        scorer[-1].weight /= 0.1


def divide_additive(model):
    model.scorer[-1].weight /= 0.1
    for layer in model.predictor[::2]:
        layer.bias *= 32


@pytest.mark.parametrize(
    ("method", "scales", "make_up_for"),
    [
        (SAMIL, {"score_scale": 0.1}, divide_samil),
        (AdditiveMIL, {"score_scale": 0.1, "input_scale": 32}, divide_additive),
    ],
)
@torch.no_grad()
def test_other_weights_undo_the_scales(method, scales, make_up_for):
    torch.manual_seed(0)
    common = {"class_names": ["a", "b"], "encoder": EncoderConfig("test_resnet", "random", 32)}
    plain = method(**common, **dict.fromkeys(scales, 1)).eval()
    scaled = method(**common, **scales).eval()
    scaled.load_state_dict(plain.state_dict())
    bags = Bags.from_flat(5 * torch.randn(9, plain.encoder.width), (4, 5))
    expected = plain.aggregate(bags).evidence
    assert not torch.allclose(scaled.aggregate(bags).evidence, expected, atol=1e-3)
    make_up_for(scaled)
    torch.testing.assert_close(scaled.aggregate(bags).evidence, expected)
