"""The contract that every method meets, as checks that you can run on your own.

@pytest.mark.parametrize("check", anomexpert.testing.CHECKS)
def test_my_method(check):
    check(MyMethod)

A check takes the class and any of its own hyperparameters, and raises AssertionError on a breach.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.testing import assert_close

from anomexpert.bags import Bags, CaseBatch
from anomexpert.encoders import EncoderConfig
from anomexpert.module import CaseClassifier, load

__all__ = ["CHECKS", "CLASS_NAMES"]

CLASS_NAMES = ["first", "second", "third"]
BAG_SIZES = (1, 2, 5, 17, 94, 300)
_FINE_TUNED = EncoderConfig("test_resnet", "random", image_size=32)
_FROZEN = replace(_FINE_TUNED, frozen=True, neck_width=None)
_TOLERANCE: dict[str, Any] = {"atol": 1e-4, "rtol": 1e-4}
_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@torch.no_grad()
def check_batch_independence(method: type[CaseClassifier], **hyperparameters: Any) -> None:
    """A case gets the same result alone, in any batch, and whatever the padding holds."""
    model = _used(method, hyperparameters)
    features = [_features(model, size) for size in BAG_SIZES]
    alone = [model.aggregate(Bags.from_flat(bag, [len(bag)])) for bag in features]
    # Twice, since a method may take another path when a batch has a large bag.
    for count in (len(BAG_SIZES) - 1, len(BAG_SIZES)):
        bags = Bags.from_flat(torch.cat(features[:count]), BAG_SIZES[:count])
        garbage = torch.where(
            bags.mask[..., None], bags.features, 1e3 * torch.randn_like(bags.features)
        )
        for batch in (bags, Bags(garbage, bags.mask)):
            together = model.aggregate(batch)
            assert together.evidence.shape == (*bags.mask.shape, len(CLASS_NAMES))
            assert not together.evidence[~bags.mask].any(), "The padding has evidence."
            for case, size in enumerate(BAG_SIZES[:count]):
                assert_close(together.logits[case], alone[case].logits[0], **_TOLERANCE)
                assert_close(together.evidence[case, :size], alone[case].evidence[0], **_TOLERANCE)


@torch.no_grad()
def check_declarations(method: type[CaseClassifier], **hyperparameters: Any) -> None:
    """Order does not matter, and the evidence adds up, where the method says so."""
    model = _used(method, hyperparameters)
    for size in BAG_SIZES:
        features, order = _features(model, size), torch.randperm(size)
        result = model.aggregate(Bags.from_flat(features, [size]))
        if model.order_invariant:
            shuffled = model.aggregate(Bags.from_flat(features[order], [size]))
            assert_close(shuffled.logits, result.logits, **_TOLERANCE)
            assert_close(shuffled.evidence, result.evidence[:, order], **_TOLERANCE)
        if (bias := model.evidence_bias()) is not None:
            assert_close(result.evidence.sum(dim=1) + bias, result.logits, **_TOLERANCE)


def check_gradients(method: type[CaseClassifier], **hyperparameters: Any) -> None:
    """Every trainable parameter gets a finite gradient, in bf16 too, and from a single image."""
    model = _new(method, hyperparameters, replace(_FINE_TUNED, image_size=64))
    for sizes, in_bf16 in (((1, 5, 17), False), ((1, 5, 17), True), ((1,), False)):
        model.zero_grad()
        with torch.autocast(_DEVICE.type, torch.bfloat16, enabled=in_bf16):
            batch = _pixel_batch(sizes, side=64)
            loss = model.training_step(batch, 0)
            assert model.forward(batch).logits.dtype == torch.float32
        loss.backward()
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                assert parameter.grad is not None, f"{name} gets no gradient."
                assert parameter.grad.isfinite().all(), f"The gradient of {name} is not finite."


def check_learning(method: type[CaseClassifier], **hyperparameters: Any) -> None:
    """It learns a task in which two images of each bag show the class, and the rest are noise."""
    model = _new(method, hyperparameters, _FROZEN)
    findings = 1.5 * _features(model, len(CLASS_NAMES))

    def draw(cases: int) -> CaseBatch:
        labels = torch.randint(len(CLASS_NAMES), (cases,), device=_DEVICE)
        bags = [_features(model, size) for size in torch.randint(3, 8, (cases,)).tolist()]
        for bag, label in zip(bags, labels, strict=True):
            bag[torch.randperm(len(bag))[:2]] += findings[label]
        return CaseBatch(torch.cat(bags), tuple(map(len, bags)), labels)

    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trainable, lr=1e-3, fused=True)
    held_out = draw(60)
    for _ in range(30):
        model.train()
        for step in range(10):
            optimizer.zero_grad()
            model.training_step(draw(8), step).backward()
            optimizer.step()
        with torch.no_grad():
            predicted = model.eval().forward(held_out).logits.argmax(dim=1)
        if (accuracy := (predicted == held_out.labels).float().mean()) >= 0.9:
            return
    raise AssertionError(f"After 300 steps the accuracy is {accuracy:.2f}; chance is 0.33.")


@torch.no_grad()
def check_save_and_load(method: type[CaseClassifier], **hyperparameters: Any) -> None:
    """Its checkpoint gives the same results again, with the network cut off."""
    model = _used(method, hyperparameters, _FINE_TUNED)
    checkpoint = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
    model.on_save_checkpoint(checkpoint)
    with tempfile.TemporaryDirectory() as folder:
        torch.save(checkpoint, Path(folder) / "best.ckpt")
        with mock.patch("socket.getaddrinfo", side_effect=OSError("no network")) as lookup:
            loaded = load(folder, trust=[method.__module__]).to(_DEVICE)
    assert not lookup.called, "Loading tried to reach the network."
    batch = _pixel_batch((2, 5), side=32)
    assert_close(loaded.forward(batch).logits, model.forward(batch).logits)


CHECKS = (
    check_batch_independence,
    check_declarations,
    check_gradients,
    check_learning,
    check_save_and_load,
)


def _new(
    method: type[CaseClassifier], hyperparameters: dict[str, Any], encoder: EncoderConfig
) -> CaseClassifier:
    torch.manual_seed(0)
    return method(class_names=CLASS_NAMES, encoder=encoder, **hyperparameters).to(_DEVICE)


def _used(
    method: type[CaseClassifier], hyperparameters: dict[str, Any], encoder: EncoderConfig = _FROZEN
) -> CaseClassifier:
    """A model with disturbed weights: fresh ones, with their zero biases, hide leaks."""
    model = _new(method, hyperparameters, encoder)
    for parameter in model.parameters():
        spread = 0.2 if parameter.ndim < 2 else parameter[0].numel() ** -0.5
        parameter.add_(spread * torch.randn_like(parameter))
    return model.eval()


def _features(model: CaseClassifier, images: int) -> Tensor:
    return torch.randn(images, model.encoder.width, device=_DEVICE)


def _pixel_batch(sizes: Sequence[int], side: int) -> CaseBatch:
    pixels = torch.randint(256, (sum(sizes), 3, side, side), dtype=torch.uint8, device=_DEVICE)
    labels = torch.arange(len(sizes), device=_DEVICE) % len(CLASS_NAMES)
    return CaseBatch(pixels, tuple(sizes), labels, torch.rand(sum(sizes), device=_DEVICE))
