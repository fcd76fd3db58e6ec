import numpy as np
import PIL.Image
import pytest

from anomexpert import ImageReading, InputError
from anomexpert.data.images.readers import read_pictures

RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)


def saved(file, pixels, **options):
    PIL.Image.fromarray(pixels).save(file, **options)
    return np.asarray(next(read_pictures(file, [0], ImageReading())))


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_grey_has_one_channel_and_colour_three(tmp_path, suffix):
    colour = np.dstack([RAMP, RAMP, 255 - RAMP])
    assert np.array_equal(saved(tmp_path / f"a.{suffix}", np.dstack([RAMP] * 3)), RAMP)
    assert np.array_equal(saved(tmp_path / f"b.{suffix}", colour), colour)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_deep_files_keep_their_grey_levels(tmp_path, suffix, bits):
    deep = np.rint(RAMP / 255 * (2**bits - 1)).astype(np.uint16)
    assert np.array_equal(saved(tmp_path / f"a.{suffix}", deep), RAMP)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    upright = saved(tmp_path / f"a.{suffix}", RAMP, exif=exif)
    assert upright == pytest.approx(np.rot90(RAMP, -1).astype(int), abs=6)


def test_what_would_be_misread_is_refused(tmp_path):
    with pytest.raises(InputError, match="floating-point"):
        saved(tmp_path / "a.tif", RAMP.astype(np.float32))
    with pytest.raises(InputError, match="several pages"):
        saved(tmp_path / "b.tif", RAMP, append_images=[PIL.Image.fromarray(RAMP.T)], save_all=True)
    with pytest.raises(InputError, match="limit"):
        saved(tmp_path / "c.png", np.zeros((8001, 8000), bool))
