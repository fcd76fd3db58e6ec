"""Made-up images, exams and models of the right sizes. Their content means nothing."""

from collections.abc import Iterator, Sequence
from itertools import count, cycle
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image

from anomexpert import AnomExpert, CaseBagDataModule, EncoderConfig
from anomexpert.data.phantom.exams import PAPER_CASES, plan_exam
from anomexpert_experiments.speed.measuring import Bench

VIT_TINY, VIT_SMALL = "vit_tiny_patch16_224", "vit_small_patch16_224"
CLASS_NAMES = sorted(PAPER_CASES)
SCANNER_SIZE = (959, 661)
BATCH_SIZE, USUAL_CASE = 8, 17
FEWEST_CASES = 5 * len(CLASS_NAMES)


def draw_images(folder: Path) -> list[Path]:
    """Phantom scans as grey PNGs, with grain so that they compress no better than real ones."""
    random = np.random.default_rng(0)
    files = [folder / f"{number}.png" for number in range(32)]
    for file in files:
        scan = plan_exam(random)[0].render(CLASS_NAMES[0]).convert("L").resize(SCANNER_SIZE)
        grainy = np.asarray(scan) * random.uniform(0.97, 1, SCANNER_SIZE[::-1])
        PIL.Image.fromarray(grainy.astype(np.uint8)).save(file)
    return files


def full_size_exams(bench: Bench, usual_cases: int) -> CaseBagDataModule:
    """Training exams of the bench's images, and two exams for validation."""
    cases = bench.scaled(usual_cases, 2)
    # If --size asks for less than two exams, the exams get fewer images.
    size = min(USUAL_CASE, bench.scaled(usual_cases * USUAL_CASE // 2, 1))
    splits = ["train"] * cases + ["val"] * 2
    table = _exams(cycle(bench.images), [size] * len(splits), CLASS_NAMES[:2])
    table["split"] = [splits[case] for case in table["case"]]
    # The bench has few images, so both splits repeat them. Only times are read, and no score.
    return CaseBagDataModule(
        table, batch_size=BATCH_SIZE, cache_dir=str(bench.scratch), allow_leaks=True
    )


def write_tiny_exams(sheet: Path, cases: int) -> None:
    """Exams with as many images as the phantom's. The images are tiny, and all different."""
    random = np.random.default_rng(0)

    def noise_images() -> Iterator[Path]:
        for number in count():
            file = sheet.with_name(f"{number}.png")
            PIL.Image.fromarray(random.integers(256, size=(8, 8), dtype=np.uint8)).save(file)
            yield file

    sizes = [len(plan_exam(random)) for _ in range(cases)]
    _exams(noise_images(), sizes, CLASS_NAMES).to_csv(sheet, index=False)


def write_short_exams(folder: Path, cases: int) -> Path:
    """Exams of two classes. Three in four have two JPEGs, and the rest one. Returns their sheet."""
    random = np.random.default_rng(0)
    folder.mkdir()

    def blotchy_images() -> Iterator[Path]:
        for number in count():
            file = folder / f"{number}.jpg"
            coarse = PIL.Image.fromarray(random.integers(256, size=(40, 32), dtype=np.uint8))
            coarse.resize((320, 400)).save(file)
            yield file

    sizes = (1 + (random.random(cases) < 0.75)).tolist()
    _exams(blotchy_images(), sizes, CLASS_NAMES[:2]).to_csv(folder / "exams.csv", index=False)
    return folder / "exams.csv"


def _exams(images: Iterator[Path], sizes: list[int], labels: list[str]) -> pd.DataFrame:
    rows = [
        (case, str(next(images).absolute()), labels[case % len(labels)])
        for case, size in enumerate(sizes)
        for _ in range(size)
    ]
    return pd.DataFrame(rows, columns=["case", "image", "label"])


def untrained(encoder: str, class_names: Sequence[str] = CLASS_NAMES) -> AnomExpert:
    return AnomExpert(class_names=list(class_names), encoder=EncoderConfig(encoder, "random"))
