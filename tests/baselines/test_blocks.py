import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModel, AutoTokenizer, Mamba2Config
from transformers.models.mamba2.modeling_mamba2 import Mamba2Mixer

from anomexpert import Bags, EncoderConfig, InputError, export, load
from anomexpert_baselines import AAclsMIL, Mamba2MIL, TransMIL
from anomexpert_baselines.blocks import mamba2
from anomexpert_baselines.blocks.mamba2 import Mamba2Block, scan
from anomexpert_baselines.blocks.nystrom import NystromAttention
from anomexpert_baselines.blocks.square import Square
from anomexpert_baselines.blocks.text import embed_texts
from anomexpert_baselines.transmil import _depthwise

ENCODER = EncoderConfig("test_resnet", "random", 32)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("length", [1, 4, 25, 100, 300, 514])
def test_mamba2_block_matches_transformers(length):
    block = Mamba2Block(512)
    for parameter in (block.D, block.dt_bias, block.norm.weight):
        parameter.add_(0.3 * torch.randn_like(parameter))
    sizes = {"hidden_size": 512, "num_heads": 16, "head_dim": 64, "state_size": 64, "expand": 2}
    config = Mamba2Config(**sizes, n_groups=1, conv_kernel=4, chunk_size=16, num_hidden_layers=1)
    mixer = Mamba2Mixer(config, layer_idx=0).eval()
    mixer.load_state_dict(block.state_dict())
    tokens = torch.randn(length, 512)
    ours = block(tokens, Bags.from_flat(tokens, [length]))
    assert_close(ours, mixer(tokens[None])[0], atol=1e-5, rtol=1e-5)


def test_a_batch_in_parts_has_the_outputs_and_gradients_of_the_whole(monkeypatch):
    block, tokens = Mamba2Block(64), torch.randn(50, 64, requires_grad=True)
    results = []
    for part_tokens in (100, 7):
        monkeypatch.setattr(mamba2, "PART_TOKENS", part_tokens)
        with torch.enable_grad():
            output = block(tokens, Bags.from_flat(tokens, [5, 29, 16]))
            gradients = torch.autograd.grad(output.sin().sum(), [tokens, *block.parameters()])
        results.append([output, *gradients])
    assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("length", [30, 128, 129, 400])
