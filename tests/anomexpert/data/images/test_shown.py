"""A page shows a DICOM picture in its true shape, and without the name that is burned into it."""

import numpy as np
import pydicom
import pytest

from anomexpert import ImageReading
from anomexpert.data.cases import Image
from anomexpert.data.images.cache import MemoryCache
from anomexpert.data.images.shown import shown_images


def region(top=60, right=399, **tags):
    found = pydicom.Dataset()
    found.RegionSpatialFormat, found.RegionLocationMinX0, found.RegionLocationMinY0 = 1, 0, top
    found.RegionLocationMaxX1, found.RegionLocationMaxY1 = right, 299
    found.update(tags)
    return {"SequenceOfUltrasoundRegions": [found]}


@pytest.fixture
def shown(write_dicom, tmp_path):
    """Noise of 400 × 300 pixels, with these tags."""

    def pixels(tags, **reading):
        noise = np.random.default_rng(0).integers(40, 256, (300, 400), dtype=np.uint8)
        image = Image(write_dicom(tmp_path / "a", noise, **tags))
        return shown_images([image], MemoryCache(ImageReading(**reading)), 800)[image].pixels

    return pixels


@pytest.mark.parametrize(
    ("tags", "reading", "is_banner_sharp"),
    [
        (region(), {}, False),
        (region() | {"BurnedInAnnotation": ""}, {}, False),
        (region(right=639), {}, False),
        (region(), {"crop_to_sector": True}, False),
        (region() | {"BurnedInAnnotation": "NO"}, {}, True),
        ({}, {}, True),
    ],
)
def test_all_but_the_scan_is_blurred_unless_the_file_says_no(shown, tags, reading, is_banner_sharp):
    banner, scan = np.split(shown(tags, **reading), [60])
    assert (banner.std() > 20, scan.std() > 55) == (is_banner_sharp, True)


def spaced(x, y, units=3):
    axes = {"PhysicalUnitsXDirection": units, "PhysicalUnitsYDirection": 3}
    return region(PhysicalDeltaX=x, PhysicalDeltaY=y, **axes)


@pytest.mark.parametrize(
    ("tags", "height", "width"),
    [
        ({"PixelAspectRatio": [2, 1]}, 600, 400),
        ({"PixelAspectRatio": [2, 3]}, 300, 600),
        ({"PixelSpacing": [0.3, 0.2]}, 450, 400),
        ({"PixelAspectRatio": [1, 4]}, 150, 800),
        (spaced(0.01, 0.02), 600, 400),
        (spaced(0.01, 0.02, units=4), 300, 400),  # Its x is a time.
        ({"PixelAspectRatio": [1, 0]}, 300, 400),
        ({"PixelAspectRatio": 2}, 300, 400),
        ({"PixelAspectRatio": None, "PixelSpacing": [1000, 1]}, 300, 400),
    ],
)
def test_pixels_that_are_not_square_are_stretched(shown, tags, height, width):
    assert shown(tags).shape == (height, width)
