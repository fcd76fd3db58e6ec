"""Exams constructed from FETAL_PLANES_DB, each labelled with the standard plane that it lacks.

The images and their plane labels are those of Burgos-Artizzu et al., Scientific Reports 10:10200.
"""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from anomexpert.data.sources.paths import FileFinder
from anomexpert.data.sources.sheet_rows import read_rows
from anomexpert.errors import InputError, require

PLANES = ("abdomen", "brain", "femur", "thorax")
EXAMS = {"train": 500, "val": 100, "test": 300}
# By patient number modulo 20. The other patients are kept back, unseen by any choice made here.
PATIENT_RESIDUES = {
    "train": (1, 2, 3, 4, 6, 7, 8, 9, 11, 12),
    "val": (13, 14),
    "test": (16, 17, 18, 19),
}
# The same frame as Patient00786_Plane2_1_of_1, under another patient number.
DUPLICATE = "Patient00799_Plane2_1_of_1"
FEWEST_IMAGES, MOST_IMAGES = 5, 60


def missing_plane_exams(published: Path, relative_to: Path, seed: int) -> pd.DataFrame:
    """One row per image, with paths that start from the folder `relative_to`."""
    random, rows, number = np.random.default_rng(seed), [], 0
    pools = _pools(published)
    for split, exams in EXAMS.items():
        for index in range(exams):
            number += 1
            lacking = (None, *PLANES)[index % (1 + len(PLANES))]
            label = f"no {lacking}" if lacking else "complete"
            present = {plane: pools[split, plane] for plane in PLANES if plane != lacking}
            for plane, file in _draw_exam(present, random):
                image = Path(os.path.relpath(file, relative_to)).as_posix()
                rows.append((f"exam{number:04d}", image, label, split, plane))
    return pd.DataFrame(rows, columns=["case", "image", "label", "split", "plane"])


def _draw_exam(pools: dict[str, list[Path]], random: np.random.Generator) -> list[tuple[str, Path]]:
    """The size is drawn first and then kept, so that it says nothing about the label."""
    size = int(np.clip(round(random.lognormal(2.65, 0.6)), FEWEST_IMAGES, MOST_IMAGES))
    while True:
        counts = 1 + random.multinomial(size - len(pools), random.dirichlet([1.5] * len(pools)))
        if (counts <= [len(pool) for pool in pools.values()]).all():
            return [
                (plane, pool[index])
                for (plane, pool), count in zip(pools.items(), counts, strict=True)
                for index in random.choice(len(pool), count, replace=False)
            ]


def _pools(published: Path) -> dict[tuple[str, str], list[Path]]:
    """The images of each split and plane."""
    columns = ("image_name", "patient_num", "plane")
    header, rows, _ = read_rows(published, [[name] for name in columns], None)
    positions = [[name.casefold() for name in header].index(column) for column in columns]
    split_of = {residue: split for split, group in PATIENT_RESIDUES.items() for residue in group}
    finder = FileFinder(published.parent / "Images")
    pools = defaultdict(list)
    for number, cells in sorted(rows, key=lambda row: row[1][positions[0]]):
        name, patient, plane = (cells[position] for position in positions)
        plane = plane.casefold().removeprefix("fetal ")
        try:
            require(patient.isdecimal(), f"the patient number {patient!r} is not a number.")
            if plane in PLANES and int(patient) % 20 in split_of and name != DUPLICATE:
                pools[split_of[int(patient) % 20], plane].append(finder.find(name))
        except InputError as error:
            raise InputError(f"{published}, row {number}: {error}") from error
    for split in EXAMS:
        sizes = sorted(len(pools[split, plane]) for plane in PLANES)
        require(
            sizes[0] and sum(sizes[:-1]) >= MOST_IMAGES,
            f"{published} has too few {split} images for an exam of {MOST_IMAGES}. Is it complete?",
        )
    return pools
