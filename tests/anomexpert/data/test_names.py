"""No output names the folders above a source, or shows a name that is burned into a picture."""

from pathlib import Path

import numpy as np
import pydicom
import pytest

from anomexpert import ImageReading
from anomexpert.data.cases import Case, Cohort, Image
from anomexpert.data.images.cache import MemoryCache
from anomexpert.data.images.shown import short_names, shown_images
from anomexpert.data.names import path_in, with_roots, without_roots


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["/home/ada/set/a/1.png", "/home/ada/set/../b/1.png"], ["a/1.png", "../b/1.png"]),
        (["/mnt/bo/scans/a/1.png", "/mnt/bo/scans/b/1.png"], ["a/1.png", "b/1.png"]),
        (["/home/bo/a/1.png", "/home/cy/b/2.png"], ["1.png", "2.png"]),
    ],
)
def test_paths_start_at_the_sheet_or_where_they_part(files, expected):
    cohort = Cohort([Case(file, (Image(Path(file)),), file) for file in files])
    cases = with_roots(cohort, [Path("/home/ada/set")]).cases
    assert [path_in(case, case.images[0].file) for case in cases] == expected


def test_a_message_loses_its_absolute_paths():
    text = "/home/A Quill/set/x.csv, row 2: '/srv/bo/1.png' is not in /home/A Quill/set. 1/2/3"
    cleaned = without_roots(text, [Path("/home/A Quill/set")])
    assert cleaned == "x.csv, row 2: '…/1.png' is not in .. 1/2/3"
    assert list(short_names([Path.home() / "1.png"]).values()) == ["1.png"]


@pytest.mark.parametrize(
    ("declared", "top", "shows", "is_sharp"),
    [
        ("YES", 60, False, [False, True]),
        ("YES", None, False, [False, False]),
        ("YES", 0, False, [False, False]),
        ("YES", 60, True, [True, True]),
        ("NO", None, False, [True, True]),
    ],
)
def test_declared_text_is_blurred(write_dicom, tmp_path, declared, top, shows, is_sharp):
    pixels = 255 * np.random.default_rng(0).integers(2, size=(300, 400), dtype=np.uint8)
    region = pydicom.Dataset()
    region.RegionSpatialFormat, region.RegionLocationMinX0, region.RegionLocationMinY0 = 1, 0, top
    region.RegionLocationMaxX1, region.RegionLocationMaxY1 = 399, 299
    tags = {"BurnedInAnnotation": declared, "SequenceOfUltrasoundRegions": [region]}
    cache = MemoryCache(ImageReading())
    cache.shows_burned_in = shows
    (shown,) = shown_images(
        [Image(write_dicom(tmp_path / "a", pixels, **tags))], cache, 720
    ).values()
    assert [part.std() > 20 for part in np.split(shown.pixels, [60])] == is_sharp
    assert ("(blurred" in shown.name) == (not all(is_sharp))
