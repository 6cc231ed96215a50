"""A sensor joined with video features keeps its signal, in training and in prediction."""

import numpy as np
import pytest

import vidrift


def import_parts(directory, video, sensor, labels):
    """Import video features at 5 steps a second, and a sensor at 20."""
    caches = []
    for name, arrays, fps in (("video", video, 5), ("sensor", sensor, 20)):
        (directory / name).mkdir()
        for index, array in enumerate(arrays):
            np.save(directory / name / f"{index}.npy", array)
        (path := directory / f"{name}.csv").write_text(labels)
        options = {"labels": path, "fps": fps, "layout": "time-first"}
        caches.append(vidrift.import_features(directory / name, directory / "features", **options))
    return caches


def test_a_one_column_sensor_classifies_clips_when_joined(tmp_path):
    rng = np.random.default_rng(0)
    classes = np.arange(40) % 2
    sensor = rng.normal(50, 1, (40, 40, 1)) + 5 * classes[:, None, None]
    labels = "path,label\n" + "".join(f"{i}.npy,c{c}\n" for i, c in enumerate(classes))
    caches = import_parts(tmp_path, rng.random((40, 10, 32)), sensor, labels)
    run = vidrift.train(caches, "mean", join=True, out=tmp_path / "run")
    assert run.evaluation.best.mean > 0.95
    predicted = [item.label for item in vidrift.load_model(run).predict(caches[0])]
    assert predicted == [clip.labels[0] for clip in caches[0].clips.values()]


def test_a_one_column_sensor_segments_recordings_when_joined(tmp_path):
    rng = np.random.default_rng(0)
    sensor = rng.normal(50, 1, (4, 1200, 1))
    labels = "path,start,end,label\n"
    for index in range(4):
        for start in (3 + 2 * index, 22 + index, 41 - 2 * index, 54):
            sensor[index, 20 * start : 20 * (start + 5)] += 5
            labels += f"{index}.npy,{start},{start + 5},run\n"
    caches = import_parts(tmp_path, rng.random((4, 300, 32)), sensor, labels)
    run = vidrift.train(caches, "reservoir", task="segmentation", join=True, out=tmp_path / "run")
    assert run.evaluation.best.mean > 0.9
    for timeline in vidrift.load_model(run).timeline(caches[0]):
        assert timeline.totals["run"][1] == pytest.approx(20, abs=2)
