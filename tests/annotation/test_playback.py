"""Playback shows the frames that extraction reads, at the same times."""

import io

import av
import numpy as np
import pytest
from PIL import Image

import vidrift
from vidrift.annotation.items import Item
from vidrift.annotation.playback import Player
from vidrift.datasets import Clip
from vidrift.recipe import ReadOptions
from vidrift.video import random_access
from vidrift.video.demuxing import Demuxer

FRAME_COUNT, FPS = 100, 25
ENCODINGS = {
    "a.mp4": ("mp4", "libx264"),
    "a.avi": ("avi", "mpeg4"),
    "a.mpg": ("mpeg", "mpeg2video"),
    "a.wmv": ("asf", "wmv2"),
    "a.ts": ("mpegts", "libx264"),
    "a.h264": ("h264", "libx264"),
}


def render_frame(index):
    """Return an image whose eight columns are the bits of `index`."""
    bits = np.unpackbits(np.uint8(index)) * np.uint8(255)
    return np.ascontiguousarray(np.broadcast_to(bits.repeat(8)[:, None], (32, 64, 3)))


def read_index(rgb):
    return int(np.packbits(np.asarray(rgb)[16, 4::8, 0] > 127)[0])


def write_numbered_video(path):
    container_format, codec = ENCODINGS[path.name]
    with av.open(path, "w", format=container_format) as container:
        options = {"g": "10", "bf": "0" if codec == "wmv2" else "2"}
        stream = container.add_stream(codec, rate=FPS, width=64, height=32, options=options)
        for index in range(FRAME_COUNT):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(render_frame(index))))
        container.mux(stream.encode(None))
    return path


def open_player(path, seconds=FRAME_COUNT / FPS, crop=None, **options):
    item = Item("key", Clip("id", str(path), crop=crop), 0, seconds, seconds)
    return Player(item, ReadOptions(**options))


def decode_frames(frames):
    return [(round(f.start, 3), read_index(Image.open(io.BytesIO(f.jpeg)))) for f in frames]


@pytest.mark.parametrize("name", [*ENCODINGS, "concatenated"])
def test_seeking_and_stepping_match_extraction_without_indexing(tmp_path, monkeypatch, name):
    path = write_numbered_video(tmp_path / (name if name in ENCODINGS else "a.ts"))
    if name == "concatenated":
        path.write_bytes(2 * path.read_bytes())
    expected = [(round(time, 3), read_index(rgb)) for time, rgb in vidrift.read_frames(path)]
    assert [index for _, index in expected[:FRAME_COUNT]] == list(range(FRAME_COUNT))
    monkeypatch.delattr(random_access, "open_source")
    player = open_player(path, expected[-1][0] + 1 / FPS)
    for index in range(len(expected) - 1, -1, -9):
        frames = player.read_frames(expected[index][0] + 0.01, 3)
        assert decode_frames(frames) == expected[index : index + 3]
    player.close()


@pytest.mark.parametrize("name", ["a.avi", "a.h264"])
def test_a_seek_decodes_only_from_a_nearby_keyframe(tmp_path, monkeypatch, name):
    player, packets = open_player(write_numbered_video(tmp_path / name)), []
    player.read_frames(0, 1)
    decode_packet = Demuxer.decode_packet

    def record_packet(demuxer, packet):
        packets.append(packet)
        return decode_packet(demuxer, packet)

    monkeypatch.setattr(Demuxer, "decode_packet", record_packet)
    assert decode_frames(player.read_frames(3, 1)) == [(3, 75)]
    assert len(packets) < FRAME_COUNT / 2
    player.close()


def test_an_image_directory_plays_at_the_given_rate_with_a_stride_and_a_crop(tmp_path):
    for index in range(20):
        padded = np.pad(render_frame(index), [(0, 0), (8, 0), (0, 0)])
        Image.fromarray(padded).save(tmp_path / f"{index}.png")
    player = open_player(tmp_path, 2, crop=(8, 0, 64, 32), frame_rate=10)
    assert decode_frames(player.read_frames(0.5, 9, 0.5)) == [(0.5, 5), (1, 10), (1.5, 15)]
