"""A canvas of echo strengths, drawn on in the fetus's own coordinates.

A point is the complex number x + yj. The canvas spans -1 to 1 both ways, and y grows with depth.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SIZE = 224
FLUID, DARK, TISSUE, BRIGHT, MEMBRANE, BONE = 6, 55, 95, 135, 185, 255

Points = NDArray[np.complex128]


class Sketch:
    """Shapes under one random pose: a turn, a zoom, a shift, a slight warp and maybe a mirror."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.image = Image.new("L", (SIZE, SIZE), TISSUE)
        self._draw = ImageDraw.Draw(self.image)
        self._zoom = rng.uniform(0.8, 1.25)
        self._turn = np.exp(1j * rng.uniform(-np.pi, np.pi))
        self._mirrored = rng.random() < 0.5
        self._shift = self.anywhere(0.15) + 0.03j
        self._stretch, self._bend = self.anywhere(0.1), self.anywhere(0.12)

    def anywhere(self, reach: float) -> complex:
        """A random point within `reach` of the centre along each axis."""
        return complex(*self.rng.uniform(-reach, reach, 2))

    def oval(self, centre: complex, rx: float, ry: float, echo: int, tilt: float = 0) -> None:
        outline = centre + _ellipse(rx, ry, 0, 360) * np.exp(1j * np.radians(tilt))
        self._draw.polygon(self._pixels(outline), fill=echo)

    def sac(self, centre: complex, rx: float, ry: float, echo: int, tilt: float = 0) -> None:
        """An oval with a bright wall."""
        self.oval(centre, rx + 0.03, ry + 0.03, MEMBRANE, tilt)
        self.oval(centre, rx, ry, echo, tilt)

    def arc(self, centre: complex, rx: float, ry: float, start: float, stop: float) -> None:
        """A curved bone, from `start` to `stop` degrees clockwise from the x axis."""
        self._stroke(centre + _ellipse(rx, ry, start, stop), 0.055, BONE)

    def line(self, corners: Sequence[complex], width: float, echo: int) -> None:
        points = np.array(corners, dtype=complex)
        for _ in range(2):
            points = np.concatenate([points[:1], _cut_corners(points), points[-1:]])
        self._stroke(points, width, echo)

    def body(self, corners: Sequence[complex], echo: int, skin: int = MEMBRANE) -> None:
        """A rounded shape with an outline."""
        points = np.array(corners, dtype=complex)
        for _ in range(2):
            points = _cut_corners(np.append(points, points[0]))
        self._draw.polygon(self._pixels(points), fill=echo)
        self._stroke(np.append(points, points[0]), 0.025, skin)

    def _stroke(self, points: Points, width: float, echo: int) -> None:
        tangent = np.gradient(points)
        side = 0.5j * width * tangent / np.abs(tangent)
        outline = np.concatenate([points + side, (points - side)[::-1]])
        self._draw.polygon(self._pixels(outline), fill=echo)

    def _pixels(self, points: Points) -> list[float]:
        if self._mirrored:
            points = -points.conj()
        warped = points + self._stretch * points.conj() + self._bend * points**2
        posed = warped * self._zoom * self._turn + self._shift
        return list(((posed + 1 + 1j) * SIZE / 2).view(float).tolist())


def _ellipse(rx: float, ry: float, start: float, stop: float) -> Points:
    angles = np.radians(start + (stop - start) / 32 * np.arange(33))
    return np.asarray(rx * np.cos(angles) + 1j * ry * np.sin(angles))


def _cut_corners(points: Points) -> Points:
    """One round of Chaikin's smoothing."""
    return (points[:-1, None] + np.diff(points)[:, None] * [0.25, 0.75]).ravel()
