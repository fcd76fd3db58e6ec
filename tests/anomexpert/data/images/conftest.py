"""Test cards: 64 × 48 pixels in four flat quarters, which survive lossy codecs."""

import av
import numpy as np
import pytest

from anomexpert import ImageReading
from anomexpert.data.images.readers import inspect, read_pictures


class Cards:
    COLOURS = ((0, 0, 0), (120, 120, 120), (200, 30, 30), (30, 30, 200))
    GREYS = (0, 120, 60, 240)

    def __init__(self):
        self.colour, self.grey = self.of(self.COLOURS), self.of(self.GREYS)
        self.loop = np.stack([self.colour] * 12)
        self.loop[:, :24, 32:] = np.arange(0, 240, 20)[:, None, None, None]

    @staticmethod
    def of(quarters):
        values = np.array(quarters, np.uint8)
        return values.reshape(2, 2, *values.shape[1:]).repeat(24, 0).repeat(32, 1)

    @staticmethod
    def read(file):
        reading = ImageReading()
        frames = reading.frames_of(inspect(file).frames)
        return np.stack([np.asarray(each) for each in read_pictures(file, frames, reading)])

    def check(self, file, expected, within=1):
        """`expected` is a card, or the loop, of which 8 frames are read."""
        frames = expected[[0, 2, 3, 5, 6, 8, 9, 11]] if len(expected) == 12 else expected[None]
        found = self.read(file)
        assert found.shape == frames.shape
        centres = np.s_[:, 12::24, 16::32]
        assert found[centres] == pytest.approx(frames[centres].astype(int), abs=within)


@pytest.fixture(scope="session")
def cards():
    return Cards()


@pytest.fixture(scope="session")
def write_clip():
    def write(file, frames, container, codec, pixels="yuv420p", drop=0, **options):
        """`drop` leaves out the first packets, as a lossless cut does."""
        with file.open("wb") as target, av.open(target, "w", container) as clip:
            clip.metadata["title"] = "Muller"
            stream = clip.add_stream(codec, rate=25, options=options)
            stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
            stream.codec_context.pix_fmt = pixels
            source = "rgb24" if frames[0].ndim == 3 else pixels
            pictures = [av.VideoFrame.from_ndarray(frame, format=source) for frame in frames]
            packets = [packet for each in [*pictures, None] for packet in stream.encode(each)]
            clip.mux(packets[drop:])
        return file

    return write
