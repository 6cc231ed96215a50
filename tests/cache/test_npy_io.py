import numpy as np
import pytest

from tests.synthetic import assert_same_features, write_cache, write_labelled_cache
from vidrift import VidriftError
from vidrift.cache.npy_io import export_features, import_features
from vidrift.datasets import Clip


def save_array(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


def test_export_and_import_round_trip_features_labels_groups_and_splits(tmp_path):
    cache = write_labelled_cache(
        tmp_path / "a", 9, group=lambda n: f"g{n % 4}", split=lambda n: "train"
    )
    export_features(cache, tmp_path / "npy")
    imported = import_features(tmp_path / "npy", tmp_path / "b", fps=5)
    assert_same_features(imported, cache)
    assert [c[2:] for c in imported.manifest.clips] == [c[2:] for c in cache.manifest.clips]


def test_export_sanitizes_paths_and_groups_intervals_by_video(tmp_path):
    clips = [Clip(f"../v.mp4@{n}-{n + 1}", "v", ("x",), n, n + 1) for n in (0, 1)]
    export_features(write_cache(tmp_path / "a", {"v": np.ones((10, 2))}, clips), tmp_path / "npy")
    assert len(list(tmp_path.glob("npy/*.npy"))) == 2
    imported = import_features(tmp_path / "npy", tmp_path / "b")
    assert [clip.group for clip in imported.manifest.clips] == ["../v.mp4"] * 2


def test_import_reads_class_directories_and_channels_last_grids(tmp_path):
    grid = np.random.default_rng(0).random((3, 2, 2, 16)).astype(np.float16)
    save_array(tmp_path / "npy/cat/1.npy", grid)
    cache = import_features(tmp_path / "npy", tmp_path / "c")
    assert cache.manifest.classes == ["cat"]
    np.testing.assert_array_equal(cache["cat/1"], grid.transpose(0, 3, 1, 2))


def test_import_matches_arrays_by_video_name_and_slices_intervals(tmp_path):
    steps = np.arange(40.0).reshape(10, 1, 1, 4)
    save_array(tmp_path / "npy/day.npy", steps)
    (labels := tmp_path / "l.csv").write_text("path,label,start,end\nday.mp4,x,1,3\n")
    with pytest.raises(VidriftError, match="`fps`"):
        import_features(tmp_path / "npy", tmp_path / "c", labels=labels)
    cache = import_features(tmp_path / "npy", tmp_path / "c", labels=labels, fps=2)
    np.testing.assert_array_equal(cache["day.mp4@1-3"], steps[2:6, 0, 0])


@pytest.mark.parametrize(
    "invalid_array",
    [np.array([{}], object), np.ones((2, 5)), np.ones((2, 10, 4)), np.full((2, 4), 1e6)],
)
def test_an_invalid_array_is_reported_and_nothing_is_written(tmp_path, invalid_array):
    save_array(tmp_path / "npy/a.npy", np.ones((2, 4)))
    save_array(tmp_path / "npy/b.npy", invalid_array)
    with pytest.raises(VidriftError, match=r"b\.npy"):
        import_features(tmp_path / "npy", tmp_path / "c")
    assert not (tmp_path / "c").exists()
