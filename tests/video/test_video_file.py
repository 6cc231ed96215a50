import shutil
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import pytest

from tests.video.helpers import (
    EVERY_FRAME,
    SQUASH_48,
    assert_rows_equal,
    collect_steps,
    encode_video,
    make_job,
    read_frame_indices,
)
from tests.video.make_videos import VIDEO_SPECS, decode_frame_index, render_frame
from vidrift.errors import VideoError
from vidrift.recipe import Framing, Sampling
from vidrift.video import DecodeFailure, frame_picture, read_frames

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*cut_short.mp4 is truncated")
PLAYABLE = [spec.name for spec in VIDEO_SPECS] + ["cut_short.mp4"]


@pytest.mark.parametrize("name", PLAYABLE)
def test_read_frames_matches_the_ground_truth(video_corpus, name):
    directory, ground_truth = video_corpus
    times, frames = zip(*read_frames(directory / name), strict=True)
    assert [decode_frame_index(rgb) for rgb in frames] == ground_truth[name]["frames"]
    assert times == pytest.approx(ground_truth[name]["times"], abs=0.001)
    assert frames[0].shape[1] / frames[0].shape[0] == pytest.approx(
        ground_truth[name]["aspect"], 0.005
    )
    assert read_frame_indices(directory / name, every=37) == ground_truth[name]["frames"][::37]


@pytest.mark.parametrize(
    "options", [{"fps": 3}, {"frames": 5}, {"segments": 2, "segment_length": 3}], ids=str
)
def test_pool_output_equals_read_frames_output(video_corpus, pool, options):
    directory, ground_truth = video_corpus
    jobs = [make_job(directory / name, name) for name in PLAYABLE]
    events = list(pool.decode(jobs, Sampling.from_options(**options), SQUASH_48))
    for name in PLAYABLE:
        times, frames = zip(*read_frames(directory / name, **options), strict=True)
        resized = np.concatenate([step[2] for step in collect_steps(events, name)])
        assert np.array_equal(resized, [frame_picture(rgb, SQUASH_48) for rgb in frames]), name
        time_by_index = dict(
            zip(ground_truth[name]["frames"], ground_truth[name]["times"], strict=True)
        )
        expected_times = [time_by_index[decode_frame_index(rgb)] for rgb in resized]
        assert times == pytest.approx(expected_times, abs=0.001), name
    assert {e.key for e in events if getattr(e, "cut_short", False)} == {"cut_short.mp4"}


def test_probe_returns_the_aspect_ratio_and_duration(video_corpus, pool):
    directory, ground_truth = video_corpus
    infos = pool.probe([directory / spec.name for spec in VIDEO_SPECS])
    for spec, info in zip(VIDEO_SPECS, infos, strict=True):
        assert info.width / info.height == pytest.approx(spec.aspect, 0.005), spec.name
        assert info.duration == pytest.approx(ground_truth[spec.name]["times"][-1], abs=0.25), (
            spec.name
        )


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("bad_empty.mp4", "empty"),
        ("bad_text.mp4", "not a video"),
        ("bad_no_index.mp4", "index is missing"),
        ("bad_audio_only.mp4", "no video stream"),
        ("absent.mp4", "No such file"),
    ],
)
def test_read_probe_and_decode_report_the_same_error(video_corpus, pool, name, reason):
    path = video_corpus[0] / name
    with pytest.raises(VideoError, match=reason) as error_info:
        list(read_frames(path))
    assert "\n" not in str(error_info.value)
    assert str(pool.probe([path])[0]) == str(error_info.value)
    job = make_job(path)
    assert list(pool.decode([job], Sampling(), SQUASH_48)) == [
        DecodeFailure(job, ("clip",), error_info.value.reason)
    ]


X264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p -g 24"
ENCODER_OPTIONS = {
    "b_frames.avi": X264,
    "long_gop.flv": X264,
    "raw.h264": X264,
    "open_gop.ts": f"{X264} -x264-params open-gop=1:b-adapt=0",
    "intra_refresh.mkv": f"{X264} -x264-params intra-refresh=1",
    "open_gop.mkv": "-c:v libx265 -preset ultrafast -pix_fmt yuv420p -x265-params keyint=24",
    "mpeg4.mp4": "-c:v mpeg4 -q:v 3 -bf 2",
    "mpeg2.ts": "-c:v mpeg2video -q:v 3 -bf 2",
    "mpeg1.avi": "-c:v mpeg1video -q:v 3 -bf 2",
    "lossless.mkv": "-c:v ffv1",
}


@pytest.mark.parametrize("name", ENCODER_OPTIONS)
def test_seeking_equals_sequential_decoding_for_other_codecs(tmp_path, monkeypatch, name):
    # The frame buffer overflows, as it does for a long file.
    monkeypatch.setattr("vidrift.video.video_file.MAX_BUFFER_BYTES", 10**6)
    fps = 30000 / 1001
    path = encode_video(tmp_path / name, map(render_frame, range(200)), ENCODER_OPTIONS[name], fps)
    all_frames = list(read_frames(path))
    assert [decode_frame_index(rgb) for _, rgb in all_frames] == list(range(200))
    assert [seconds for seconds, _ in all_frames] == pytest.approx(np.arange(200) / fps, abs=0.001)
    assert_rows_equal(list(read_frames(path, fps=fps)), all_frames)
    assert_rows_equal(list(read_frames(path, every=95)), all_frames[::95])
    assert_rows_equal(list(read_frames(path, start=6)), all_frames[180:])


