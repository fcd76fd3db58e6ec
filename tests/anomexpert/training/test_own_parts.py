"""The optimiser, the schedule and the loss, as arguments."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import SGD, lr_scheduler
from torch.testing import assert_close

import anomexpert
from anomexpert import CaseBatch, EncoderConfig, InputError
from anomexpert.training.plain_tensors import plain_tensors
from anomexpert_baselines import MeanNetMIL

FEATURES = torch.randn(4, 2, 3, generator=torch.Generator().manual_seed(0))
BATCH = CaseBatch(FEATURES.flatten(0, 1), (2,) * 4, torch.tensor([0, 1, 1, 1]))


class HasItsOwnLoss(MeanNetMIL):
    def losses(self, diagnosis, batch):
        return {"hinge": nn.functional.multi_margin_loss(diagnosis.logits, batch.labels)}


def new_model(method=MeanNetMIL, **arguments):
    means = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    encoder = EncoderConfig(network=means, image_size=8, frozen=True, neck_width=None)
    return method(class_names=["a", "b"], encoder=encoder, **arguments)


def loader(batches=1):
    return torch.utils.data.DataLoader([BATCH] * batches, batch_size=None)


def test_fitting_before_training_runs_under_the_users_modes_alone(stock_trainer):
    class NotesItsModes(MeanNetMIL):
        def fit_before_training(self, read_sample):
            self.found = torch.overrides._get_current_function_mode_stack(), torch.ones(1).is_cpu

    model = new_model(NotesItsModes)
    with torch.overrides.BaseTorchFunctionMode() as users_mode:
        stock_trainer(1, limit_val_batches=0).fit(model, loader())
    assert model.found == ([users_mode], True)
    with torch.device("meta"):
        with plain_tensors():
            assert torch.ones(1).is_cpu
        assert torch.ones(1).is_meta


def test_training_equals_a_plain_loop_with_the_same_parts(stock_trainer):
    criterion = nn.CrossEntropyLoss(torch.tensor([3.0, 1.0]), label_smoothing=0.2)
    model = new_model(
        optimizer=partial(SGD, lr=0.5, momentum=0.9),
        lr_scheduler=partial(lr_scheduler.ExponentialLR, gamma=0.5),
        criterion=criterion,
    )
    plain = copy.deepcopy(model.classifier)
    stock_trainer(3, limit_val_batches=0).fit(model, loader(2))

    optimizer = SGD(plain.parameters(), momentum=0.9)
    for rate in (0.5, 0.5, 0.25, 0.25, 0.125, 0.125):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        criterion(plain(FEATURES.mean(dim=1)), BATCH.labels).backward()
        optimizer.step()
    assert_close(model.classifier.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    ("schedule", "last_rate"),
    [
        # It reaches its peak after four steps, which are two epochs here.
        (partial(lr_scheduler.CyclicLR, base_lr=0.1, max_lr=0.7, step_size_up=4), 0.7),
        # No loss is a hundred below the last, so the second epoch counts as a plateau.
        (
            partial(
                lr_scheduler.ReduceLROnPlateau, patience=0, threshold=100, threshold_mode="abs"
            ),
            0.01,
        ),
    ],
)
def test_a_schedule_steps_in_its_own_way(stock_trainer, schedule, last_rate):
    trainer = stock_trainer(2)
    trainer.fit(
        new_model(optimizer=partial(SGD, lr=0.1), lr_scheduler=schedule), loader(2), loader()
    )
    assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(last_rate)


def test_class_weights_apply_to_a_criterion_by_case():
    model = new_model(criterion=nn.MultiMarginLoss(reduction="none"), class_weighted=True)
    model.weigh_classes(BATCH.labels)
    margins = nn.functional.multi_margin_loss(model(BATCH).logits, BATCH.labels, reduction="none")
    assert_close(model.training_step(BATCH, 0), (margins[0] + margins[1:].mean()) / 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"class_weighted": True}, "one loss for each case"),
        ({"method": HasItsOwnLoss}, "would ignore"),
    ],
)
def test_a_criterion_that_cannot_take_effect_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        new_model(criterion=nn.CrossEntropyLoss(), **arguments).training_step(BATCH, 0)


def test_a_checkpoint_loads_without_the_parts(stock_trainer, tmp_path):
    criterion = nn.CrossEntropyLoss(torch.tensor([3.0, 1.0]))
    model = new_model(optimizer=lambda parameters: SGD(parameters, lr=0.5), criterion=criterion)
    trainer = stock_trainer()
    trainer.fit(model, loader(), loader())
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    for again in ({}, {"criterion": criterion}):
        assert anomexpert.load(tmp_path / "own.ckpt", **again)(BATCH).logits.equal(
            model(BATCH).logits
        )


def test_further_training_can_switch_the_class_weights_off(stock_trainer, tmp_path):
    weighted = new_model(class_weighted=True)
    weighted.weigh_classes(BATCH.labels)
    anomexpert.save(weighted, tmp_path / "best.ckpt")
    model = anomexpert.load(tmp_path, class_weighted=False)
    stock_trainer(limit_val_batches=0).fit(model, loader())
    plain = nn.functional.cross_entropy(model(BATCH).logits, BATCH.labels)
    assert_close(model.training_step(BATCH, 0), plain)
