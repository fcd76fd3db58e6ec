"""A mask marks the same lesion however it was saved, or is refused with the cause."""

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage

from anomexpert import ImageReading, InputError
from anomexpert.data.cases import Image
from anomexpert.data.images import stills
from anomexpert.data.images.cache import MemoryCache
from anomexpert.data.images.outlines import box_in, outlined, read_outline

HEIGHT, WIDTH = 120, 160


def ellipse(x=60, y=50, radius=20):
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    return np.hypot((columns - x) / 1.4, rows - y) < radius


def edge_of(lesion, width):
    return lesion & ~ndimage.binary_erosion(lesion, iterations=width, border_value=1)


def painted(lesion, inside, outside):
    chosen = lesion[..., None] if np.ndim(inside) else lesion
    return np.where(chosen, inside, outside).astype(np.uint8)


def with_ignored_margin(lesion):
    numbers = painted(lesion, 1, 0)
    numbers[ndimage.binary_dilation(lesion, iterations=3) & ~lesion] = 255
    numbers[~lesion & ~ellipse(80, 60, 55)] = 255
    return numbers


def with_palette(numbers):
    picture = PIL.Image.fromarray(numbers)
    picture.putpalette([0, 0, 0, 128, 0, 0] + [224, 224, 192] * 254)
    return picture


STYLES = {
    "white": lambda lesion: painted(lesion, 255, 0),
    "ones": lambda lesion: painted(lesion, 1, 0),
    "classes 1 and 20": lambda lesion: painted(lesion, 1, 0) * painted(ellipse(), 20, 1),
    "16 bits": lambda lesion: lesion.astype(np.uint16),
    "floating point.tif": lambda lesion: lesion.astype(np.float32),
    "NaN outside.tif": lambda lesion: np.where(lesion, 1, np.nan).astype(np.float32),
    "one bit": lambda lesion: lesion,
    "black on white": lambda lesion: painted(lesion, 0, 255),
    "yellow on purple": lambda lesion: painted(lesion, (253, 231, 36), (68, 1, 84)),
    "yellow on purple.jpg": lambda lesion: painted(lesion, (253, 231, 36), (68, 1, 84)),
    "white.jpg": lambda lesion: painted(lesion, 255, 0),
    "ignore": with_ignored_margin,
    "ignore in a palette": lambda lesion: with_palette(with_ignored_margin(lesion)),
    "black in alpha": lambda lesion: painted(lesion, (0, 0, 0, 255), (0, 0, 0, 0)),
    "white in alpha": lambda lesion: painted(lesion, (255, 255, 255, 90), (255, 255, 255, 0)),
    "thin outline": lambda lesion: painted(edge_of(lesion, 1), 255, 0),
    "red outline": lambda lesion: painted(edge_of(lesion, 3), (255, 0, 0), (255, 255, 255)),
}


@pytest.fixture
def masked(tmp_path):
    """An image with this mask: pixels, a picture, or a sheet's cell."""
    PIL.Image.new("L", (WIDTH, HEIGHT)).save(tmp_path / "scan.png")

    def image(mask, name="mask"):
        if isinstance(mask, str):
            return Image(tmp_path / "scan.png", mask=box_in(mask) or tmp_path / mask)
        file = tmp_path / (name if "." in name else f"{name}.png")
        (PIL.Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask).save(file)
        return Image(tmp_path / "scan.png", mask=file)

    return image


def inside(image):
    return read_outline(image, *MemoryCache(ImageReading()).views([image]))


@pytest.mark.parametrize("style", STYLES)
def test_every_style_marks_the_same_lesions(masked, style):
    random = np.random.default_rng(0)
    lesions = [ellipse(*random.integers((30, 30, 9), (130, 90, 22))) for _ in range(4)]
    at_the_edge, two = ellipse(x=8), ellipse(30, 30, 12) | ellipse(120, 90, 15)
    for number, lesion in enumerate([*lesions, at_the_edge, two]):
        wrong = inside(masked(STYLES[style](lesion), f"{number} {style}")) != lesion
        if style.endswith(".jpg"):  # Its edges are blurred.
            wrong &= ~ndimage.binary_dilation(edge_of(lesion, 1), iterations=3)
        assert not wrong.any()


def test_a_thick_ring_keeps_its_hole(masked):
    wall = ellipse(radius=30) & ~ellipse(radius=21)
    assert (inside(masked(painted(wall, 255, 0))) == wall).all()


@pytest.mark.parametrize("colour", [(0, 0, 0), (68, 1, 84), (0, 0, 0, 0)])
def test_a_mask_of_one_colour_marks_nothing(masked, colour):
    image = masked(painted(ellipse(), colour, colour))
    assert outlined([image], MemoryCache(ImageReading())) == []


def test_what_cannot_be_read_as_meant_is_refused(masked, tmp_path):
    for name in ("a.seg.nrrd", "a.nii.gz", "a.json"):
        (tmp_path / name).write_bytes(b"NRRD0004\n")
    frames = [PIL.Image.fromarray(painted(ellipse(), value, 0)) for value in (0, 255)]
    frames[0].save(tmp_path / "stack.tif", save_all=True, append_images=frames[1:])
    open_outline = edge_of(ellipse(), 1) & ~ellipse(88, 50, 5)
    scan = np.random.default_rng(0).integers(0, 120, (HEIGHT, WIDTH))
    mixed = [masked(with_ignored_margin(ellipse())), masked(painted(ellipse(), 255, 0), "white")]
    for images, cause in [
        ([masked("0.31 0.33 0.2 0.27")], "'0.31 0.33 0.2 0.27', which seems to be in fractions"),
        ([masked("[.7, .6, 1.0, .6]")], "in fractions"),
        ([masked("a.seg.nrrd")], "its format, NRRD,"),
        ([masked("a.nii.gz")], "its format, NIfTI,"),
        ([masked("a.json")], "its format, .json,"),
        ([masked("stack.tif")], "it has 2 frames"),
        ([masked(painted(open_outline, 255, 0), "open")], "enclose nothing"),
        ([masked(painted(edge_of(ellipse(), 2), 255, scan), "drawn")], "shades of a scan"),
        ([mixed[0], Image(mixed[0].mask, mask=mixed[1].mask)], "holds only 0 and 255"),
    ]:
        with pytest.raises(InputError, match=cause):
            outlined(images, MemoryCache(ImageReading()))


def test_a_mask_is_decoded_once_unless_it_changes(masked, monkeypatch):
    decoded, as_stored = [], stills.as_stored
    monkeypatch.setattr(stills, "as_stored", lambda file: decoded.append(file) or as_stored(file))
    image = masked(painted(ellipse(), 255, 0))
    assert outlined([image], MemoryCache(ImageReading())) == [image]
    assert (inside(image) == ellipse()).all()
    assert len(decoded) == 1
    assert (inside(masked(painted(ellipse(radius=9), 255, 0))) == ellipse(radius=9)).all()
