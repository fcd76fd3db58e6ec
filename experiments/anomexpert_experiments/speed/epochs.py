"""An epoch of training on pixels, beside the bare encoder and beside the plain recipe."""

from collections.abc import Callable
from statistics import median

import torch
from lightning import Callback, LightningModule, Trainer

from anomexpert import CaseBagDataModule, Recipe
from anomexpert.data.images.cache import images_of
from anomexpert.fitting.machine import make_trainer
from anomexpert_experiments.speed import plain, samples
from anomexpert_experiments.speed.measuring import DEVICE, ON_GPU, Bench, Row, now, seconds

ENCODER, CASES = (samples.VIT_SMALL, 512) if ON_GPU else (samples.VIT_TINY, 16)
# The first epochs are slow while the heap grows, and our side would pay that cost for both.
EPOCHS, WARM_UP_EPOCHS = 5, 2


class _TakingTurns(Callback):
    """Times each of our epochs, and after it one of the rival's."""

    def __init__(self, rival: Callable[[Trainer], None]) -> None:
        self.rival = rival
        self.times: list[tuple[float, float]] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = now()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        ours = now() - self.started
        # We train with PyTorch's slower, deterministic kernels. The rival does not have to.
        torch.use_deterministic_algorithms(False)
        self.times.append((ours, seconds(lambda: self.rival(trainer))))
        torch.use_deterministic_algorithms(True, warn_only=True)
        self.started = now()


def epoch(bench: Bench) -> list[Row]:
    data = samples.full_size_exams(bench, CASES)
    cases = data.cases_in("train")
    backbone = samples.untrained(ENCODER).encoder.backbone.to(DEVICE)
    optimizer = torch.optim.Adam(backbone.parameters(), lr=1e-4, fused=True)
    pixels = torch.randn(len(images_of(cases[: samples.BATCH_SIZE])), 3, 224, 224, device=DEVICE)

    def bare_epoch(trainer: Trainer) -> None:
        for remaining in range(len(images_of(cases)), 0, -len(pixels)):
            optimizer.zero_grad()
            with trainer.precision_plugin.forward_context():
                loss = backbone(pixels[:remaining]).square().mean()
            loss.backward()
            optimizer.step()

    what = f"Training epoch of {ENCODER} on the {DEVICE.type}, share of the limit's speed"
    speed, details = _relative_speed(data, bare_epoch, precision=None)
    return [Row.at_least(what, speed, 0.85 if ON_GPU else 0.95, details)]


def bf16(bench: Bench) -> list[Row]:
    """On a processor without bf16, `auto` is float32, and the details say so."""
    what = f"Training epoch of {ENCODER} on the {DEVICE.type} with precision auto, × plain"
    data = samples.full_size_exams(bench, CASES)
    model = samples.untrained(ENCODER, data.class_names)
    plain_epoch = plain.training(model, data.cases_in("train"))
    speed, details = _relative_speed(data, lambda _: plain_epoch(), precision="auto")
    return [Row.at_least(what, speed, 10 if ON_GPU else 1.8, details)]


def _relative_speed(
    data: CaseBagDataModule, rival: Callable[[Trainer], None], precision: str | None
) -> tuple[float, str]:
    """Train as `fit` does. Return our speed as a multiple of the rival's, and the details."""
    clock = _TakingTurns(rival)
    settings = {
        "accelerator": DEVICE.type,
        "precision": precision,
        "max_epochs": EPOCHS,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "limit_val_batches": 0,
    }
    options = Recipe({"trainer": settings}).trainer_arguments()
    trainer = make_trainer(options, [clock], started_in=None, sees_pixels=True)
    trainer.fit(samples.untrained(ENCODER, data.class_names), data)
    ours, theirs = map(median, zip(*clock.times[WARM_UP_EPOCHS:], strict=True))
    images = len(images_of(data.cases_in("train")))
    details = f"{ours:.1f} s in {trainer.precision} and {theirs:.1f} s for {images} images"
    return theirs / ours, details
