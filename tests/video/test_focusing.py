import math
import os
import threading
from pathlib import Path

import av
import numpy as np
import pytest

from tests.video.helpers import assert_rows_equal, collect_steps
from tests.video.scenes import compute_position, render_scene
from vidrift.recipe import Framing, Sampling
from vidrift.video import Chunk, DecodeJob, TrackRequest, frame_picture, read_frames, write_video
from vidrift.video.streams import iter_stream_segments

FRAMING = Framing(32, "squash", focus="motion")
CROP = (10, 4, 176, 100)


def write_scene(path, seconds, fps, scale=1):
    frames = (render_scene(compute_position(i / fps)) for i in range(round(seconds * fps)))
    write_video(path, (frame.repeat(scale, 0).repeat(scale, 1) for frame in frames), fps)
    return str(path)


@pytest.fixture(scope="module")
def scene_video(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene") / "scene.mp4", 24, 7.3)


def decode_steps(pool, path, sampling, *requests):
    """Return (position, time, frames, geometry) for each step, by request key."""
    events = list(pool.decode([DecodeJob(path, requests)], sampling, FRAMING))
    steps = {}
    for key in (request.key for request in requests):
        chunks = [event for event in events if isinstance(event, Chunk) and event.key == key]
        geometry = np.concatenate([chunk.geometry for chunk in chunks])
        steps[key] = [(*s, g) for s, g in zip(collect_steps(events, key), geometry, strict=True)]
    return steps


@pytest.mark.parametrize("sampling", [Sampling("fps", 3), Sampling("fps", 2, 4, segment_steps=4)])
def test_any_part_of_a_video_equals_the_full_pass(pool, scene_video, sampling):
    full = decode_steps(pool, scene_video, sampling, TrackRequest("a"))["a"]
    cropped = decode_steps(pool, scene_video, sampling, TrackRequest("b", crop=CROP))["b"]
    for spans in [((0, 1),), ((2, 4), (17, 18)), ((21, math.inf),)]:
        requests = TrackRequest("a", spans), TrackRequest("b", ((9, 11),), CROP)
        parts = decode_steps(pool, scene_video, sampling, *requests)
        expected = [step for step in full if any(low <= step[0] < high for low, high in spans)]
        assert_rows_equal(parts["a"], expected)
        assert_rows_equal(parts["b"], [step for step in cropped if 9 <= step[0] < 11])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
@pytest.mark.parametrize(
    ("seconds", "fps", "scale", "crop", "sampling"),
    [
        (8, 29.97, 1, None, Sampling("fps", 5)),
        (9, 7.3, 1, CROP, Sampling("fps", 2, 4, segment_steps=4)),
        (20, 1, 1, None, Sampling("fps", 2)),
        (1.5, 10, 5, None, Sampling("every", 2)),
    ],
)
def test_live_stream_equals_extraction(pool, tmp_path, seconds, fps, scale, crop, sampling):
    path = remux_video(write_scene(tmp_path / "scene.mp4", seconds, fps, scale))
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(path.read_bytes(),), daemon=True).start()
    actual = [
        (np.stack([frame.resize(FRAMING, crop) for frame in segment.frames]), geometry)
        for segment in iter_stream_segments(pipe, sampling, crop=crop, has_focus=True)
        for geometry in segment.geometry
    ]
    expected = decode_steps(pool, str(path), sampling, TrackRequest("a", crop=crop))["a"]
    assert_rows_equal(actual, [step[2:] for step in expected])


def remux_video(source):
    path = Path(source).with_suffix(".mkv")
    with av.open(source) as reader, av.open(path, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in reader.demux():
            if packet.size:
                packet.stream = stream
                writer.mux(packet)
    return path


def test_read_frames_returns_the_extracted_pixels_which_show_the_subject(pool, scene_video):
    steps = decode_steps(pool, scene_video, Sampling("fps", 1), TrackRequest("a"))["a"]
    frames = list(read_frames(scene_video, fps=1, start=10, framing=FRAMING))
    assert_rows_equal(frames, [(time, pixels[0]) for _, time, pixels, _ in steps[10:]])
    # The subject is darker than 110, and covers 2% of the full frame.
    assert min((rgb.max(2) < 110).mean() for _, rgb in frames) > 0.25


def test_single_frame_video_gives_the_full_frame(tmp_path):
    path = write_scene(tmp_path / "still.mp4", 0.1, 10)
    expected = list(read_frames(path, framing=Framing(32, "squash")))
    assert_rows_equal(list(read_frames(path, framing=FRAMING)), expected)


@pytest.mark.parametrize("crop", [None, CROP])
def test_show_focus_outlines_the_region_that_the_backbone_receives(scene_video, crop):
    options = {"fps": 1, "start": 12, "end": 13, "crop": crop}
    [(_, outlined)] = read_frames(scene_video, show_focus=True, **options)
    [(_, plain)] = read_frames(scene_video, **options)
    [(_, expected)] = read_frames(scene_video, framing=FRAMING, **options)
    rows, columns = np.nonzero((outlined != plain).any(2))
    region = plain[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    np.testing.assert_array_equal(frame_picture(region, FRAMING), expected)
