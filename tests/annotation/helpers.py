"""Synthetic recordings and clips for annotation sessions."""

import csv
import os
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from tests.synthetic import make_labelled_sequences, write_cache
from vidrift.annotation.items import list_items
from vidrift.annotation.label_import import ImportOptions
from vidrift.annotation.label_table import LabelTable
from vidrift.annotation.opening import open_label_store, resolve_label_paths
from vidrift.datasets import Clip

RECORDING_SECONDS = 120
EVENTS = [(start, start + 4, ("dig", "run")[start // 10 % 2]) for start in range(3, 120, 10)]


def write_recordings(directory, count=3, seconds=RECORDING_SECONDS):
    """Write a cache of recordings in which each of `EVENTS` raises half of the channels."""
    rng, arrays = np.random.default_rng(0), {}
    for index in range(count):
        steps = rng.random((5 * seconds, 16), np.float32)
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


@contextmanager
def open_files(cache, path, task="segmentation", columns=None):
    """Yield the label files of a session without a model."""
    output_path, imported_path = resolve_label_paths(path)
    table = LabelTable(output_path, list_items(cache, task, path.parent)[1], task)
    with open_label_store(table, imported_path, None, ImportOptions(columns=columns)) as files:
        yield files


def require_program(name):
    """Return the path of a program, or skip the test."""
    path = shutil.which(name)
    if path is None:
        assert not os.environ.get("VIDRIFT_TEST_EVERYTHING"), f"{name} is not on PATH"
        pytest.skip(f"requires {name} on PATH")
    return path


def list_events(store, key="videos/day1.mp4"):
    """Return an item's reviewed (start, end, label) intervals."""
    return [row[1:4] for row in store.labels[key] if row.label != "unwatched"]


def check_revision_names_losses(before, after, description):
    """Assert that `description` names each manual label that loses any tenth of a second."""

    def sample_labels(rows):
        return {
            (row.item, row.label, tenth)
            for row in rows
            for tenth in range(round(10 * row.start), round(10 * min(row.end, RECORDING_SECONDS)))
        }

    manual = [row for row in before if row.label != "unwatched" and row.source != "accepted"]
    lost_labels = {label for _, label, _ in sample_labels(manual) - sample_labels(after)}
    if not description.startswith(("Undone", "Redone", "Restored", "Took the rows")):
        named = re.split("replacing|removing|^Renamed|^Merged|^Deleted", description)[1:]
        assert lost_labels <= set(re.findall(r"\w+", "".join(named))), description


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_labels(path, video="videos/day1.mp4"):
    """Return a video's (start, end, label) rows."""
    rows = (row for row in read_rows(path) if row["path"] == video)
    return [(float(row["start"]), float(row["end"]), row["label"]) for row in rows]
