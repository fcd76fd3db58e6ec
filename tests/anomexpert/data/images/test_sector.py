import numpy as np
import PIL.Image
import pytest
from PIL import ImageDraw

import anomexpert
from anomexpert import AnomExpert, EncoderConfig
from anomexpert.data.cases import Image
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.readers import ImageReading, read_pictures

CROPPING = ImageReading(crop_to_sector=True)
# The fan reaches from x = 268 to 692, and from y = 100 to 400.
FAN = {"xy": (180, -200, 780, 400), "start": 45, "end": 135}


def frame(background=0, mode="L"):
    """A fan below 200, cut in two by fluid, among white text and a grey scale."""
    inside = PIL.Image.new("L", (960, 540))
    ImageDraw.Draw(inside).pieslice(**FAN, fill=1)
    ImageDraw.Draw(inside).rectangle((0, 220, 960, 270), fill=0)
    speckle = np.random.default_rng(0).integers(40, 200, (540, 960), dtype=np.uint8)
    picture = PIL.Image.fromarray(np.where(inside, speckle, np.uint8(background)))
    draw = ImageDraw.Draw(picture)
    draw.text((760, 20), "DOE, JANE\n12 Hz\nGain 54", fill=255, font_size=20)
    draw.text((280, 110), "Cardiac", fill=255, font_size=20)
    draw.rectangle((10, 50, 30, 400), fill=255)
    return picture.convert(mode), int(np.asarray(inside).sum())


def read(picture, file):
    picture.save(file)
    return np.asarray(next(read_pictures(file, [0], CROPPING)))


@pytest.mark.parametrize(("background", "mode"), [(0, "L"), (16, "L"), (0, "RGB")])
def test_the_sector_stays_and_the_text_goes(tmp_path, background, mode):
    picture, tissue = frame(background, mode)
    pixels = read(picture, tmp_path / "frame.png")
    assert pixels.max() < 200
    assert (pixels >= 40).sum() >= 0.995 * tissue
    assert pixels.shape == pytest.approx((300, 424), abs=45)


@pytest.mark.parametrize("size", [(1, 1), (500, 2), (60, 60)])
@pytest.mark.parametrize("level", [0, 90])
def test_a_picture_with_no_sector_or_no_margin_stays_whole(tmp_path, size, level):
    picture = PIL.Image.new("L", size, level)
    assert np.array_equal(read(picture, tmp_path / "flat.png"), picture)


def test_the_crop_has_its_own_cache_and_travels_with_a_model(tmp_path):
    frame()[0].save(tmp_path / "frame.png")
    model = AnomExpert(class_names=["a", "b"], encoder=EncoderConfig("test_vit", "random", 32))
    model.provenance.reading = CROPPING
    anomexpert.export(model, tmp_path / "export", onnx=False)
    images, brightest = [Image(tmp_path / "frame.png")], []
    for reading in (ImageReading(), anomexpert.load(tmp_path / "export").provenance.reading):
        cache = ImageCache(tmp_path / "cache", reading)
        brightest.append(cache.pixels(images, 224)[cache.keys(images)[0]].max())
    assert brightest[0] == 255 and brightest[1] < 200
