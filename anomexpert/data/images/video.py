"""What FFmpeg reads, one frame at a time."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideData
from av.stream import Disposition
from numpy.typing import NDArray

from anomexpert.data.images import limits
from anomexpert.data.images.depth import levels_in_use
from anomexpert.errors import InputError, require

Source = Path | bytes
# Without this list, FFmpeg would also open a playlist, and with it other files and addresses. It
# would also draw a text file as a picture.
_FORMATS = (
    "asf,avi,cine,dirac,dnxhd,dv,flv,gxf,h264,hevc,ivf,m4v,matroska,mov,mpeg,"
    "mpegts,mpegvideo,mpjpeg,mxf,nut,obu,ogg,rm,ser,swf,vc1,vvc,wtv,yuv4mpegpipe,"
    "dpx_pipe,pam_pipe,xwd_pipe"
)
_DECODING = {"max_pixels": str(limits.MAX_PIXELS)}
# FFmpeg finds a stream anywhere in a file, also inside a PDF or an archive.
_WRAPPERS = ((0, b"%PDF"), (0, b"PK\x03\x04"), (0, b"Rar!"), (0, b"7z\xbc\xaf"), (257, b"ustar"))
# These streams are the cover of a sound file, and one tile of a HEIC photograph.
_NO_VIDEO = Disposition.attached_pic | Disposition.dependent


def is_video(file: Path) -> bool:
    try:
        with _opened(file) as (_, stream):
            # In other data FFmpeg may find what starts like a stream, but it finds no size.
            return bool(stream.codec_context.width)
    except (av.FFmpegError, InputError, OSError):
        return False


def count_packets(source: Source) -> int:
    """An upper bound of the number of frames. It needs no decoding, so the limits use it."""
    with _opened(source) as (container, stream):
        limits.require_size(stream.codec_context.width, stream.codec_context.height)
        packets = 0
        for packet in container.demux(stream):
            require(not packet.is_corrupt, "it is damaged or cut short")
            if packet.size and not packet.is_discard:
                packets += 1
                limits.require_frames(packets)
        require(packets, "it has no frames")
        limits.require_total(
            packets * stream.codec_context.width * stream.codec_context.height,
            limits.MAX_VIDEO_PIXELS,
        )
        return packets


def count_frames(source: Source) -> int:
    """Count by decoding: a header's count is often wrong, and not every packet is a frame."""
    frames = sum(1 for _ in _decoded(source))
    require(frames, "it has no frame that can be decoded")
    return frames


def read_frames(source: Source, frames: Sequence[int]) -> Iterator[NDArray[Any]]:
    """Upright uint8 grey or RGB arrays of these frames, which are in rising order."""
    wanted, levels = list(frames), None
    for number, frame in enumerate(_decoded(source)):
        if number != wanted[0]:
            continue
        if frame.format.name.startswith("gray16"):
            levels = levels or levels_in_use(each.to_ndarray() for each in _decoded(source))
            pixels = levels.to_eight_bits(frame.to_ndarray())
        else:
            pixels = frame.to_ndarray(format="rgb24")
        yield _as_displayed(pixels, frame)
        del wanted[0]
        if not wanted:
            return
    raise InputError(f"it ends before frame {wanted[0]}")


def _as_displayed(pixels: NDArray[Any], frame: av.VideoFrame) -> NDArray[Any]:
    """The display matrix takes the point (x, y) to (a x + c y, b x + d y), so it can mirror."""
    matrix = frame.side_data.get(SideData.DISPLAYMATRIX)
    if matrix is None:
        return pixels
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    rightwards, downwards = a, d
    if abs(b) > abs(a):
        pixels, rightwards, downwards = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if downwards < 0 else 1, :: -1 if rightwards < 0 else 1]


def _decoded(source: Source) -> Iterator[av.VideoFrame]:
    count_packets(source)
    with _opened(source) as (container, stream):
        stream.codec_context.options = dict(_DECODING)
        # A cut video may have packets before its first key frame. Some decoders paint those grey.
        packets = dropwhile(lambda packet: not packet.is_keyframe, container.demux(stream))
        try:
            for packet in packets:
                for frame in stream.decode(packet):
                    require(not frame.is_corrupt, "it has a damaged frame")
                    yield frame
        except av.FFmpegError as error:
            raise InputError(
                f"its {stream.codec_context.name} video is damaged, or has more pixels than the "
                f"limit, {limits.MAX_PIXELS:,} ({error.strerror})"
            ) from error


@contextmanager
def _opened(source: Source) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    with io.BytesIO(source) if isinstance(source, bytes) else io.FileIO(source) as data:
        # FFmpeg would choose by the suffix, and take "%d" in a name for a series of files.
        data.name = ""
        start = data.read(512)
        data.seek(0)
        require(not any(start.startswith(mark, at) for at, mark in _WRAPPERS), "it is not a video")
        # If FFmpeg could guess this format, it would accept any file that has two JPEGs inside.
        demuxer = "mjpeg" if start.startswith(b"\xff\xd8\xff") else None
        options = {"format_whitelist": demuxer or _FORMATS, "protocol_whitelist": "none"}
        # Opening a file decodes its first frames, so the limit on pixels holds here too.
        with av.open(data, "r", demuxer, _DECODING, container_options=options) as container:
            streams = [each for each in container.streams.video if not each.disposition & _NO_VIDEO]
            require(streams, "it has no video stream")
            require(streams[0].codec_context, "nothing here decodes its video")
            yield container, streams[0]