def test_scan_matches_the_recurrence(length):
    inputs, steps = torch.randn(1, length, 2, 4), 3 * torch.rand(1, length, 2)
    writes, reads = torch.randn(2, 1, length, 5)
    decay, skip = torch.tensor([-0.01, -16.0]), torch.randn(2)
    state, expected = torch.zeros(2, 4, 5), []
    for x, step, write, read in zip(inputs[0], steps[0], writes[0], reads[0], strict=True):
        state = (step * decay).exp()[:, None, None] * state + (step[:, None] * x)[..., None] * write
        expected.append(state @ read + skip[:, None] * x)
    outputs = scan(inputs, steps, decay, writes, reads, skip)
    assert_close(outputs[0], torch.stack(expected), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("sharpness", [0.1, 0.6])
def test_nystrom_shortcut_matches_the_long_form(sharpness):
    mask = torch.arange(226) < torch.tensor([2, 26, 101, 226])[:, None]
    queries, keys = sharpness * torch.randn(2, 4, 8, 226, 64) * mask[:, None, :, None]
    short = NystromAttention.short_form(queries, keys, mask)
    left, right = NystromAttention.long_form(queries, keys, mask)
    assert_close(short, left @ right, atol=1e-5, rtol=0)


@pytest.mark.parametrize("method", [Mamba2MIL, TransMIL])
def test_a_small_bag_is_diagnosed_the_same_beside_a_large_one(method):
    model = method(class_names=["a", "b"], encoder=ENCODER).eval()
    features = torch.randn(300, model.encoder.width)
    alone = model.aggregate(Bags.from_flat(features[:40], [40]))
    beside = model.aggregate(Bags.from_flat(features, [40, 260]))
    assert_close(beside.logits[:1], alone.logits, atol=1e-4, rtol=0)
    assert_close(beside.evidence[:1, :40], alone.evidence, atol=1e-5, rtol=0)


@pytest.mark.parametrize("layer", [Mamba2Block, NystromAttention])
def test_the_arithmetic_is_linear_in_the_tokens(layer):
    def operations(length):
        bags = Bags.from_flat(torch.randn(length, 64), [length])
        with FlopCounterMode(display=False) as counter:
            layer(64)(*([bags.flat(), bags] if layer is Mamba2Block else [bags]))
        return counter.get_total_flops()

    first, second, third = (operations(length) for length in (256, 512, 768))
    assert third - second == second - first > 0


def test_nystrom_band_matrix_is_the_convolution():
    layer, values = NystromAttention(512), torch.randn(1, 8, 50, 64)
    assert_close(layer._conv_matrix(50) @ values, layer.conv(values), atol=1e-5, rtol=0)


def test_transposed_grid_of_seven_images():
    square = Square.of(Bags.from_flat(torch.zeros(7, 1), [7]))
    order = square.in_order(square.columns * square.sides + square.rows)
    assert order.tolist() == [[0, 3, 6, 1, 4, 0, 2, 5, 1]]


def test_text_pooling_ignores_the_padding_of_other_texts(text_encoder):
    tokens = AutoTokenizer.from_pretrained(text_encoder)("skull gap", return_tensors="pt")
    states = AutoModel.from_pretrained(text_encoder, use_kernels=False)(**tokens).last_hidden_state
    texts = ["skull gap", "normal skull normal heart"]
    assert_close(embed_texts(texts, text_encoder, "mean")[0], states[0].mean(dim=0))
    assert_close(embed_texts(texts, text_encoder, "max_token_id")[0], states[0, 2])


def test_descriptions_are_matched_by_name(text_encoder, tmp_path):
    def model(names, **options):
        return AAclsMIL(class_names=names, encoder=ENCODER, text_encoder=text_encoder, **options)

    described = model(["a", "b"], descriptions={"b": "heart", "a": "skull"})
    named = model(["skull", "heart"])
    assert_close(described.texts, named.texts)
    assert described.caveats() == []
    assert "bare class names" in named.caveats()[0]
    export(model(["Normal", "Anencephaly"]), tmp_path / "model", onnx=False)
    assert "model-written" in load(tmp_path / "model").caveats()[0]
    assert "text_encoder" not in described.offline_args()
    with pytest.raises(InputError, match="lack the classes 'b'"):
        model(["a", "b"], descriptions={"a": "skull"})


def test_a_missing_text_encoder_is_an_error(tmp_path):
    with pytest.raises(InputError, match="Cannot load the text encoder"):
        AAclsMIL(class_names=["a", "b"], encoder=ENCODER, text_encoder=str(tmp_path))


@pytest.mark.parametrize("side", [1, 2, 5, 6, 7])
@torch.enable_grad()
def test_the_position_encoding_is_a_depthwise_convolution(side):
    grid = torch.randn(2, side, side, 512, requires_grad=True)
    kernel = torch.randn(512, 1, 7, 7, requires_grad=True)
    plain = torch.nn.functional.conv2d(grid.permute(0, 3, 1, 2), kernel, padding=3, groups=512)
    _assert_same(_depthwise(grid, kernel), plain.permute(0, 2, 3, 1).flatten(0, 2), grid, kernel)


@pytest.mark.parametrize("length", [1, 3, 9])
@torch.enable_grad()
def test_the_delayed_sum_is_a_causal_convolution(length):
    block, sequences = Mamba2Block(32), torch.randn(2, length, 192, requires_grad=True)
    plain = block.conv1d(torch.nn.functional.pad(sequences.mT, (3, 0))).mT
    _assert_same(block._causal_conv(sequences), plain, sequences, *block.conv1d.parameters())


def _assert_same(ours, plain, *leaves):
    direction = torch.randn_like(plain)
    found, expected = ([y, *torch.autograd.grad(y, leaves, direction)] for y in (ours, plain))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
