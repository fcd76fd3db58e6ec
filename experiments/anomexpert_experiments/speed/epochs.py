"""An epoch of training on pixels, beside the bare encoder and beside the plain recipe."""

import copy
from collections.abc import Callable
from statistics import median

import torch
from lightning import Callback, LightningModule, Trainer

from anomexpert_experiments.runs.machine import bf16_is_faster
from anomexpert_experiments.runs.settings import RunSettings
from anomexpert_experiments.speed.measuring import DEVICE, Bench, Row, any_algorithm, now, seconds
from anomexpert_experiments.speed.pixels import ON_GPU, USUAL_CASE, sample_data
from anomexpert_experiments.speed.plain import BATCH_SIZE, PlainTraining
from anomexpert_experiments.speed.samples import VIT_SMALL, VIT_TINY, untrained

ENCODER, CASES = (VIT_SMALL, 512) if ON_GPU else (VIT_TINY, 16)
# The first epochs go on page faults while the heap grows, and ours would pay for both sides.
EPOCHS, WARM_UP_EPOCHS = 5, 2


class _TakingTurns(Callback):
    """Times each epoch, and after it a rival's."""

    def __init__(self, rival: Callable[[Trainer], None]) -> None:
        self.rival = rival
        self.times: list[tuple[float, float]] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = now()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.times.append((now() - self.started, seconds(lambda: self.rival(trainer))))
        self.started = now()


def epoch(bench: Bench) -> list[Row]:
    settings = _settings(bench, precision="null")
    cases = len(settings.datamodule.cases_in("train"))
    backbone = copy.deepcopy(settings.model.encoder.backbone).to(DEVICE)
    optimizer = torch.optim.Adam(backbone.parameters(), lr=1e-4, fused=True)
    images = torch.randn(min(cases, BATCH_SIZE) * USUAL_CASE, 3, 224, 224, device=DEVICE)

    @any_algorithm()
    def bare_epoch(trainer: Trainer) -> None:
        for done in range(0, cases, BATCH_SIZE):
            optimizer.zero_grad()
            with trainer.precision_plugin.forward_context():
                loss = backbone(images[: (cases - done) * USUAL_CASE]).square().mean()
            loss.backward()
            optimizer.step()

    what = f"Training epoch of {ENCODER} on the {DEVICE.type}, share of the limit's speed"
    return [_beside(bare_epoch, settings, bench, what, 0.85 if ON_GPU else 0.95)]


def bf16(bench: Bench) -> list[Row]:
    what = f"Training epoch of {ENCODER} on the {DEVICE.type} with precision auto, × plain"
    target = 10 if ON_GPU else 1.8
    if not (ON_GPU or bf16_is_faster("cpu", also_on_cpu=True)):
        return [Row.unmeasured(what, f"≥ {target}", "this processor has no bf16 instructions")]
    settings = _settings(bench, precision="auto")
    data = settings.datamodule
    plain = PlainTraining(untrained(ENCODER, data.class_names), data.cases_in("train"), EPOCHS)
    return [_beside(lambda _: plain.epoch(), settings, bench, what, target)]


def _beside(
    rival: Callable[[Trainer], None], settings: RunSettings, bench: Bench, what: str, target: float
) -> Row:
    clock = _TakingTurns(rival)
    trainer = settings.make_trainer(bench.scratch, [clock])
    trainer.fit(settings.model, settings.datamodule)
    ours, theirs = map(median, zip(*clock.times[WARM_UP_EPOCHS:], strict=True))
    images = len(settings.datamodule.cases_in("train")) * USUAL_CASE
    details = f"{ours:.1f} s in {trainer.precision} and {theirs:.1f} s for {images} images"
    return Row.at_least(what, theirs / ours, target, details)


def _settings(bench: Bench, precision: str) -> RunSettings:
    settings = RunSettings(
        [
            f"--data.source={sample_data(bench, bench.scaled(CASES, 2)).source}",
            f"--data.cache_dir={bench.scratch}",
            f"--model.encoder.name={ENCODER}",
            "--model.encoder.weights=random",
            f"--trainer.max_epochs={EPOCHS}",
            f"--trainer.precision={precision}",
            "--trainer.limit_val_batches=0",
            "--trainer.enable_checkpointing=false",
        ]
    )
    settings.build()
    return settings
