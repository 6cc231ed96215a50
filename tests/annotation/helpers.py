"""Synthetic recordings and clips for annotation sessions."""

import csv

import numpy as np

from tests.synthetic import make_labelled_sequences, write_cache
from vidrift.annotation.editor import LabelEditor
from vidrift.annotation.items import list_items
from vidrift.annotation.label_table import LabelTable
from vidrift.annotation.store import LabelStore
from vidrift.datasets import Clip, Manifest

RECORDING_SECONDS = 120
EVENTS = [(start, start + 4, ("dig", "run")[start // 10 % 2]) for start in range(3, 120, 10)]


def write_recordings(directory, count=3):
    """Write a cache of recordings in which each of `EVENTS` raises half of the channels."""
    rng, arrays = np.random.default_rng(0), {}
    for index in range(count):
        steps = rng.random((5 * RECORDING_SECONDS, 16), np.float32)
        for start, end, label in EVENTS:
            steps[5 * start : 5 * end, int(label == "run") :: 2] += 2
        arrays[str(directory / "videos" / f"day{index + 1}.mp4")] = steps
    clips = [Clip(f"day{index + 1}.mp4", path) for index, path in enumerate(arrays)]
    return write_cache(directory / "features", arrays, clips, label_format="folder")


def write_clips(directory, count=60, get_group=lambda index: None):
    """Return a cache of unlabelled clips, and their true classes."""
    arrays, labels = make_labelled_sequences(count)
    clips = [
        Clip(f"{index}.mp4", str(directory / "videos" / f"{index}.mp4"), group=get_group(index))
        for index in range(count)
    ]
    features = {clip.path: array for clip, array in zip(clips, arrays, strict=True)}
    return write_cache(directory / "features", features, clips), [f"c{y}" for y in labels]


def open_store(cache, path, task="segmentation"):
    """Return a store and its editor, without a model."""
    items = list_items(cache, task, path.parent)[1]
    store = LabelStore(LabelTable(path, items, task), Manifest(""))
    return store, LabelEditor(store, task)


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_labels(path, video="videos/day1.mp4"):
    """Return a video's (start, end, label) rows."""
    rows = (row for row in read_rows(path) if row["path"] == video)
    return [(float(row["start"]), float(row["end"]), row["label"]) for row in rows]
