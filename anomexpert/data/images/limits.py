"""A small file can unpack to any size, so sizes are checked before anything is decoded."""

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
