"""How fast pixels are augmented, encoded and diagnosed, and in how much memory a step trains."""

from collections.abc import Callable
from functools import partial
from itertools import count, starmap

import torch

from anomexpert import CaseBagDataModule, CaseBatch
from anomexpert.data.batches import EpochSampler
from anomexpert.data.cases import Image
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.readers import ImageReading
from anomexpert.encoders import Encoder, EncoderConfig
from anomexpert.saving.int8 import agreement, write_int8
from anomexpert.saving.onnx import onnx_logits, write_onnx
from anomexpert_experiments.speed.measuring import (
    DEVICE,
    Bench,
    Row,
    medians,
    with_peak_memory,
)
from anomexpert_experiments.speed.plain import BATCH_SIZE, PlainCases
from anomexpert_experiments.speed.samples import VIT_SMALL, VIT_TINY, untrained, write_sheet

USUAL_CASE, LARGEST_CASE = 17, 94
ON_GPU = DEVICE.type == "cuda"


def augmentation(bench: Bench) -> list[Row]:
    data = sample_data(bench, BATCH_SIZE)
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
    images = len(images_of(cases))
    details = f"{images / ours:.0f} and {images / plain:.0f} images a second on one core"
    return [Row.at_least("Augmentation at 224 px, × plain", plain / ours, 10, details)]


@torch.no_grad()
def margins(bench: Bench) -> list[Row]:
    """What the two options against black margins do to the speed of a frozen ViT-tiny."""
    images = [Image(file) for file in bench.images[: bench.scaled(32, 2)]]
    folders = (bench.scratch / f"margins-{number}" for number in count())

    def from_files(crop: bool, drop: bool) -> Callable[[], object]:
        config = EncoderConfig(VIT_TINY, "random", frozen=True, drop_empty_patches=drop)
        encoder, reading = Encoder(config).to(DEVICE), ImageReading(crop_to_sector=crop)
        return lambda: ImageCache(next(folders), reading).features(images, encoder)

    options = {"crop_to_sector": (True, False), "drop_empty_patches": (False, True)}
    works = starmap(from_files, [(False, False), *options.values()])
    whole, *times = medians(*works, rounds=3)
    return [
        Row(
            f"From files to ViT-tiny's features with {option}, × the speed without",
            round(whole / own, 3),
            "no target",
            None,
            f"{len(images) / own:.1f} and {len(images) / whole:.1f} images a second",
        )
        for option, own in zip(options, times, strict=True)
    ]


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
    data, model = sample_data(bench, BATCH_SIZE), untrained(VIT_SMALL).eval()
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


def sample_data(bench: Bench, cases: int) -> CaseBagDataModule:
    sheet = write_sheet(bench.scratch / f"{cases}.csv", bench.images, cases, USUAL_CASE)
    return CaseBagDataModule(sheet, cache_dir=str(bench.scratch))
