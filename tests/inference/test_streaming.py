import json
import signal
import subprocess
import sys
import threading

import av
import numpy as np
import pytest

from tests.inference.helpers import get_score_matrix, write_scene_video
from vidrift import load_model, read_frames
from vidrift.errors import VideoError
from vidrift.recipe import Sampling
from vidrift.video.streams import MAX_QUEUED_STEPS, drop_stale_items, iter_stream_steps


@pytest.mark.parametrize("head", ["mean", "esn-ridge"])
def test_the_last_step_of_a_stream_has_the_scores_of_the_clip(color_run, head):
    model, video = (
        load_model(color_run.run, head, precision="fp32"),
        color_run.root / "videos/red/2.mp4",
    )
    steps = list(model.watch(video, window=60))
    assert [step.seconds for step in steps] == pytest.approx(np.arange(10) / 5)
    assert steps[-1].dropped == 0
    assert get_score_matrix([steps[-1].prediction]) == pytest.approx(
        get_score_matrix([model.predict(video)]), rel=0.02
    )


@pytest.mark.parametrize("head", ["mean", "esn-ridge"])
def test_a_stream_ignores_steps_outside_the_window(color_run, tmp_path, head):
    video = write_scene_video(tmp_path / "both.mp4", 8, [("red", 0, 6), ("blue", 6, 8)], 60)
    labels = [step.prediction.label for step in load_model(color_run.run, head).watch(video)]
    assert (set(labels[:30]), set(labels[-3:])) == ({"red"}, {"blue"})


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling("every", 3),
        Sampling("every", 2, 3, 2),
        Sampling("fps", 3, 4),
        Sampling("fps", 15, 2),
    ],
)
def test_stream_segments_match_read_frames(color_run, sampling):
    video, options = color_run.root / "videos/red/2.mp4", {sampling.mode: sampling.amount}
    expected = read_frames(
        video, **options, segment_length=sampling.length, segment_stride=sampling.stride
    )
    frames = [frame.to_rgb() for _, step in iter_stream_steps(video, sampling) for frame in step]
    assert len(frames) >= 7
    assert np.array_equal(frames, [rgb for _, rgb in expected][: len(frames)])


def test_a_slow_consumer_receives_the_newest_items_and_never_blocks_the_producer():
    first_consumed, all_produced = threading.Event(), threading.Event()

    def iter_numbers():
        yield 0
        first_consumed.wait(30)
        yield from range(1, 1000)
        all_produced.set()

    items = drop_stale_items(iter_numbers)
    assert next(items) == 0
    first_consumed.set()
    assert all_produced.wait(30)
    assert list(items) == list(range(1000 - MAX_QUEUED_STEPS, 1000))


def test_an_error_of_a_live_source_propagates_to_the_caller(color_run):
    with pytest.raises(VideoError, match="no such file, pipe or camera"):
        next(load_model(color_run.run).watch("missing.mp4"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_the_command_reads_standard_input_until_sigint(color_run, tmp_path):
    video = write_scene_video(tmp_path / "red.mp4", 20, [("red", 0, 20)], 70)
    with av.open(video) as source, av.open(tmp_path / "red.mkv", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.dts is not None:
                packet.stream = stream
                target.mux(packet)
    script = (
        "import signal, vidrift.cli; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); vidrift.cli.main()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", script, "watch", color_run.run.path, "-", "--json"], **pipes
    ) as child:
        child.stdin.write((tmp_path / "red.mkv").read_bytes())
        child.stdin.flush()
        assert json.loads(child.stdout.readline())["label"] == "red"
        child.send_signal(signal.SIGINT)
        assert child.wait(timeout=30) == 0
        assert child.stderr.read().decode().endswith("dropped.\n")
