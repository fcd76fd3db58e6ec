"""How soon the `fast` preset reaches the plain recipe's best validation F1."""

import logging

import torch
from lightning import Callback, LightningModule, Trainer

from anomexpert import AnomExpert, CaseBagDataModule, EncoderConfig
from anomexpert_experiments.runs.checkpointing import MONITOR
from anomexpert_experiments.runs.settings import RunSettings
from anomexpert_experiments.speed.measuring import Bench, Row, now
from anomexpert_experiments.speed.plain import PlainTraining

PLAIN_ENCODER, PLAIN_EPOCHS = EncoderConfig("resnet18.a1_in1k", image_size=96), 8
CHALLENGER = "fast"
WHAT, TARGET = "Time to the plain recipe's validation F1, × sooner with `fast`", 2

logger = logging.getLogger(__name__)


class _StopAt(Callback):
    def __init__(self, goal: float) -> None:
        self.goal, self.best = goal, 0.0

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.best = max(self.best, trainer.callback_metrics[MONITOR].item())
        # The logged score is rounded to float32.
        trainer.should_stop = self.best >= self.goal - 1e-6


def race(bench: Bench) -> list[Row]:
    if bench.exams is None:
        return [Row.unmeasured(WHAT, f"≥ {TARGET}", "it needs labelled exams")]
    goal, plain = _best_of_plain(CaseBagDataModule(bench.exams, cache_dir=str(bench.scratch)))

    started = now()
    settings = RunSettings(
        [
            f"--config={CHALLENGER}",
            f"--data.source={bench.exams}",
            f"--data.cache_dir={bench.scratch / 'empty'}",
            "--trainer.enable_checkpointing=false",
        ]
    )
    settings.build()
    finish = _StopAt(goal)
    trainer = settings.make_trainer(bench.scratch, [finish])
    trainer.fit(settings.model, settings.datamodule)
    fast = now() - started
    details = f"plain: {goal:.3f} after {plain:.0f} s; fast: {finish.best:.3f} after {fast:.0f} s"
    return [Row.at_least(WHAT, plain / fast if trainer.should_stop else 0, TARGET, details)]


def _best_of_plain(data: CaseBagDataModule) -> tuple[float, float]:
    """The best validation F1, and the seconds until it was first reached."""
    torch.manual_seed(0)
    model = AnomExpert(class_names=data.class_names, encoder=PLAIN_ENCODER)
    training = PlainTraining(model, data.cases_in("train"), PLAIN_EPOCHS)
    started, curve = now(), []
    for number in range(1, PLAIN_EPOCHS + 1):
        training.epoch()
        curve.append((training.f1(data.cases_in("val")), now() - started))
        logger.info(f"Plain recipe, epoch {number}/{PLAIN_EPOCHS}: val/f1 {curve[-1][0]:.3f}")
    return max(curve, key=lambda point: point[0])
