"""A fixture with videos in common formats, generated with the ffmpeg executable."""

import json
import os
import shutil

import pytest
from filelock import FileLock

from tests.video.make_videos import make_videos


def require_ffmpeg():
    if shutil.which("ffmpeg") is None:
        assert not os.environ.get("VIDRIFT_TEST_EVERYTHING"), "ffmpeg is not on PATH"
        pytest.skip("requires the ffmpeg executable")


@pytest.fixture(scope="session")
def video_corpus(tmp_path_factory):
    """(directory, ground truth by file name) for 51 playable files and 4 invalid ones."""
    require_ffmpeg()
    # All importing modules and all xdist workers share one copy.
    root = tmp_path_factory.getbasetemp()
    directory = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "corpus"
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "truth.json").exists():
            make_videos(directory)
    return directory, json.loads((directory / "truth.json").read_text())
