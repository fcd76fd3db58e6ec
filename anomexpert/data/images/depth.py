"""Scanners put 8, 12 or 16 bits into a 16-bit file without saying which."""

from typing import Any

from numpy.typing import NDArray


def white_level(pixels: NDArray[Any]) -> int:
    """That of the least depth which holds the brightest pixel."""
    brightest = pixels.max()
    return next((white for white in (255, 4095) if brightest <= white), 65535)
