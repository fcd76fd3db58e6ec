"""Finds the bit depth in use: scanners put 8, 12 or 16 bits into a 16-bit file, unannounced."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Calipers and text can be drawn at any brightness, and cover at most this share of a scan.
_SHARE_OF_MARKS = 0.01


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
    """The levels of the smallest depth that holds all these frames, except for marks on them.

    Pass every frame of the file, so that a value becomes the same grey whichever frames are read.
    """
    fitting = [Levels.of(depth, sign) for depth in range(8, bits, 4) for sign in (False, signed)]
    for frame in frames:
        fitting = [levels for levels in fitting if holds(levels, frame, bits)]
        if not fitting:
            return Levels.of(bits, signed)
    return fitting[0]


def holds(levels: Levels, frame: NDArray[Any], bits: int) -> bool:
    """Whether only marks lie outside: the pure white of a greater depth, and a few other pixels."""
    depths = range(12, bits + 1, 4)
    whites = [Levels.of(depth, signed).white for depth in depths for signed in (False, True)]
    too_bright = np.count_nonzero(~np.isin(frame[frame > levels.white], whites))
    are_few = too_bright <= _SHARE_OF_MARKS * np.count_nonzero(frame)
    return bool(are_few and frame.min() >= levels.black)
