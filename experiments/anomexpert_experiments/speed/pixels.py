"""How fast pixels are augmented and diagnosed, and in how much memory a step trains."""

from functools import partial

import torch

from anomexpert import CaseBatch
from anomexpert.data.batches import EpochSampler
from anomexpert.data.images.cache import images_of
from anomexpert.saving.int8 import agreement, write_int8
from anomexpert.saving.onnx import onnx_logits, write_onnx
from anomexpert_experiments.speed import plain, samples
from anomexpert_experiments.speed.measuring import (
    DEVICE,
    ON_GPU,
    Bench,
    Row,
    medians,
    one_thread,
    with_peak_memory,
)
from anomexpert_experiments.speed.samples import BATCH_SIZE, VIT_SMALL, VIT_TINY, untrained

LARGEST_CASE = 94


@one_thread()
def augmentation(bench: Bench) -> list[Row]:
    data = samples.full_size_exams(bench, BATCH_SIZE)
    cases, model = data.cases_in("train"), untrained(VIT_TINY, data.class_names)
    loader = data.loader(cases, model, EpochSampler(len(cases), seed=0, epoch=0))
    plain_loader = plain.loader(cases, model, workers=0)
    # The plain recipe's loader also normalises, so our time includes that too.
    theirs, ours = medians(
        lambda: list(plain_loader),
        lambda: [model.encoder.normalised(batch.inputs) for batch in loader],
        rounds=5,
    )
    images = len(images_of(cases))
    details = f"{images / ours:.0f} and {images / theirs:.0f} images a second on one core"
    return [Row.at_least("Augmentation at 224 px, × plain", theirs / ours, 10, details)]


def memory(bench: Bench) -> list[Row]:
    size = bench.scaled(LARGEST_CASE, 1)
    on_device, on_host = with_peak_memory(_training_step, size)
    what = f"Peak GB of a step on {BATCH_SIZE} × {size} images, ViT-small"
    details = "GPU memory, in float32" if ON_GPU else "the whole process"
    return [Row.at_most(what, on_device if ON_GPU else on_host, 6, details)]


def _training_step(size: int) -> float:
    """Train on one batch of cases of `size` images, and return the GPU's peak memory in GB."""
    model = untrained(VIT_SMALL).to(DEVICE)
    shape = (BATCH_SIZE * size, 3, 224, 224)
    pixels = torch.randint(256, shape, dtype=torch.uint8, device=DEVICE)
    batch = CaseBatch(pixels, (size,) * BATCH_SIZE, torch.arange(BATCH_SIZE).to(DEVICE))
    model.training_step(batch, 0).backward()
    torch.optim.Adam(model.parameters(), fused=True).step()
    return torch.cuda.max_memory_reserved() / 1e9 if ON_GPU else 0


@torch.no_grad()
def inference(bench: Bench) -> list[Row]:
    data, model = samples.full_size_exams(bench, BATCH_SIZE), untrained(VIT_SMALL).eval()
    cases = list(data.cache.case_pixels(data.cases[:5], 224))
    float_file, int8_file = bench.scratch / "float.onnx", bench.scratch / "int8.onnx"
    write_onnx(model, float_file)
    write_int8(model, float_file, int8_file)
    batch = CaseBatch(cases[0], (len(cases[0]),), torch.empty(0))
    runtimes = [partial(onnx_logits(file), cases[0]) for file in (float_file, int8_file)]
    eager, in_float, in_int8 = medians(partial(model.forward, batch), *runtimes, rounds=5)
    details = (
        f"eager {eager:.2f} s, ONNX {in_float:.2f} s, int8 {in_int8:.2f} s; with random weights, "
        f"int8 gives {agreement(model, int8_file, cases)}"
    )
    what = f"One {len(cases[0])}-image case, ViT-small on the cpu, × eager"
    return [Row.at_least(what, eager / min(in_float, in_int8), 1.5, details)]
