from contextlib import chdir
from types import SimpleNamespace

import pytest

import vidrift
from tests.inference.helpers import SMALL_BACKBONE_OPTIONS, write_scene_video
from vidrift.extraction import CachePopulator
from vidrift.video import DecodePool


@pytest.fixture(autouse=True)
def working_directory(tmp_path):
    with chdir(tmp_path):
        yield


@pytest.fixture(scope="session")
def color_run(tmp_path_factory):
    """Ten red and blue clips, their cache, a run on them, and two new clips."""
    root = tmp_path_factory.mktemp("colors")
    for index in range(12):
        color = ("red", "blue")[index % 2]
        path = root / ("videos" if index < 10 else "new") / color / f"{index}.mp4"
        write_scene_video(path, 1.2 + 0.4 * (index % 3), [(color, 0, 9)], index)
    cache = vidrift.extract(
        root / "videos", root / "features", group_by=r"\d+", **SMALL_BACKBONE_OPTIONS
    )
    vidrift.extract(root / "new", root / "elsewhere", **SMALL_BACKBONE_OPTIONS)
    heads = ["mean", vidrift.make_head("esn-ridge", units=20)]
    run = vidrift.train(cache, heads, folds=2, keep_all=True, out=root / "run")
    return SimpleNamespace(root=root, cache=cache, run=run, new=root / "new")


@pytest.fixture
def forbid_decoding(monkeypatch):
    def raise_failure(*_):
        pytest.fail("a video was decoded, or a backbone loaded")

    monkeypatch.setattr(DecodePool, "__init__", raise_failure)
    monkeypatch.setattr(CachePopulator, "runner", property(raise_failure))
