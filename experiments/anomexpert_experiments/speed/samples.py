"""Made-up images, exams and models of the right sizes. Their content means nothing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image

from anomexpert import AnomExpert, EncoderConfig
from anomexpert.data.phantom.exams import PAPER_CASES, plan_exam

VIT_TINY, VIT_SMALL = "vit_tiny_patch16_224", "vit_small_patch16_224"
CLASS_NAMES = sorted(PAPER_CASES)
SCANNER_SIZE = (959, 661)


def draw_images(folder: Path, count: int = 32) -> list[Path]:
    """Phantom scans as grey PNGs, with grain so that they compress no better than real ones."""
    random = np.random.default_rng(0)
    files = [folder / f"{number}.png" for number in range(count)]
    for file in files:
        scan = plan_exam(random)[0].render(CLASS_NAMES[0]).convert("L").resize(SCANNER_SIZE)
        grainy = np.asarray(scan) * random.uniform(0.97, 1, SCANNER_SIZE[::-1])
        PIL.Image.fromarray(grainy.astype(np.uint8)).save(file)
    return files


def write_sheet(file: Path, images: Sequence[Path], cases: int, size: int) -> str:
    """`cases` training exams of `size` images, and two for validation."""
    rows = [
        (case, images[(case + position) % len(images)].absolute(), "ab"[case % 2], split)
        for case, split in enumerate(["train"] * cases + ["val"] * 2)
        for position in range(size)
    ]
    pd.DataFrame(rows, columns=["case", "image", "label", "split"]).to_csv(file, index=False)
    return str(file)


def untrained(encoder: str, class_names: Sequence[str] = CLASS_NAMES) -> AnomExpert:
    return AnomExpert(class_names=list(class_names), encoder=EncoderConfig(encoder, "random"))
