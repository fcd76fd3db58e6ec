"""Video files, one frame at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from anomexpert.errors import InputError, require

VIDEO_SUFFIXES = frozenset(
    {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
)
# Left to guess, FFmpeg would also open a playlist, and with it other files and addresses.
_OPTIONS = {"format_whitelist": "asf,avi,matroska,mov,mpeg,mpegvideo"}


def measure(file: Path, most_frames: int) -> tuple[int, int, int]:
    """Width, height and frames. Counting stops once it is past `most_frames`."""
    with av.open(file, options=_OPTIONS) as container:
        require(container.streams.video, "it has no video stream")
        stream, frames = container.streams.video[0], 0
        # The count in the header is missing from some containers, and wrong in a trimmed clip.
        for packet in container.demux(stream):
            require(not packet.is_corrupt, "it is damaged or cut short")
            frames += bool(packet.size) and not packet.is_discard
            if frames > most_frames:
                break
        require(frames, "it has no frames")
        return stream.width, stream.height, frames


def read_frames(file: Path, frames: Sequence[int]) -> Iterator[NDArray[Any]]:
    """Upright uint8 RGB arrays of these frames, which are in rising order."""
    wanted = list(frames)
    with av.open(file, options=_OPTIONS) as container:
        for number, frame in enumerate(container.decode(video=0)):
            if number == wanted[0]:
                yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                del wanted[0]
                if not wanted:
                    return
    raise InputError(f"it ends before frame {wanted[0]}")
