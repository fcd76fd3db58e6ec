"""Copies that were mirrored or turned before they were saved are found, and nothing else is."""

import numpy as np
import PIL.Image
import pytest
from PIL import ImageEnhance, ImageOps
from scipy import ndimage

from anomexpert import ImageReading
from anomexpert.data.cases import Case, Image
from anomexpert.data.images import turned
from anomexpert.data.images.cache import MemoryCache
from anomexpert.data.images.copies import (
    copies_among,
    copy_groups,
    picture_numbers,
    sketches_to_keep,
)

SMOOTHLY = PIL.Image.Resampling.BILINEAR
CHANGES = [
    ImageOps.mirror,
    ImageOps.flip,
    lambda picture: picture.rotate(90, expand=True),
    lambda picture: picture.rotate(3, SMOOTHLY),
    lambda picture: picture.rotate(-14),
    lambda picture: picture.rotate(8, SMOOTHLY, expand=True),
    lambda picture: ImageEnhance.Brightness(ImageOps.mirror(picture).rotate(-7)).enhance(1.2),
]


def scan(seed):
    """Its own tissue and speckle, around a dark lesion that all scans share."""
    random, (rows, columns) = np.random.default_rng(seed), np.mgrid[:150, :200]
    tissue, speckle = (ndimage.gaussian_filter(random.normal(size=rows.shape), s) for s in (5, 1.5))
    lesion = np.hypot(rows - 75, columns - 100) < 25
    pixels = 120 + 400 * tissue + 90 * speckle - 70 * lesion
    return PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def cases_of(pictures, folder):
    files = [folder / f"{number}.jpg" for number in range(len(pictures))]
    for file, picture in zip(files, pictures, strict=True):
        picture.save(file)
    return [Case(file.stem, (Image(file),), file.stem) for file in files]


def test_each_copy_joins_its_own_original_alone(tmp_path):
    originals = list(map(scan, range(42)))
    copies = [CHANGES[n % len(CHANGES)](picture) for n, picture in enumerate(originals)]
    cases, cache = cases_of(originals + copies, tmp_path), MemoryCache(ImageReading())
    numbers = picture_numbers(cases, cache)
    found = [numbers[key] for (key,) in cache.case_keys(cases)]
    assert found[:42] == found[42:]
    assert len(set(found)) == 42


def test_a_cohort_of_many_blocks_finds_most_copies(monkeypatch):
    monkeypatch.setattr(turned, "_BLOCK", 32)
    originals = list(map(scan, range(60)))
    pictures = originals + [picture.rotate(5, SMOOTHLY) for picture in originals]
    groups = copy_groups(120, lambda n: np.asarray(pictures[n].resize((64, 64), SMOOTHLY)))
    assert len(set(groups[:60])) == 60
    assert np.mean(groups[:60] == groups[60:]) > 0.9


@pytest.mark.parametrize("count", [1, 2, 5])
def test_few_blank_thumbnails_are_no_copies(count):
    assert len(set(copy_groups(count, lambda _: np.zeros((64, 64), np.uint8)))) == count


def test_a_model_recognises_a_mirrored_training_image(tmp_path):
    pictures = [scan(0), scan(1), ImageOps.mirror(scan(0)), ImageOps.flip(scan(1)), scan(2)]
    cases, cache = cases_of(pictures, tmp_path), MemoryCache(ImageReading())
    kept = sketches_to_keep(cases[:2], cache)
    asked = [case.images[0] for case in cases[2:]]
    assert copies_among(asked, cache, kept).tolist() == [True, True, False]
