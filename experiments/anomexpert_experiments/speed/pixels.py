"""How fast pixels are augmented, trained on and diagnosed, and in how much memory."""

import copy
from functools import partial
from statistics import median

import torch
from lightning import Callback, LightningModule, Trainer

from anomexpert import CaseBagDataModule, CaseBatch
from anomexpert.data.batches import EpochSampler
from anomexpert.data.images.cache import images_of
from anomexpert.saving.int8 import agreement, write_int8
from anomexpert.saving.onnx import onnx_logits, write_onnx
from anomexpert_experiments.runs.settings import RunSettings
from anomexpert_experiments.speed.measuring import (
    DEVICE,
    Bench,
    Row,
    any_algorithm,
    medians,
    now,
    seconds,
    with_peak_memory,
)
from anomexpert_experiments.speed.plain import BATCH_SIZE, PlainCases, PlainTraining
from anomexpert_experiments.speed.samples import VIT_SMALL, VIT_TINY, untrained, write_sheet

USUAL_CASE, LARGEST_CASE = 17, 94
# The first epochs go on page faults while the heap grows, and ours would pay for both sides.
EPOCHS, WARM_UP_EPOCHS = 6, 3
ON_GPU = DEVICE.type == "cuda"


def augmentation(bench: Bench) -> list[Row]:
    data = _data(bench, BATCH_SIZE)
    cases, model = data.cases_in("train"), untrained(VIT_TINY, data.class_names)
    loader = data.loader(cases, model, EpochSampler(len(cases), seed=0, epoch=0))
    plain_loader = PlainCases(cases, model, training=True).batches(workers=0)
    normalised = model.encoder.normalised
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # The plain recipe's loader also normalises, so ours is charged for that too.
    plain, ours = medians(
        lambda: list(plain_loader), lambda: [normalised(b.inputs) for b in loader], rounds=5
    )
    torch.set_num_threads(threads)
    count = len(images_of(cases))
    details = f"{count / ours:.0f} and {count / plain:.0f} images a second on one core"
    return [Row.at_least("Augmentation at 224 px, × plain", plain / ours, 10, details)]


class _BesideTheLimit(Callback):
    """Times each epoch, and after it the bare encoder on as many images."""

    def __init__(self, backbone: torch.nn.Module) -> None:
        self.backbone = copy.deepcopy(backbone).to(DEVICE)
        self.optimizer = torch.optim.Adam(self.backbone.parameters(), lr=1e-4, fused=True)
        self.images = torch.randn(BATCH_SIZE * USUAL_CASE, 3, 224, 224, device=DEVICE)
        self.ours: list[float] = []
        self.limit: list[float] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bare_steps(1, trainer)
        self.started = now()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.ours.append(now() - self.started)
        steps = int(trainer.num_training_batches)
        self.limit.append(seconds(partial(self._bare_steps, steps, trainer)))
        self.started = now()

    @any_algorithm()
    def _bare_steps(self, steps: int, trainer: Trainer) -> None:
        for _ in range(steps):
            self.optimizer.zero_grad()
            with trainer.precision_plugin.forward_context():
                loss = self.backbone(self.images).square().mean()
            loss.backward()
            self.optimizer.step()


def epoch(bench: Bench) -> list[Row]:
    name, cases, target = (VIT_SMALL, 512, 0.85) if ON_GPU else (VIT_TINY, 16, 0.95)
    settings = RunSettings(
        [
            f"--data.source={_data(bench, cases).source}",
            f"--data.cache_dir={bench.scratch}",
            f"--model.encoder.name={name}",
            "--model.encoder.weights=random",
            f"--trainer.max_epochs={EPOCHS}",
            "--trainer.limit_val_batches=0",
            "--trainer.enable_checkpointing=false",
        ]
    )
    settings.build()
    clock = _BesideTheLimit(settings.model.encoder.backbone)
    settings.make_trainer(bench.scratch, [clock]).fit(settings.model, settings.datamodule)
    ours, limit = (median(times[WARM_UP_EPOCHS:]) for times in (clock.ours, clock.limit))
    details = f"{ours:.1f} s and {limit:.1f} s for {cases * USUAL_CASE} images"
    what = f"Training epoch of {name} on the {DEVICE.type}"
    rows = [Row.at_least(f"{what}, share of the limit's speed", limit / ours, target, details)]
    if ON_GPU:
        data = settings.datamodule
        training = PlainTraining(untrained(name, data.class_names), data.cases_in("train"), EPOCHS)
        (plain,) = medians(training.epoch, rounds=1)
        rows.append(Row.at_least(f"{what}, × plain", plain / ours, 10, f"plain: {plain:.1f} s"))
    return rows


def memory(bench: Bench) -> list[Row]:
    on_device, on_host = with_peak_memory(_largest_step)
    what = f"Peak GB of a step on {BATCH_SIZE} × {LARGEST_CASE} images, ViT-small"
    details = "GPU memory, in float32" if ON_GPU else "the whole process"
    return [Row.at_most(what, on_device if ON_GPU else on_host, 6, details)]


def _largest_step() -> float:
    model = untrained(VIT_SMALL).to(DEVICE)
    shape = (BATCH_SIZE * LARGEST_CASE, 3, 224, 224)
    pixels = torch.randint(256, shape, dtype=torch.uint8, device=DEVICE)
    batch = CaseBatch(pixels, (LARGEST_CASE,) * BATCH_SIZE, torch.arange(BATCH_SIZE).to(DEVICE))
    model.training_step(batch, 0).backward()
    torch.optim.Adam(model.parameters(), fused=True).step()
    return torch.cuda.max_memory_reserved() / 1e9 if ON_GPU else 0


@torch.no_grad()
def inference(bench: Bench) -> list[Row]:
    data, model = _data(bench, BATCH_SIZE), untrained(VIT_SMALL).eval()
    cases = list(data.cache.case_pixels(data.cases, 224))
    files = [bench.scratch / name for name in ("float.onnx", "int8.onnx")]
    write_onnx(model, files[0])
    write_int8(*files)
    batch = CaseBatch(cases[0], (USUAL_CASE,), torch.empty(0))
    runtimes = [partial(onnx_logits(file), cases[0]) for file in files]
    eager, in_float, in_int8 = medians(partial(model.forward, batch), *runtimes, rounds=5)
    details = (
        f"eager {eager:.2f} s, ONNX {in_float:.2f} s, int8 {in_int8:.2f} s; with random weights, "
        f"int8 gives {agreement(model, files[1], cases[:5])}"
    )
    what = f"One {USUAL_CASE}-image case, ViT-small on the cpu, × eager"
    return [Row.at_least(what, eager / min(in_float, in_int8), 1.5, details)]


def _data(bench: Bench, cases: int) -> CaseBagDataModule:
    sheet = write_sheet(bench.scratch / f"{cases}.csv", bench.images, cases, USUAL_CASE)
    return CaseBagDataModule(sheet, cache_dir=str(bench.scratch))
