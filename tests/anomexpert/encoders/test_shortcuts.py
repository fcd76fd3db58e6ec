import pytest
import torch
from torch.testing import assert_close

from anomexpert import EncoderConfig
from anomexpert.encoders.encoder import Encoder

PIXELS = torch.randint(256, (5, 1, 48, 48), generator=torch.Generator().manual_seed(0)).byte()


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 0.05)])
@pytest.mark.parametrize(("pool", "tokens"), [("token", 1), ("avg", 10)])
def test_training_has_the_gradients_of_the_untouched_network(pool, tokens, bf16, tolerance):
    torch.manual_seed(0)
    architecture = {"timm_args": {"global_pool": pool}}
    encoder = Encoder(EncoderConfig("test_vit", "random", 48, architecture=architecture))
    last, seen = encoder.backbone.blocks[-1], []
    last.mlp.register_forward_hook(lambda _, x, y: seen.append((y.shape[1], last.attn.fused_attn)))
    with torch.autocast("cpu", enabled=bf16):
        ours = encoder(PIXELS)
    plain = encoder.backbone(encoder.normalised(PIXELS))
    assert seen == [(tokens, not bf16), (10, True)]

    direction, weights = torch.randn_like(plain), list(encoder.parameters())
    found, expected = (
        torch.cat([g.flatten() for g in torch.autograd.grad(y.float(), weights, direction)])
        for y in (ours, plain)
    )
    assert_close(ours.float(), plain, atol=2 * tolerance, rtol=tolerance)
    assert (found - expected).norm() < tolerance * expected.norm()
