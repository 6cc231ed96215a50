import os
import subprocess
import sys
import threading

import pytest

from tests.video.helpers import assert_rows_equal
from vidrift.errors import VideoError
from vidrift.video import read_frames, stream_frames


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
@pytest.mark.parametrize("fps", [None, 7, 60])
@pytest.mark.parametrize(
    "name", ["h264.ts", "browser_no_duration.webm", "raw.h264", "xvid_bframes.avi", "h264.mkv"]
)
def test_pipe_and_file_yield_equal_frames(video_corpus, tmp_path, name, fps):
    path, pipe = video_corpus[0] / name, tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=(path.read_bytes(),), daemon=True).start()
    assert_rows_equal(list(stream_frames(pipe, fps)), list(read_frames(path, fps=fps)))


def test_stdin_frames_are_yielded_before_end_of_file(video_corpus):
    script = (
        "from vidrift.video import stream_frames as s; f = s('-', 2); print(next(f)[0], next(f)[0])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        child.stdin.write((video_corpus[0] / "h264.mkv").read_bytes())
        child.stdin.flush()
        assert child.wait(timeout=30) == 0
        assert child.stdout.read().split() == [b"0.0", b"0.48"]


def test_stream_frames_samples_a_file_on_the_fps_grid(counter_video):
    assert [seconds for seconds, _ in stream_frames(counter_video, 0.4)] == [0, 2.48, 5, 7.48]


def test_urls_and_ffmpeg_protocols_are_rejected(counter_video):
    with pytest.raises(VideoError, match="URLs are not supported"):
        next(stream_frames(f"file://{counter_video}", 5))
    with pytest.raises(VideoError, match="no such file, pipe or camera"):
        next(stream_frames(f"concat:{counter_video}", 5))
