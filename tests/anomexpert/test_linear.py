import pytest
import timm
import torch
from torch.testing import assert_close

from anomexpert import linear
from anomexpert.linear import QuickLinearLayers, WideLinear


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(linear, "USE_ONEDNN", torch.backends.mkldnn.is_available())


@pytest.mark.parametrize("shape", [(1, 48), (37, 48), (3, 5, 48)])
@pytest.mark.parametrize("bias", [True, False])
def test_the_wide_layer_has_the_outputs_and_gradients_of_a_linear_one(shape, bias):
    layer, inputs = WideLinear(48, 20, bias), torch.randn(*shape, 2)[..., 0].requires_grad_()
    outputs = layer(inputs), inputs @ layer.weight.T + (layer.bias if bias else 0)
    sources = [inputs, *layer.parameters()]
    gradients = [torch.autograd.grad(y.mT.sin().sum(), sources) for y in outputs]
    assert_close(*outputs)
    assert_close(*gradients)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch lacks oneDNN.")
@torch.no_grad()
def test_a_transformer_gives_the_same_through_onednn():
    network, images = timm.create_model("test_vit").eval(), torch.randn(2, 3, 160, 160)
    with torch.profiler.profile() as profile, QuickLinearLayers():
        found = network(images)
    assert_close(found, network(images))
    assert "aten::addmm" not in {event.name for event in profile.events()}
