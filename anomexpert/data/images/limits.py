"""A small file can unpack to any size, so sizes are checked before anything is decoded."""

from collections.abc import Callable
from typing import Any, BinaryIO

from anomexpert.errors import require

MAX_PIXELS = 64_000_000
MAX_FRAMES = 100_000
# To reach a frame of a video or an animation, all before it are decoded.
MAX_VIDEO_PIXELS = 250_000_000_000
MAX_ANIMATION_PIXELS = 5_000_000_000
MAX_ANIMATION_FRAMES = 10_000
MAX_INFLATED_BYTES = 500_000_000
MAX_FRAGMENTS = 200_000
MAX_HEADER_READS = 300_000


def require_size(width: int, height: int) -> None:
    require(
        width * height <= MAX_PIXELS,
        f"it has {width} × {height} pixels, and the limit is {MAX_PIXELS:,}",
    )


def require_frames(frames: int, limit: int = MAX_FRAMES) -> None:
    require(0 < frames <= limit, too_many_frames(limit))


def too_many_frames(limit: int) -> str:
    return f"its number of frames is not within the limit, {limit:,}"


def require_total(pixels: int, limit: int) -> None:
    require(pixels <= limit, f"its frames together have more pixels than the limit, {limit:,}")


class LimitedStream:
    """A stream that raises `refusal` after a number of reads, or once `within_limit` is false.

    Parsers accept any number of tiny parts, such as the zeros that a failed copy leaves.
    """

    def __init__(
        self,
        stream: BinaryIO,
        reads: float = MAX_HEADER_READS,
        refusal: str = "its header is damaged, or has more elements than the limit",
    ) -> None:
        self._stream, self.reads_left, self.refusal = stream, reads, refusal
        self.within_limit: Callable[[], bool] = lambda: True

    def read(self, size: int = -1) -> bytes:
        self.reads_left -= 1
        require(self.reads_left >= 0 and self.within_limit(), self.refusal)
        return self._stream.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
