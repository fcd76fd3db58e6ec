import copy
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from anomexpert import EncoderConfig
from anomexpert.encoders.encoder import Encoder

VIT = EncoderConfig("test_vit", "random", image_size=32)
RESNET = EncoderConfig("test_resnet", "random", image_size=32)


def pixels(count):
    return torch.randint(256, (count, 1, 32, 32), generator=torch.Generator().manual_seed(0)).byte()


def step(encode, images):
    """Back-propagates a loss that couples all images, and counts the numbers kept for that."""
    kept = []

    def keep(tensor):
        kept.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        features = encode(images)
    features.logsumexp(dim=0).sin().sum().backward()
    return sum(kept)


def gradients(encoder):
    return [parameter.grad for parameter in encoder.parameters()]


@pytest.mark.parametrize(("chunk_size", "count"), [(4, 23), (None, 257)])
def test_chunks_give_the_same_gradients_and_keep_little(chunk_size, count):
    chunked = Encoder(replace(VIT, chunk_size=chunk_size))
    whole = copy.deepcopy(chunked)
    assert step(chunked, pixels(count)) < step(whole.backbone_features, pixels(count)) / 5
    assert_close(gradients(chunked), gradients(whole), atol=1e-4, rtol=1e-3)


def test_batch_norm_sees_each_chunk_once():
    chunked = Encoder(replace(RESNET, chunk_size=4))
    by_hand = copy.deepcopy(chunked)
    step(chunked, pixels(12))
    step(lambda x: torch.cat([by_hand.backbone_features(part) for part in x.split(4)]), pixels(12))
    assert_close(gradients(chunked), gradients(by_hand))
    assert_close(chunked.state_dict(), by_hand.state_dict())


def test_batch_norm_is_not_chunked_unasked():
    encoder = Encoder(RESNET)
    assert_close(encoder(pixels(257)), encoder.backbone_features(pixels(257)))


@pytest.mark.parametrize("train_from", [None, "blocks.1"])
@pytest.mark.slow
def test_one_compiled_graph_serves_all_numbers_of_images(train_from):
    torch.compiler.reset()
    encoder, graphs = Encoder(replace(VIT, compile=True, train_from=train_from)), []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    with torch.compiler.set_stance(force_backend=backend):
        features = [encoder(pixels(count)) for count in (5, 17, 94)]
    assert len(graphs) == 1
    assert_close(features[1], encoder.eval()(pixels(17)))
    assert not encoder.saved_config()["compile"]
