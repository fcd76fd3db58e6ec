"""Outputs of the official modules on formula weights, and their parameter counts."""

import math

import lightning
import pytest
import torch
from torch import nn

import anomexpert_baselines as baselines
from anomexpert import Bags, CaseBatch, EncoderConfig
from anomexpert.files.yaml_files import read_yaml
from anomexpert.presets.layers import PRESETS

NORMS = (nn.LayerNorm, nn.BatchNorm1d, nn.RMSNorm)


def build(name, width, classes, text=None, **options):
    names = [f"class {index}" for index in range(classes)]
    if text is not None:
        options["text_embeddings"] = dict(zip(names, text.tolist(), strict=True))
    encoder = EncoderConfig("test_resnet", "random", 32, frozen=True, neck_width=width)
    # The reference outputs are those of the published code, which the paper's recipe restores.
    published = read_yaml(PRESETS / "paper-vit-small.yaml")["methods"].get(name, {})
    model = getattr(baselines, name)(class_names=names, encoder=encoder, **published | options)
    model.encoder = nn.Identity()
    return model.eval()


@pytest.fixture
def reference(reference_values):
    """The model with formula weights, and its diagnosis of the formula bag."""

    def diagnose(name, order=range(7), **options):
        text = reference_values(3, 768) if name == "AAclsMIL" else None
        model = build(name, 32, 3, text, **options)
        for module in model.modules():
            for kind, parameter in module.named_parameters(recurse=False):
                values = reference_values(*parameter.shape)
                if kind == "weight" and isinstance(module, NORMS):
                    values = values + 1
                elif kind == "weight":
                    values = values * math.sqrt(12 / parameter[0].numel())
                parameter.data = values
        return model, model.aggregate(Bags.from_flat(4 * reference_values(7, 32)[order], [7]))

    return diagnose


def near(*values):
    return pytest.approx(values if len(values) > 1 else values[0], abs=2e-3)


def one_case(**known):
    return CaseBatch(torch.empty(7, 0), (7,), torch.tensor([0]), **known)


@pytest.mark.parametrize(
    ("name", "options", "logits"),
    [
        ("AttentionMIL", {}, (-0.1877, -0.2756, -0.5744)),
        ("MeanNetMIL", {}, (-0.1691, -0.3688, -0.3561)),
        ("MaxNetMIL", {}, (-1.1878, -0.8357, -3.4637)),
        ("MaxNetMIL", {"level": "instance"}, (0.4475, 1.4448, 3.4801)),  # DSMIL's m
        ("DSMIL", {"loss": "ce"}, (4.2016, -0.7213, -1.4024)),
        ("AdditiveMIL", {}, (-15.8469, -4.9063, -4.1926)),
        ("TransMIL", {}, (18.5469, -0.5655, -1.4468)),
        ("TransMIL", {"order": range(6, -1, -1)}, (18.4387, -0.2789, -0.4615)),
        ("Mamba2MIL", {}, (6.4431, -0.2430, -0.6609)),
        ("Mamba2MIL", {"flip": "sequence"}, (6.9161, -0.3396, -0.9749)),
        ("SAMIL", {}, (3.8454, -1.5576, -0.6396)),
        ("AAclsMIL", {}, (-6.8979, 1.5439, -1.1191)),
        ("AAclsMIL", {"residual": True}, (-8.5324, 1.6824, -0.5017)),
    ],
)
def test_logits(reference, name, options, logits):
    assert reference(name, **options)[1].logits[0].tolist() == near(*logits)


def test_dsmil_streams_and_loss(reference):
    model, diagnosis = reference("DSMIL")
    bag, critical = (4.2016, -0.7213, -1.4024), (0.4475, 1.4448, 3.4801)
    assert diagnosis.extras["bag_logits"][0].tolist() == near(*bag)
    assert diagnosis.extras["max_logits"][0].tolist() == near(*critical)
    sigmoids = torch.tensor(bag).sigmoid()
    assert diagnosis.logits[0].softmax(0).tolist() == near(*(sigmoids / sigmoids.sum()).tolist())
    signed = [sign * x for row in (bag, critical) for sign, x in zip((-1, 1, 1), row, strict=True)]
    loss = sum(math.log1p(math.exp(x)) for x in signed) / 6
    assert sum(model.losses(diagnosis, one_case()).values()).item() == near(loss)


def test_samil_divergence_and_relevance_before_plane(reference):
    model, diagnosis = reference("SAMIL", supervised_attention=True, relevant_planes=["heart"])
    given = one_case(relevance=torch.tensor([1, 0, 0, 1, 0.5, 0, 0]))
    mixed = one_case(
        relevance=torch.tensor([math.nan, math.nan, 0, 1, 0.5, 0, 0]),
        planes=("heart", "femur", "heart", "", "", "", ""),
    )
    for batch in (given, mixed):
        assert model.losses(diagnosis, batch)["attention"].item() / 15 == near(1.3105)


