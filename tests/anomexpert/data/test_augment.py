import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision.transforms import RandomResizedCrop

from anomexpert import Augmentation, Recipe

STILL = dict.fromkeys(("flip", "rotation", "zoom", "brightness", "contrast", "grey"), 0)
STILL["min_crop_area"] = 1


def warps(augmentation, width, height):
    random = np.random.default_rng(0)
    return np.stack([augmentation.draw_warp(width, height, 100, random) for _ in range(1500)])


def test_crops_are_distributed_like_torchvisions():
    ours = warps(Augmentation(**STILL | {"min_crop_area": 0.4}), 959, 661)
    torch.manual_seed(0)
    image = torch.empty(1, 661, 959)
    theirs = [RandomResizedCrop.get_params(image, [0.4, 1], [3 / 4, 4 / 3]) for _ in range(1500)]
    tops_lefts_heights_widths = (
        ours[:, 1, 2],
        ours[:, 0, 2],
        100 * ours[:, 1, 1],
        100 * ours[:, 0, 0],
    )
    for mine, other in zip(tops_lefts_heights_widths, np.transpose(theirs), strict=True):
        assert stats.ks_2samp(mine.round(), other).pvalue > 0.001


def test_rotation_zoom_and_flip_have_the_papers_ranges():
    linear = warps(Augmentation(min_crop_area=1, flip=0.5), 100, 100)[:, :, :2]
    angles = np.degrees(np.arctan2(linear[:, 1, 0], linear[:, 1, 1]))
    zooms = np.abs(np.linalg.det(linear)) ** -0.5
    assert (angles.min(), angles.max()) == pytest.approx((-15, 15), abs=0.2)
    assert (zooms.min(), zooms.max()) == pytest.approx((0.8, 1.2), abs=0.01)
    assert (np.linalg.det(linear) < 0).mean() == pytest.approx(0.5, abs=0.04)
    assert Augmentation().source_side(224) == 354


@pytest.mark.parametrize(
    ("preset", "share"), [("strong", 0), ("finetune", 0), ("paper-vit-tiny", 0.5)]
)
def test_only_the_papers_recipe_mirrors(preset, share):
    linear = warps(Recipe(preset).source.augmentation, 100, 100)[:, :, :2]
    assert (np.linalg.det(linear) < 0).mean() == pytest.approx(share, rel=0.1)


def test_a_flip_is_exact():
    pixels = np.random.default_rng(0).integers(256, size=(20, 20, 3), dtype=np.uint8)
    flipped = Augmentation(**STILL | {"flip": 1}).apply(pixels, 20, np.random.default_rng(0))
    assert (flipped == pixels[:, ::-1]).all()


@pytest.mark.parametrize(
    ("name", "extremes"), [("brightness", (90, 210)), ("contrast", (130, 170))]
)
def test_brightness_and_contrast_change_by_up_to_40_percent(name, extremes):
    pixels, random = np.tile(np.uint8([50, 150]), (2, 1)), np.random.default_rng(0)
    levels = [
        Augmentation(**STILL | {name: 0.4}).apply(pixels, 2, random).max() for _ in range(500)
    ]
    assert (min(levels), max(levels)) == pytest.approx(extremes, abs=1)


def test_the_warp_is_pillows():
    ramps = np.add.outer(np.arange(60), 2 * np.arange(90)).astype(np.uint8) + 10
    augmentation = Augmentation(brightness=0, contrast=0)
    ours = augmentation.apply(ramps, 32, np.random.default_rng(0)).astype(int)
    random = np.random.default_rng(0)
    random.random()  # whether it turns grey
    warp = augmentation.draw_warp(90, 60, 32, random).flatten().tolist()
    theirs = Image.fromarray(ramps).transform((32, 32), Image.AFFINE, warp, Image.BILINEAR)
    assert np.abs(ours - np.asarray(theirs))[6:-6, 6:-6].max() <= 1


def test_opencv_keeps_the_user_s_threads():
    script = (
        "import cv2, numpy; cv2.setNumThreads(3)\n"
        "from anomexpert import Augmentation, Recipe\n"
        "Augmentation().apply(numpy.zeros((9, 9), 'uint8'), 8, numpy.random.default_rng(0))\n"
        "print(cv2.getNumThreads())"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"3"
