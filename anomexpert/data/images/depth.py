"""Finds the bit depth in use: scanners put 8, 12 or 16 bits into a 16-bit file, unannounced."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Levels(NamedTuple):
    """The stored values that become 0 and 255."""

    black: int
    white: int

    @classmethod
    def of(cls, bits: int, signed: bool = False) -> "Levels":
        black = -(2 ** (bits - 1)) if signed else 0
        return cls(black, black + 2**bits - 1)

    def to_eight_bits(self, pixels: NDArray[Any]) -> NDArray[Any]:
        if self == (0, 255) and pixels.dtype == np.uint8:
            return pixels
        shares = (pixels.astype(np.float32) - self.black) / (self.white - self.black)
        eight_bits: NDArray[Any] = np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
        return eight_bits


def levels_in_use(frames: Iterable[NDArray[Any]], bits: int = 16, signed: bool = False) -> Levels:
    """The levels of the smallest depth that holds all these frames.

    Pass every frame of the file, so that a value becomes the same grey whichever frames are read.
    """
    fitting = [Levels.of(depth, sign) for depth in range(8, bits, 4) for sign in (False, signed)]
    for frame in frames:
        low, high = int(frame.min()), int(frame.max())
        fitting = [levels for levels in fitting if levels.black <= low and high <= levels.white]
        if not fitting:
            return Levels.of(bits, signed)
    return fitting[0]
