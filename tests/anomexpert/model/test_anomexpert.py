import math

import pytest
import torch
from torch import nn

from anomexpert import AnomExpert, Bags, CaseBatch, EncoderConfig
from anomexpert.model.prototypes import sinkhorn

# Its neck makes this encoder 32 wide, like the reference features.
ENCODER = EncoderConfig("test_resnet", "random", image_size=32, frozen=True, neck_width=32)
SIZES = (7, 3)


@pytest.fixture
def build(reference_values):
    def model(**switches):
        model = AnomExpert(class_names=list("abc"), encoder=ENCODER, **switches)
        for name, parameter in model.named_parameters():
            if not name.startswith("encoder") and parameter.ndim:
                scale = math.sqrt(12 / parameter.shape[1]) if name.endswith("weight") else 1
                parameter.data = scale * reference_values(*parameter.shape)
        return model

    return model


@pytest.fixture
def bags(reference_values):
    return Bags.from_flat(4 * reference_values(10, 32), SIZES)


def total_loss(model, bags):
    diagnosis = model.aggregate(bags)
    batch = CaseBatch(bags.flat(), SIZES, torch.tensor([0, 2]))
    return diagnosis, sum(model.losses(diagnosis, batch).values())


def assert_near(actual, expected):
    torch.testing.assert_close(actual, torch.tensor(expected), atol=2e-4, rtol=0)


def test_reference_outputs_in_evaluation(build, bags):
    diagnosis = build().eval().aggregate(bags)
    assert_near(diagnosis.logits, [[1.3796, -0.3998, -0.4813], [1.8190, -0.7033, -1.0401]])
    assert diagnosis.extras["present"].sum(dim=1).tolist() == [30, 29]
    selected = [row.nonzero().flatten().tolist() for row in diagnosis.selection[0]]
    assert selected == [[5, 11, 21, 27], [10, 12, 25, 27], [5, 16, 26, 29]]


def test_reference_outputs_and_gradients_in_training(build, bags):
    model = build()
    diagnosis, loss = total_loss(model, bags)
    assert_near(diagnosis.logits, [[1.3741, -0.4285, -0.4529], [1.8422, -0.6032, -1.0404]])
    assert_near(diagnosis.extras["prototype_loss"], 2.9903)
    assert_near(loss, 1.9480)
    loss.backward()
    expected = {
        "projection.weight": 2.8476,
        "prototypes.vectors": 0.0099,
        "selection.queries": 0.0745,
        "selection.bias": 0.5051,
        "classifier.weight": 15.125,
    }
    norms = {name: model.get_parameter(name).grad.norm().item() for name in expected}
    assert norms == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("name", "count"), [("vit_tiny_patch16_224", 5_604_824), ("vit_small_patch16_224", 21_795_224)]
)
def test_parameter_counts_of_the_paper(name, count):
    model = AnomExpert(class_names=list("abcdefghi"), encoder=EncoderConfig(name, "random"))
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_evidence_plus_bias_is_the_logits(build, bags):
    model = build().eval()
    diagnosis = model.aggregate(bags)
    torch.testing.assert_close(
        diagnosis.evidence.sum(dim=1) + model.classifier.bias, diagnosis.logits
    )


def test_result_depends_on_neither_batch_nor_order(build, bags):
    model = build().eval()
    alone = Bags.from_flat(bags.features[1, [2, 0, 1]], [3])
    torch.testing.assert_close(model.aggregate(alone).logits[0], model.aggregate(bags).logits[1])


def test_sinkhorn_equals_plain_scaling_and_survives_large_scores():
    scores = torch.rand(40, 6, generator=torch.Generator().manual_seed(0)) * 200
    plain = scores.double().exp()
    for _ in range(3):
        plain = plain / plain.sum(dim=0)
        plain = plain / plain.sum(dim=1, keepdim=True)
    torch.testing.assert_close(sinkhorn(scores, 3), plain.float(), atol=1e-4, rtol=0)


def test_without_the_prototype_loss_the_prototypes_are_frozen(build, bags):
    model = build(prototype_loss_weight=0)
    assert_near(total_loss(model, bags)[1], 1.9480 - 0.29903)
    assert not any(parameter.requires_grad for parameter in model.prototypes.parameters())


def test_without_sinkhorn_training_assigns_like_evaluation(build, bags):
    logits = build(sinkhorn=False).aggregate(bags).logits
    assert_near(logits, [[1.3796, -0.3998, -0.4813], [1.8190, -0.7033, -1.0401]])


def test_dense_selection_keeps_every_present_plane(build, bags):
    selection = build(sparse_selection=False).eval().aggregate(bags).selection
    assert (selection > 0).sum(dim=2).tolist() == [[30] * 3, [29] * 3]


def test_without_the_bias_selection_is_that_of_a_zero_bias(build, bags):
    zeroed = build().eval()
    nn.init.zeros_(zeroed.selection.bias)
    without = build(selection_bias=False).eval()
    assert "selection.bias" not in without.state_dict()
    torch.testing.assert_close(without.aggregate(bags).logits, zeroed.aggregate(bags).logits)


def test_one_image_spread_over_many_prototypes_has_a_result():
    model = AnomExpert(class_names=list("ab"), encoder=ENCODER, num_prototypes=200)
    assert model.aggregate(Bags.from_flat(torch.ones(1, 32), [1])).logits.isfinite().all()


def test_the_head_is_float32_under_autocast(build, bags):
    model = build().eval()
    model.encoder = nn.Identity()
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(CaseBatch(bags.flat(), SIZES, torch.tensor([0, 2]))).logits
    assert_near(logits, [[1.3796, -0.3998, -0.4813], [1.8190, -0.7033, -1.0401]])


def test_class_weights_are_inverse_shares():
    model = AnomExpert(class_names=list("ab"), encoder=ENCODER, class_weighted=True)
    model.weigh_classes(torch.tensor([0, 0, 0, 1]))
    loss = model.mean_over_cases(torch.tensor([3.0, 1.0]), torch.tensor([0, 1]))
    assert loss.item() == pytest.approx((3 * 4 / 6 + 1 * 4 / 2) / 2)
