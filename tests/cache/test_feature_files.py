"""Features as other tools write them: channels first, in streams, and with metadata files."""

import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vidrift
from vidrift import VidriftError
from vidrift.cache.feature_files import FeatureFiles
from vidrift.cache.npy_io import export_features

NAMES = [f"{label}/{label}{index}" for label in ("blob", "bar") for index in range(3)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_arrays(directory, arrays):
    for name, array in arrays.items():
        (path := directory / f"{name}.npy").parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
    return directory


def make_steps(seed, *shape):
    return np.random.default_rng(seed).random(shape).astype("f2")


def make_streams(step_ms=None):
    """Return arrays by file name, as video_features writes them."""
    arrays = {}
    for index, name in enumerate(NAMES):
        arrays[f"{name}_rgb"] = make_steps(index, 8 + index, 16)
        arrays[f"{name}_flow"] = make_steps(100 + index, 8 + index, 16)
        if step_ms:
            arrays[f"{name}_fps"] = np.array(25.0)
            arrays[f"{name}_timestamps_ms"] = 2560 + step_ms * np.arange(8 + index)
    return arrays


@pytest.mark.parametrize("shape", [(2048, 32), (1024, 512), (256, 701), (128, 4, 2, 2)], ids=str)
def test_ambiguous_axis_order_is_an_error_that_layout_resolves(tmp_path, shape):
    arrays = {name: make_steps(index, *shape) for index, name in enumerate(NAMES[:2])}
    directory = save_arrays(tmp_path / "npy", arrays)
    with pytest.raises(VidriftError, match=r"axis order is ambiguous.*`layout='channels-first'`"):
        vidrift.import_features(directory)
    assert not (tmp_path / "features").exists()
    cache = vidrift.import_features(directory, layout="channels-first")
    assert np.array_equal(cache[NAMES[0]], arrays[NAMES[0]].swapaxes(0, 1))
    cache = vidrift.import_features(directory, layout="time-first")
    export_features(cache, "exported")
    assert np.array_equal(vidrift.import_features("exported")[NAMES[0]], arrays[NAMES[0]])


@given(
    st.lists(st.integers(2, 600), min_size=1, max_size=3),
    st.sampled_from([128, 512]),
    st.booleans(),
)
def test_axis_order_is_inferred_correctly_or_rejected(tmp_path_factory, lengths, width, transpose):
    shapes = [(width, length) if transpose else (length, width) for length in lengths]
    arrays = {str(index): np.zeros(shape, "u1") for index, shape in enumerate(shapes)}
    directory = save_arrays(tmp_path_factory.mktemp("npy"), arrays)
    try:
        files = FeatureFiles(directory, list(arrays))
    except VidriftError:
        assert len(set(lengths)) == 1 or all(n % 64 == 0 or n % 100 == 0 for n in lengths)
    else:  # such as (128, 512), which is far more often 128 steps
        is_symmetric = all(n >= width and (n % 64 == 0 or n % 100 == 0) for n in lengths)
        assert is_symmetric or files.load_steps(f"{directory}/0")[0].shape == (lengths[0], width)


@pytest.mark.parametrize("step_ms", [None, 640.0])
def test_streams_are_concatenated_and_metadata_files_give_the_rate(tmp_path, caplog, step_ms):
    caplog.set_level(logging.INFO, "vidrift")
    arrays = make_streams(step_ms)
    cache = vidrift.import_features(save_arrays(tmp_path / "npy", arrays))
    assert sorted(cache) == sorted(NAMES)
    for name in NAMES:
        assert np.array_equal(
            cache[name], np.hstack([arrays[f"{name}_{s}"] for s in ("rgb", "flow")])
        )
    assert cache.times(NAMES[0])[:3].tolist() == ([0, 0.64, 1.28] if step_ms else [0, 1, 2])
    assert "Used: *_rgb.npy + *_flow.npy of 6 video(s), as (steps, channels)" in caplog.text
    assert ("Ignored: *_fps.npy." if step_ms else "assumed; set `fps`") in caplog.text


def test_one_stream_is_selected_by_option_or_by_its_file_name(tmp_path):
    directory = save_arrays(tmp_path / "npy", arrays := make_streams())
    cache = vidrift.import_features(directory, stream="flow")
    assert np.array_equal(cache["bar/bar0"], arrays["bar/bar0_flow"])
    (labels := tmp_path / "labels.csv").write_text("path,label\nbar0_rgb.npy,x\nbar1_rgb.npy,y\n")
    cache = vidrift.import_features(directory, labels=labels)
    assert np.array_equal(cache["bar0_rgb"], arrays["bar/bar0_rgb"])
    (directory / "bar/bar1_flow.npy").unlink()
    with pytest.raises(VidriftError, match=r"bar1_flow\.npy is missing.*`stream='rgb'`"):
        vidrift.import_features(directory)


def test_video_names_that_resemble_suffixes_stay_clips(tmp_path):
    names = ["a/high_fps", "a/lake", "a/water_flow"]
    directory = save_arrays(tmp_path / "npy", {n: make_steps(i, 3, 4) for i, n in enumerate(names)})
    assert list(vidrift.import_features(directory)) == names


def test_intervals_follow_the_timestamps_of_each_video(tmp_path):
    arrays = {}
    for name, step_ms in {"a": 500, "b": 500, "fast": 250}.items():
        milliseconds = np.arange(0, 4000, step_ms)
        arrays[f"{name}_resnet"] = milliseconds[:, None] + [0, ord(name[0])]
        arrays[f"{name}_timestamps_ms"] = milliseconds
    (labels := tmp_path / "labels.csv").write_text("path,label,start,end\nfast.mp4,x,1,2\n")
    cache = vidrift.import_features(save_arrays(tmp_path / "npy", arrays), labels=labels)
    assert cache["fast.mp4@1-2"][:, 0].tolist() == [1000, 1500]


def test_two_imported_feature_sets_are_joined_and_compared(tmp_path):
    """The first set is noise, so only a model that reads the second one can classify."""
    names = [f"{'ab'[index % 2]}/{index}" for index in range(20)]
    caches = []
    for signal in (0, 3):
        arrays = {name: make_steps(20 * signal + i, 4, 8) for i, name in enumerate(names)}
        for index, steps in enumerate(arrays.values()):
            steps[:, index % 2] += signal
        caches.append(vidrift.import_features(save_arrays(tmp_path / f"set{signal}", arrays)))
    options = {"head": "mean", "protocol": "random"}
    joined = vidrift.load_model(vidrift.train(caches, join=True, out="joined", **options))
    for cache in caches:
        assert [p.label for p in joined.predict(cache)] == [clip_id[0] for clip_id in cache]
    compared = vidrift.train(caches, out="compared", **options)
    assert compared.get_saved_model().caches == [caches[1].path]
    with pytest.raises(VidriftError, match="fitted on the videos"):
        vidrift.load_model(compared).evaluate(caches[1])
    assert set(caches[1].fingerprints.values()) <= compared.training_record.fingerprints
    (tmp_path / "set3/a/0.npy").unlink()
    with pytest.raises(VidriftError, match="does not contain the same a/0"):
        vidrift.train([caches[0], vidrift.import_features("set3")], join=True, **options)


def test_export_and_import_keep_the_label_source(tmp_path):
    directory = save_arrays(tmp_path / "npy", {n: make_steps(i, 3, 4) for i, n in enumerate("abc")})
    (directory / "labels.csv").write_text("path,label,source\na,x,audit\nb,y,accepted\nc,x,\n")
    export_features(vidrift.import_features(directory), "exported")
    clips = vidrift.import_features("exported").manifest.clips
    assert [clip.source for clip in clips] == ["audit", "accepted", None]