@pytest.mark.parametrize(
    "name", ["h264.mkv", "h264.ts", "xvid.avi", "sorenson.flv", "h264_fragmented.mp4", "vp9.webm"]
)
def test_truncated_file_yields_decodable_frames_and_warns(video_corpus, tmp_path, name):
    data = (video_corpus[0] / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 7 // 10])
    with pytest.warns(UserWarning, match="truncated or corrupt"):
        indices = read_frame_indices(tmp_path / name)
    assert 20 < len(indices) < 100
    assert indices[:-3] == list(range(len(indices) - 3))


def test_corrupt_packet_is_flagged_and_preserves_frame_indices(counter_video, tmp_path, pool):
    with av.open(counter_video) as container:
        packet = [packet for packet in container.demux(video=0) if packet.size][120]
    data = bytearray(Path(counter_video).read_bytes())
    data[packet.pos + 5 : packet.pos + packet.size] = b"\xff" * (packet.size - 5)
    (tmp_path / "corrupt.mp4").write_bytes(data)
    events = list(pool.decode([make_job(tmp_path / "corrupt.mp4")], EVERY_FRAME, SQUASH_48))
    frames = [step[2][0] for step in collect_steps(events)]
    assert [decode_frame_index(rgb) for rgb in frames[150:]] == list(range(150, 250))
    assert events[-2].cut_short


def test_concatenated_transport_streams_get_continuous_timestamps(video_corpus, tmp_path):
    (tmp_path / "joined.ts").write_bytes((video_corpus[0] / "h264.ts").read_bytes() * 2)
    times, frames = zip(*read_frames(tmp_path / "joined.ts"), strict=True)
    assert [decode_frame_index(rgb) for rgb in frames] == [*range(100)] * 2
    assert times == pytest.approx(np.arange(200) / 25)


def test_frames_before_the_first_keyframe_are_skipped(video_corpus, tmp_path):
    (tmp_path / "late.ts").write_bytes((video_corpus[0] / "h264.ts").read_bytes()[188 * 20 :])
    assert read_frame_indices(tmp_path / "late.ts") == list(range(24, 100))


def test_longer_audio_stream_is_not_reported_as_truncation(tmp_path):
    audio_options = "-f lavfi -i sine=duration=3 -c:a aac"
    path = encode_video(
        tmp_path / "audio.mkv", map(render_frame, range(10)), f"{audio_options} {X264}"
    )
    assert read_frame_indices(path) == list(range(10))


@pytest.mark.parametrize("name", ["pipe:0", "concat:a.mp4|b.mp4", "-", "take%03d.mp4"])
def test_path_is_never_parsed_as_a_protocol_or_pattern(
    counter_video, tmp_path, monkeypatch, pool, name
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(counter_video, name)
    assert read_frame_indices(name, every=100) == [0, 100, 200]
    assert pool.probe([name])[0].duration == 10


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile other.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:10\n#EXTINF:10,\nother.mp4\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_playlists_and_concat_scripts_are_rejected(counter_video, tmp_path, script, name):
    shutil.copy(counter_video, tmp_path / "other.mp4")
    (tmp_path / name).write_text(script)
    with pytest.raises(VideoError, match="not a video"):
        list(read_frames(tmp_path / name))


def test_probe_rejects_files_that_exceed_the_limits(tmp_path, pool):
    wide_path = encode_video(
        tmp_path / "wide.mkv", np.zeros((1, 2, 16400, 3), np.uint8), "-c:v ffv1"
    )
    long_path = encode_video(
        tmp_path / "long.mkv", [render_frame(0)] * 400, "-c:v mjpeg -s 16x16", "1/1000"
    )
    reasons = [error.reason for error in pool.probe([wide_path, long_path])]
    assert "16400x2 exceeds the limit of 16,384 pixels" in reasons[0]
    assert "111.1 hours exceeds 100 hours" in reasons[1]


def test_decord_and_pyav_return_equal_pixels_on_real_clips(shared_data, pool):
    framing = Framing(preprocessing=1)  # later versions use decord only up to 640x480
    mp4_paths = sorted(shared_data.glob("surveillance/*.mp4"))[3:9]
    avi_paths = sorted(shared_data.glob("*/*/*.avi"))[::70]
    events = list(
        pool.decode([make_job(p, str(p)) for p in mp4_paths + avi_paths], Sampling(), framing)
    )
    decoders = {(e.job.path[-3:], e.decoder) for e in events if hasattr(e, "decoder")}
    assert decoders == {("mp4", "decord" if find_spec("decord") else "pyav"), ("avi", "pyav")}
    for path in mp4_paths + avi_paths:
        expected = [(t, frame_picture(rgb, framing)[None]) for t, rgb in read_frames(path, fps=5)]
        assert_rows_equal([step[1:] for step in collect_steps(events, str(path))], expected)


def test_non_utf8_metadata_is_ignored(tmp_path):
    path = encode_video(
        tmp_path / "titled.avi", [render_frame(5)], "-c:v mpeg4 -metadata title=cafe_noir"
    )
    path.write_bytes(path.read_bytes().replace(b"cafe_noir", b"caf\xe9_noir"))
    assert read_frame_indices(path) == [5]
