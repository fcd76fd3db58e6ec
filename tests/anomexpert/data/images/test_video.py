import struct

import numpy as np
import PIL.Image
import pytest

from anomexpert import InputError
from anomexpert.data.images import limits
from anomexpert.data.images.readers import inspect, kind_of

FINE = {"qmin": "1", "qmax": "1"}


@pytest.mark.parametrize(
    ("name", "container", "codec", "pixels"),
    [
        ("loop.ts", "mpegts", "libx264", "yuv420p"),
        ("transport-stream.mp4", "mpegts", "mpeg2video", "yuv420p"),
        ("CLIP0001", "mp4", "libx264", "yuv420p"),
        ("loop%d.jpg", "avi", "mpeg4", "yuv420p"),
        ("loop.dcm", "matroska", "ffv1", "yuv444p"),
        ("M\udcfcller.flv", "flv", "flv", "yuv420p"),
        ("loop.264", "h264", "libx264", "yuv420p"),
        ("loop.mjpeg", "mjpeg", "mjpeg", "yuvj420p"),
    ],
)
def test_a_video_is_read_whatever_its_name(
    cards, write_clip, tmp_path, name, container, codec, pixels
):
    file = write_clip(tmp_path / name, cards.loop, container, codec, pixels, **FINE)
    cards.check(file, cards.loop, within=4)


# The matrices of ISO 14496-12 as (a, b, c, d), where y grows downwards.
@pytest.mark.parametrize(
    ("matrix", "quarters"),
    [
        ((1, 0, 0, 1), (0, 1, 2, 3)),
        ((-1, 0, 0, 1), (1, 0, 3, 2)),
        ((1, 0, 0, -1), (2, 3, 0, 1)),
        ((-1, 0, 0, -1), (3, 2, 1, 0)),
        ((0, 1, -1, 0), (2, 0, 3, 1)),
        ((0, -1, 1, 0), (1, 3, 0, 2)),
        ((0, 1, 1, 0), (0, 2, 1, 3)),
        ((0, -1, -1, 0), (3, 1, 2, 0)),
    ],
)
def test_a_video_is_read_as_a_player_shows_it(cards, write_clip, tmp_path, matrix, quarters):
    def packed(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    file = write_clip(tmp_path / "clip.mp4", [cards.colour], "mp4", "libx264")
    before, _, after = file.read_bytes().rpartition(packed(1, 0, 0, 1))
    file.write_bytes(before + packed(*matrix) + after)
    (picture,) = cards.read(file)
    corners = picture[[4, 4, -4, -4], [4, -4, 4, -4]]
    assert corners == pytest.approx(np.array(cards.COLOURS)[list(quarters)], abs=8)
    assert picture.shape[:2] == ((48, 64) if matrix[0] else (64, 48))


def test_a_title_need_not_be_utf_8(cards, write_clip, tmp_path):
    file = write_clip(tmp_path / "a.avi", cards.loop, "avi", "mpeg4", **FINE)
    assert b"Muller" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"Muller", b"M\xfcller"))
    cards.check(file, cards.loop, within=4)


@pytest.mark.parametrize(
    ("container", "codec"), [("mp4", "libx264"), ("avi", "mpeg4"), ("matroska", "mpeg2video")]
)
def test_what_a_cut_leaves_before_its_key_frame_is_no_frame(
    cards, write_clip, tmp_path, container, codec
):
    frames = [*[cards.loop[0]] * 12, *cards.loop]
    keys = {
        "g": "12",
        "keyint_min": "12",
        "bf": "0",
        "sc_threshold": "0" if "264" in codec else "1000000000",
    }
    file = write_clip(tmp_path / "cut", frames, container, codec, drop=6, **keys, **FINE)
    assert inspect(file).frames == 12
    cards.check(file, cards.loop, within=4)


def test_deep_grey_video_keeps_its_levels(cards, write_clip, tmp_path):
    grey = cards.loop[..., 0]
    deep = np.rint(grey / 255 * 4095).astype(np.uint16)
    cards.check(write_clip(tmp_path / "a.mkv", deep, "matroska", "ffv1", "gray16le"), grey)


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile a.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(cards, write_clip, tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "a.ts", cards.loop, "mpegts", "libx264")
    (tmp_path / "list.m3u8").write_text(text)
    assert kind_of(tmp_path / "list.m3u8") is None


def test_a_document_with_pictures_inside_is_no_video(cards, tmp_path):
    first, *others = map(PIL.Image.fromarray, cards.loop)
    first.save(tmp_path / "report.pdf", save_all=True, append_images=others)
    assert kind_of(tmp_path / "report.pdf") is None


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_PIXELS", 64 * 48 - 1), ("MAX_VIDEO_PIXELS", 12 * 64 * 48 - 1)]
)
def test_limits(cards, write_clip, tmp_path, monkeypatch, limit, value):
    file = write_clip(tmp_path / "a.mp4", cards.loop, "mp4", "libx264")
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match="limit"):
        inspect(file)