@pytest.mark.parametrize("labelled", [0, 1, 2])
def test_samil_divergence_covers_the_labelled_images_alone(reference, labelled):
    model, diagnosis = reference("SAMIL", supervised_attention=True)
    relevance = torch.tensor([0.5] * labelled + [math.nan] * (7 - labelled))
    loss = model.losses(diagnosis, one_case(relevance=relevance))["attention"]
    pair = diagnosis.extras["view_scores"][0].softmax(dim=0)[:2]
    expected = (0.5 * (0.5 * pair.sum() / pair).log()).sum().item() if labelled == 2 else 0
    assert loss.item() / 15 == pytest.approx(expected, abs=1e-5)
    loss.backward()
    assert model.view_scorer[0].weight.grad.isfinite().all()


def test_samil_attention_loss_is_positive_with_no_limit_on_epochs(reference):
    model, diagnosis = reference("SAMIL", supervised_attention=True)
    model.trainer = lightning.Trainer(accelerator="cpu", max_epochs=-1, max_steps=9, logger=False)
    model.trainer.fit_loop.epoch_progress.current.completed = 2
    batch = one_case(relevance=torch.tensor([1, 0, 0, 1, 0.5, 0, 0]))
    assert model.losses(diagnosis, batch)["attention"].item() / 15 == near(1.3105)


def test_samil_ignores_image_labels_unless_switched_on(reference):
    model, diagnosis = reference("SAMIL")
    assert list(model.losses(diagnosis, one_case(relevance=torch.rand(7)))) == ["diagnosis"]


def test_aacls_selection_and_prompt_loss(reference):
    model, diagnosis = reference("AAclsMIL")
    assert diagnosis.extras["kept"][0].nonzero().flatten().tolist() == [0, 1, 2, 3, 5]
    assert model.losses(diagnosis, one_case())["prompt"].item() / 0.1 == near(2.3488)


def test_aacls_keeps_identical_images(reference):
    assert reference("AAclsMIL", order=[3] * 7)[1].extras["kept"].all()


@pytest.mark.parametrize("name", ["AttentionMIL", "DSMIL", "SAMIL", "TransMIL", "Mamba2MIL"])
def test_attention_evidence_sums_to_one(reference, name):
    assert reference(name)[1].evidence[0].sum(dim=0).tolist() == near(1, 1, 1)


@pytest.mark.parametrize(
    ("name", "text_width", "counts"),
    [
        ("AttentionMIL", None, (102_154, 136_074, 543_114)),
        ("MeanNetMIL", None, (3_465, 4_617, 18_441)),
        ("MaxNetMIL", None, (3_465, 4_617, 18_441)),
        ("DSMIL", None, (100_370, 128_274, 463_122)),
        ("AdditiveMIL", None, (332_298, 397_834, 1_184_266)),
        ("SAMIL", None, (576_273, 640_273, 1_408_273)),
        ("TransMIL", None, (2_348_057, 2_413_593, 3_200_025)),
        ("Mamba2MIL", None, (10_189_098, 10_254_634, 11_041_066)),
        ("AAclsMIL", 768, (7_398_153, 7_496_457, 8_676_105)),
        ("AAclsMIL", 384, (1_929_609, 1_978_761, 2_568_585)),
    ],
)
def test_parameter_counts(name, text_width, counts):
    text = text_width and torch.ones(9, text_width)
    assert tuple(count(build(name, width, 9, text)) for width in (384, 512, 2048)) == counts


def test_parameter_counts_of_the_variants():
    assert count(build("AttentionMIL", 512, 9, gated=False)) == 70_410
    assert count(build("TransMIL", 1024, 9)) == 2_675_737
    assert count(build("AdditiveMIL", 512, 9, hidden_widths=(512, 256))) == 11_968_586 - 11_176_512


@pytest.mark.parametrize(
    ("name", "backbone", "total"),
    [
        ("AttentionMIL", "resnet18", 11_312_586),
        ("MeanNetMIL", "resnet50", 23_526_473),
        ("MaxNetMIL", "resnet34", 21_289_289),
        ("DSMIL", "resnet50", 23_971_154),
        ("AAclsMIL", "resnet18", 18_672_969),
        ("AdditiveMIL", "resnet18", 11_574_346),
        ("SAMIL", "resnet50", 24_916_305),
        ("TransMIL", "resnet50", 26_708_057),
        ("Mamba2MIL", "resnet50", 34_549_098),
    ],
)
@pytest.mark.slow
def test_parameter_counts_with_the_papers_backbones(name, backbone, total):
    names = list("abcdefghi")
    text = {"text_embeddings": dict.fromkeys(names, [1.0] * 768)} if name == "AAclsMIL" else {}
    encoder = EncoderConfig(backbone, "random", image_size=32)
    assert count(getattr(baselines, name)(class_names=names, encoder=encoder, **text)) == total


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())
