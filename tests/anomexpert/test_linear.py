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
    monkeypatch.setattr(linear, "FEWEST_WEIGHTS", 0)


@pytest.mark.parametrize("shape", [(1, 48), (37, 48), (3, 5, 48)])
@pytest.mark.parametrize("bias", [True, False])
def test_the_wide_layer_has_the_outputs_and_gradients_of_a_linear_one(shape, bias):
    layer, inputs = WideLinear(48, 20, bias), torch.randn(*shape, 2)[..., 0].requires_grad_()
    outputs = layer(inputs), inputs @ layer.weight.T + (layer.bias if bias else 0)
    sources = [inputs, *layer.parameters()]
    gradients = [torch.autograd.grad(y.mT.sin().sum(), sources) for y in outputs]
    assert_close(*outputs)
    assert_close(*gradients)


def test_a_gradient_through_the_wide_layer_has_a_gradient():
    layer, inputs = WideLinear(48, 20), torch.randn(5, 48, requires_grad=True)
    found = []
    for outputs in (layer(inputs), inputs @ layer.weight.T + layer.bias):
        (slopes,) = torch.autograd.grad(outputs.sin().sum(), inputs, create_graph=True)
        found.append(torch.autograd.grad(slopes.square().sum(), layer.weight))
    assert_close(*found)


@pytest.mark.skipif(not linear.USE_ONEDNN, reason="Only such a processor rounds the factors.")
def test_bfloat16_rounds_a_little_in_training_and_not_at_all_in_evaluation():
    layer, inputs = WideLinear(48, 20, bias=False), torch.randn(37, 48)
    layer.trains_in_bfloat16 = True
    outputs = layer(inputs), inputs @ layer.weight.T
    gradients = [torch.autograd.grad(y.sin().sum(), layer.weight)[0] for y in outputs]
    for found, exact in (outputs, gradients):
        assert 1e-4 < (found - exact).norm() / exact.norm() < 1e-2
    assert_close(layer.eval()(inputs), outputs[1])


def test_products_and_covariances_are_those_of_pytorch():
    rows, matrix = 100 + torch.randn(300, 48), torch.randn(48, 7) / 100
    assert_close(linear.product(rows.view(3, 100, 48), matrix), rows.view(3, 100, 48) @ matrix)
    assert_close(linear.covariance(rows), rows.double().T.cov().float())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch lacks oneDNN.")
@torch.no_grad()
def test_a_transformer_gives_the_same_through_onednn():
    network, images = timm.create_model("test_vit").eval(), torch.randn(2, 3, 160, 160)
    with torch.profiler.profile() as profile, QuickLinearLayers():
        found = network(images)
    assert_close(found, network(images))
    assert "aten::addmm" not in {event.name for event in profile.events()}
