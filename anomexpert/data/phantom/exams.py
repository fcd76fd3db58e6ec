"""Plan exams without their labels, deal the labels out, and write the images and the sheet."""

import csv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from anomexpert.data.phantom import anatomy
from anomexpert.data.phantom.scanner import Scanner
from anomexpert.data.phantom.sketch import Sketch
from anomexpert.errors import require
from anomexpert.progress import progress_bar

# Raise this with any change to the pixels or the sheet: caches and results depend on it.
PHANTOM_VERSION = 1

PAPER_CASES = {
    anatomy.SINGLE_TRUNK: 399,
    anatomy.SINGLE_VENTRICLE: 341,
    anatomy.HOLOPROSENCEPHALY: 478,
    anatomy.ANENCEPHALY: 643,
    anatomy.ENCEPHALOCELE: 180,
    anatomy.RENAL_AGENESIS: 335,
    anatomy.SPINA_BIFIDA: 348,
    anatomy.THANATOPHORIC: 410,
    anatomy.NORMAL: 520,
}
ANOMALIES = len(PAPER_CASES) - 1
SITES = 24
MIN_CASES_PER_CLASS = 3
MIN_IMAGES, MAX_IMAGES, MEAN_IMAGES, SD_IMAGES = 5, 94, 17, 13

# An exam takes as many planes from this list as its size allows. Every anomaly shows in one of the
# first five. So even the smallest exam can be diagnosed, and its planes do not reveal its label.
PROTOCOL = ("head", "four-chamber", "outflow", "kidneys", "spine", "femur", "profile")
CLUTTER_SHARE = 0.65  # of the images beyond the protocol, so about 40% of all images
THREADS = 2  # drawing holds the GIL, so more threads gain little


@dataclass(frozen=True)
class View:
    """Everything about an image except its case's label, so the label cannot leak through it."""

    plane: str
    site: int
    seed: int

    def shows(self, label: str) -> bool:
        return self.plane in anatomy.SHOWS_IN[label]

    def render(self, label: str) -> Image.Image:
        drawing, scanning = np.random.default_rng(self.seed).spawn(2)
        sketch = Sketch(drawing)
        anatomy.PLANES[self.plane](sketch, label if self.shows(label) else anatomy.NORMAL)
        return _scanner(self.site).scan(sketch.image, scanning)


@cache
def _scanner(site: int) -> Scanner:
    return Scanner(np.random.default_rng(site))


def plan_exam(rng: np.random.Generator) -> list[View]:
    """One exam's images, in random order. Its size follows a shifted negative binomial."""
    mean, variance = MEAN_IMAGES - MIN_IMAGES, SD_IMAGES**2
    surplus = rng.negative_binomial(mean**2 / (variance - mean), mean / variance)
    size = min(MIN_IMAGES + surplus, MAX_IMAGES)
    planes = list(PROTOCOL[:size])
    while len(planes) < size:
        planes.append("clutter" if rng.random() < CLUTTER_SHARE else str(rng.choice(PROTOCOL)))
    rng.shuffle(planes)
    site = int(rng.integers(SITES))
    return [View(plane, site, int(rng.integers(2**63))) for plane in planes]


def class_counts(cases: int, anomalies: int = ANOMALIES) -> dict[str, int]:
    """The paper's class shares by largest remainder, with enough cases for every split.

    The classes are the normal one, and as many of the paper's commonest anomalies as are asked for.
    """
    require(
        1 <= anomalies <= ANOMALIES,
        f"The phantom has 1 to {ANOMALIES} anomalies, but {anomalies} were asked for.",
    )
    commonest = sorted(PAPER_CASES.keys() - {anatomy.NORMAL}, key=lambda name: -PAPER_CASES[name])
    classes = [name for name in PAPER_CASES if name not in commonest[anomalies:]]
    fewest = MIN_CASES_PER_CLASS * len(classes)
    require(
        cases >= fewest,
        f"The phantom needs at least {fewest} cases, {MIN_CASES_PER_CLASS} for each of its "
        f"{len(classes)} classes, but {cases} were asked for.",
    )
    total = sum(PAPER_CASES[name] for name in classes)
    counts = dict.fromkeys(classes, MIN_CASES_PER_CLASS)
    for _ in range(cases - fewest):
        furthest_short = max(counts, key=lambda c: cases * PAPER_CASES[c] - total * counts[c])
        counts[furthest_short] += 1
    return counts


def write_phantom(
    folder: Path, cases: int = 600, seed: int = 0, anomalies: int = ANOMALIES
) -> Path:
    """Write `folder/images/<case>/<nn>.jpg` and the sheet `folder/phantom.csv`; return the sheet.

    The same arguments give the same files.
    """
    labels = [
        label for label, count in class_counts(cases, anomalies).items() for _ in range(count)
    ]
    dealing, *planning = np.random.default_rng(seed).spawn(1 + cases)
    dealing.shuffle(labels)

    def write_exam(index: int) -> list[tuple[str, ...]]:
        case, label = f"case-{index:04d}", labels[index]
        (folder / "images" / case).mkdir(parents=True, exist_ok=True)
        rows: list[tuple[str, ...]] = []
        for number, view in enumerate(plan_exam(planning[index])):
            image = f"images/{case}/{number:02d}.jpg"
            view.render(label).save(folder / image, quality=90)
            relevance, site = str(int(view.shows(label))), f"site-{view.site:02d}"
            rows.append((case, image, label, view.plane, relevance, site, "yes"))
        return rows

    with ThreadPoolExecutor(THREADS) as pool:
        written = pool.map(write_exam, range(cases))
        exams = list(progress_bar("Drawing the phantom", written, cases))

    sheet = folder / "phantom.csv"
    with sheet.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("case", "image", "label", "plane", "relevance", "site", "synthetic"))
        writer.writerows(row for exam in exams for row in exam)
    return sheet
