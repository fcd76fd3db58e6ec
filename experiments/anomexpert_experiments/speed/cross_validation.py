"""Five folds from an empty cache, beside a fit on one split and beside the bare encoder."""

from contextlib import redirect_stdout
from io import StringIO
from typing import Any

import torch

from anomexpert import Recipe
from anomexpert.data.images.cache import images_of
from anomexpert.errors import require
from anomexpert.linear import QuickLinearLayers
from anomexpert.precision import full_float32
from anomexpert_experiments.cli import main
from anomexpert_experiments.speed.measuring import (
    DEVICE,
    Bench,
    Row,
    now,
    seconds,
    with_peak_memory,
)
from anomexpert_experiments.speed.samples import write_short_exams

# As many patients as BUS-BRA has. With so few images in a case, training weighs most.
CASES, FEWEST_CASES, IMAGES_IN_A_BATCH = 1_064, 20, 32
UNTRAINED = {"model.encoder.weights": "random"}


def folds(bench: Bench) -> list[Row]:
    settings: dict[str, Any] = {"data.source": str(bench.sheet)}
    if bench.sheet is None:
        sheet = write_short_exams(bench.scratch / "short exams", bench.scaled(CASES, FEWEST_CASES))
        settings = {"data.source": str(sheet), **UNTRAINED}
    # First, so that neither fit pays for downloading the weights.
    bare, data = _bare_encoder(settings | {"data.cache_dir": str(bench.scratch / "bare")})
    one, _ = _cold_fit(bench, "one split", settings)
    five, peak = _cold_fit(bench, "five folds", settings | {"folds": 5})
    what = "Five folds from an empty cache"
    return [
        Row.at_most(f"{what}, × one split", five / one, 2, f"{five:.0f} s and {one:.0f} s; {data}"),
        Row.at_most(
            f"{what}, × the bare encoder", five / bare, 2, f"{five:.0f} s and {bare:.0f} s"
        ),
        Row.at_most(f"{what}, peak GB", peak, 4, "the whole process"),
    ]


def _cold_fit(bench: Bench, name: str, settings: dict[str, Any]) -> tuple[float, float]:
    """The seconds of the whole command, with its imports and its report, and its peak GB."""
    folder = bench.scratch / name
    settings = settings | {"data.cache_dir": folder, "out": folder / "run"}
    started = now()
    _, peak = with_peak_memory(_fit, [f"--{flag}={value}" for flag, value in settings.items()])
    return now() - started, peak


def _fit(flags: list[str]) -> None:
    with redirect_stdout(StringIO()):
        require(main(["fit", *flags]) == 0, "`anomexpert fit` failed.")


@torch.no_grad()
def _bare_encoder(settings: dict[str, Any]) -> tuple[float, str]:
    """The seconds that the recipe's backbone takes for as many tensors as there are images."""
    recipe = Recipe(settings)
    data = recipe.make_data()
    encoder, images = recipe.make_model(data).encoder.to(DEVICE), len(set(images_of(data.cases)))
    side = encoder.image_size
    pixels = torch.randint(256, (IMAGES_IN_A_BATCH, 1, side, side), dtype=torch.uint8)
    batch = pixels.to(DEVICE)

    def encode() -> None:
        for start in range(0, images, IMAGES_IN_A_BATCH):
            encoder.backbone_output(batch[: images - start])

    with full_float32(DEVICE), QuickLinearLayers():
        encoder.backbone_output(batch[:1])
        taken = seconds(encode)
    return taken, f"{len(data.cases)} cases, {images} images, {encoder.config.name} at {side} px"
