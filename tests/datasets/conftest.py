from fractions import Fraction

import av
import numpy as np
import pytest

from vidrift.labels import read_manifest


@pytest.fixture
def create_files(tmp_path):
    """A function that creates empty files under `tmp_path`, and returns `tmp_path`."""

    def create_empty_files(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return create_empty_files


@pytest.fixture
def write_label_file(create_files):
    def write_text(text, name="labels.csv", encoding="utf-8"):
        path = create_files(name) / name
        path.write_bytes(text.encode(encoding))
        return path

    return write_text


@pytest.fixture(scope="session")
def video_directory(tmp_path_factory):
    """day1.mp4 and day2.mp4 have 300 frames at 30 fps. variable.mkv has 20: 0.1 s, then 0.5 s."""
    directory = tmp_path_factory.mktemp("videos")
    variable_times = [*range(0, 1000, 100), *range(1000, 6000, 500)]
    for name, time_base, times in [
        ("day1.mp4", Fraction(1, 30), range(300)),
        ("day2.mp4", Fraction(1, 30), range(300)),
        ("variable.mkv", Fraction(1, 1000), variable_times),
    ]:
        with av.open(directory / name, "w") as container:
            stream = container.add_stream("mpeg4", rate=30, width=16, height=16)
            stream.codec_context.time_base = time_base
            for pts in times:
                pixels = np.full((16, 16, 3), pts % 200 + int(name[3] == "2"), np.uint8)
                frame = av.VideoFrame.from_ndarray(pixels)
                frame.pts, frame.time_base = pts, time_base
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return directory


@pytest.fixture
def read_events(write_label_file, video_directory):
    """A function that writes a label file, and returns the id and the labels of each clip."""

    def read_text(text, name="labels.csv", **options):
        manifest = read_manifest(write_label_file(text, name), videos=video_directory, **options)
        return [(clip.id, *clip.labels) for clip in manifest.clips]

    return read_text
