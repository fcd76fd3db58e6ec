from itertools import product

import cv2
import numpy as np
import PIL.Image
import pytest

from anomexpert import ImageReading, InputError
from anomexpert.data.images import limits
from anomexpert.data.images.readers import is_one_frame, kind_of, read_pictures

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


@pytest.mark.parametrize("name", ["IMG0001", "a.jpg", "a.dcm", "a.mp4"])
@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "GIF", "JPEG2000", "PPM", "TGA"])
def test_a_still_is_read_whatever_its_name(cards, tmp_path, kind, name):
    PIL.Image.fromarray(cards.colour).save(tmp_path / name, kind, quality=95)
    cards.check(tmp_path / name, cards.colour, within=4)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_an_animation_or_a_stack_is_a_loop(cards, tmp_path, kind):
    first, *others = map(PIL.Image.fromarray, cards.loop)
    first.save(tmp_path / "a.png", kind, save_all=True, append_images=others, lossless=True)
    assert not is_one_frame(tmp_path / "a.png")
    cards.check(tmp_path / "a.png", cards.loop)


def test_a_photograph_s_preview_is_no_frame(cards, tmp_path):
    photograph = PIL.Image.fromarray(cards.colour)
    photograph.save(tmp_path / "a", "MPO", save_all=True, append_images=[photograph.reduce(4)])
    cards.check(tmp_path / "a", cards.colour, within=4)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("alpha", [False, True])
def test_deep_colour_keeps_its_levels(cards, tmp_path, suffix, bits, alpha):
    deep = np.rint(cards.colour[..., ::-1] / 255 * (2**bits - 1)).astype(np.uint16)
    if alpha:
        deep = np.dstack([deep, np.full((48, 64), 65535, np.uint16)])
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), deep)
    cards.check(tmp_path / f"a.{suffix}", cards.colour)


@pytest.mark.parametrize("channels", [0, np.s_[:]])
def test_a_stack_has_one_depth(cards, tmp_path, channels):
    loop = cards.loop[..., channels].copy()
    loop[0] //= 20  # By itself, this page would pass for 8 bits.
    deep = np.rint(loop / 255 * 4095).astype(np.uint16)
    cv2.imwritemulti(str(tmp_path / "a.tif"), list(deep[..., ::-1] if deep.ndim == 4 else deep))
    cards.check(tmp_path / "a.tif", loop)


def test_a_deep_tiff_may_have_white_at_zero(cards, tmp_path):
    inverted = PIL.Image.fromarray(65535 - cards.grey.astype(np.uint16) * 257)
    inverted.save(tmp_path / "a.tif", tiffinfo={262: 0})
    cards.check(tmp_path / "a.tif", cards.grey)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L", "RGB", "I;16"])
def test_transparent_is_black_whatever_lies_under_it(cards, tmp_path, mode):
    hidden = cards.of((255, *cards.GREYS[1:]))
    picture, options = PIL.Image.fromarray(hidden).convert(mode), {}
    if mode.endswith("A"):
        picture.putalpha(PIL.Image.fromarray(cards.of((0, 255, 255, 255))))
    else:
        options["transparency"] = (255, 255, 255) if mode == "RGB" else 255
    picture.save(tmp_path / "a.png", **options)
    cards.check(tmp_path / "a.png", cards.grey, within=0)


@pytest.mark.parametrize("opacity", [0, 1, 127])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_an_opacity_that_was_left_low_darkens_nothing(cards, tmp_path, mode, opacity):
    picture = PIL.Image.fromarray(cards.grey).convert(mode)
    picture.putalpha(opacity)
    picture.save(tmp_path / "a.png")
    cards.check(tmp_path / "a.png", cards.grey)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [8, 12])
@pytest.mark.parametrize(("mark", "rows", "columns"), [(65535, 8, 64), (50000, 1, 5)])
def test_marks_darken_no_deep_file(cards, tmp_path, channels, bits, mark, rows, columns):
    deep = np.rint(cards.grey / 255 * (2**bits - 1)).astype(np.uint16)
    deep[:rows, :columns] = mark
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([deep] * channels))
    cards.check(tmp_path / "a.png", cards.grey)
    assert cards.read(tmp_path / "a.png")[0, 0, 0] == 255


def test_postscript_is_never_run(cards, tmp_path):
    PIL.Image.fromarray(cards.colour).save(tmp_path / "a.png", "EPS")
    with pytest.raises(InputError, match="formats that are read: DICOM, PNG"):
        cards.read(tmp_path / "a.png")


def test_an_animation_has_limits(cards, tmp_path, monkeypatch):
    first, *others = map(PIL.Image.fromarray, cards.loop)
    first.save(tmp_path / "a.gif", save_all=True, append_images=others)
    monkeypatch.setattr(limits, "MAX_ANIMATION_PIXELS", 12 * 64 * 48 - 1)
    with pytest.raises(InputError, match="limit"):
        cards.read(tmp_path / "a.gif")


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_other_data_is_taken_for_no_picture(tmp_path):
    random = np.random.default_rng(0)
    starts = [b"", b"BMI,age\n", b"P1 ", b"\x08\x00", b"\x02\x00", b"\x00\x00\x01", b"G", b"\n\0"]
    alphabets = [np.arange(256), np.array([0, 0, 0, 1, 2, 179, 182]), np.arange(32, 127)]
    for start, alphabet, size in product(starts, alphabets, (0, 300, 20_000)):
        body = random.choice(alphabet, size).astype(np.uint8).tobytes()
        (tmp_path / "data").write_bytes(start + body)
        assert kind_of(tmp_path / "data") is None, (start, alphabet[:7], size)
