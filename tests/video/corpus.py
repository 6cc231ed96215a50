"""A fixture with videos in common formats, generated with the ffmpeg executable."""

import os
import shutil

import pytest

from tests.video.make_videos import make_videos

_generated = []  # shared by the fixture instances of all importing modules


def require_ffmpeg():
    if shutil.which("ffmpeg") is None:
        assert not os.environ.get("VIDRIFT_TEST_EVERYTHING"), "ffmpeg is not on PATH"
        pytest.skip("requires the ffmpeg executable")


@pytest.fixture(scope="session")
def video_corpus(tmp_path_factory):
    """(directory, ground truth by file name) for 51 playable files and 4 invalid ones."""
    require_ffmpeg()
    if not _generated:
        directory = tmp_path_factory.mktemp("corpus")
        _generated.append((directory, make_videos(directory)))
    return _generated[0]
