import re
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import anomexpert_baselines as baselines
from anomexpert import AnomExpert, AnomExpertPlus, CaseBatch, Diagnosis, EncoderConfig, testing

TEXTS = torch.randn(3, 64, generator=torch.Generator().manual_seed(0)).tolist()
NEEDS = {"AAclsMIL": {"text_embeddings": dict(zip(testing.CLASS_NAMES, TEXTS, strict=True))}}
METHODS = [
    pytest.param(AnomExpert, {}, id="AnomExpert"),
    pytest.param(AnomExpertPlus, {}, id="AnomExpertPlus"),
    pytest.param(AnomExpertPlus, {"presence": False, "image_loss_weight": 0}, id="findings only"),
    pytest.param(AnomExpertPlus, {"findings": False}, id="presence only"),
    *(pytest.param(getattr(baselines, n), NEEDS.get(n, {}), id=n) for n in baselines.__all__),
    pytest.param(AnomExpert, {"prototype_loss_weight": 0, "selection_bias": False}, id="ablated"),
    pytest.param(baselines.AttentionMIL, {"gated": False}, id="ungated"),
    pytest.param(baselines.MaxNetMIL, {"level": "instance"}, id="instance max"),
    pytest.param(baselines.DSMIL, {"loss": "ce"}, id="DSMIL with CE"),
    pytest.param(baselines.SAMIL, {"supervised_attention": True}, id="supervised SAMIL"),
]


@pytest.mark.parametrize("check", testing.CHECKS)
@pytest.mark.parametrize(("method", "hyperparameters"), METHODS)
@pytest.mark.slow
def test_contract(check, method, hyperparameters):
    check(method, **hyperparameters)


@pytest.mark.parametrize("check", testing.CHECKS)
def test_the_method_in_the_docs_meets_the_contract(check, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/your-method.md").read_text(encoding="utf-8")
    (tmp_path / "soft_max.py").write_text(re.search("```python\n(.*?)```", page, re.S)[1])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "soft_max", raising=False)
    check(__import__("soft_max").SoftMaxMIL)


class ReadsThePadding(baselines.MeanNetMIL):
    def aggregate(self, bags):
        logits = self.classifier(bags.features.sum(dim=1) / bags.sizes[:, None])
        return Diagnosis(logits, super().aggregate(bags).evidence)


class PrefersTheFirstImage(baselines.AttentionMIL):
    def aggregate(self, bags):
        return Diagnosis(self.classifier(bags.features[:, 0]), super().aggregate(bags).evidence)


class HasADeadLayer(baselines.MeanNetMIL):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dead = nn.Linear(2, 2)


class IgnoresTheImages(baselines.MeanNetMIL):
    def aggregate(self, bags):
        return super().aggregate(bags.with_flat(0 * bags.flat()))


class ForgetsATensor(baselines.MeanNetMIL):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.scale = 1 + torch.rand(()).item()

    def aggregate(self, bags):
        return super().aggregate(bags.with_flat(self.scale * bags.flat()))


BROKEN = (ReadsThePadding, PrefersTheFirstImage, HasADeadLayer, IgnoresTheImages, ForgetsATensor)


@pytest.mark.parametrize(("check", "method"), list(zip(testing.CHECKS, BROKEN, strict=True)))
def test_each_check_catches_its_breach(check, method):
    with pytest.raises(AssertionError):
        check(method)


class HostWaits(TorchDispatchMode):
    """Collects the operations at which the host would have to wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name = operation.__name__.split(".")[0]
        indices = arguments[1] if name in ("index", "index_put", "index_put_") else ()
        by_mask = any(index is not None and index.dtype == torch.bool for index in indices)
        if by_mask or name in ("_local_scalar_dense", "nonzero", "masked_select"):
            self.found.append(name)
        return operation(*arguments, **options or {})


@pytest.mark.parametrize(
    ("method", "waits"), [(AnomExpert, False), (AnomExpertPlus, False), (baselines.TransMIL, True)]
)
def test_a_step_reads_nothing_back_from_the_device(method, waits):
    model = method(class_names=["a", "b"], encoder=EncoderConfig("test_vit", "random", 32))
    batch = CaseBatch(torch.zeros(7, 1, 32, 32, dtype=torch.uint8), (2, 5), torch.tensor([0, 1]))
    with HostWaits() as recorded:
        model.training_step(batch, 0).backward()
    assert bool(recorded.found) == waits, recorded.found
