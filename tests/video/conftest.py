import pytest

from tests.video.corpus import video_corpus  # noqa: F401
from tests.video.make_videos import render_frame
from vidrift.video import DecodePool, write_video


@pytest.fixture(scope="session")
def pool():
    with DecodePool(2) as pool:
        yield pool


@pytest.fixture(scope="session")
def counter_video(tmp_path_factory):
    """A 10 s video at 25 fps, in which each frame encodes its index."""
    path = tmp_path_factory.mktemp("counter") / "counter.mp4"
    write_video(path, map(render_frame, range(250)), 25)
    return str(path)
