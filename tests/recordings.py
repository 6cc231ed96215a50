"""Synthetic long recordings with known events."""

import numpy as np

from tests.synthetic import write_cache
from vidrift.datasets import Clip

CLASSES = ["background", "dig", "groom", "run"]
RATE = 5  # steps per second, as in `write_cache`
PROTOTYPES = np.random.default_rng(0).standard_normal((len(CLASSES), 12))


def make_labels(rng, event_count=12, event_steps=10, idle_steps=10, order=None):
    """Return each step's index into CLASSES. Every event is surrounded by background."""
    order = rng.permutation(event_count) % 3 + 1 if order is None else order
    values = np.insert(np.zeros(len(order) + 1, int), np.arange(1, len(order) + 1), order)
    lengths = np.where(values, event_steps, idle_steps) * rng.uniform(0.6, 1.4, len(values))
    return np.repeat(values, lengths.round().astype(int).clip(1))


def make_features(rng, labels, noise=0.7):
    """`labels` are indices, or a (steps, 3) mask of the event classes."""
    means = PROTOTYPES[labels] if labels.ndim == 1 else labels @ PROTOTYPES[1:]
    return (means + noise * rng.standard_normal(means.shape)).astype(np.float32)


def make_recordings(count=4, seed=0, noise=0.7, **options):
    rng = np.random.default_rng(seed)
    labels = [make_labels(rng, **options) for _ in range(count)]
    return [make_features(rng, values, noise) for values in labels], labels


def make_rows(name, labels, **columns):
    """Return a Clip for each event."""
    masks = labels if labels.ndim == 2 else labels[:, None] == np.arange(1, len(CLASSES))
    return [
        Clip(f"{name}@{start:g}-{end:g}", f"/v/{name}", (label,), start, end, **columns)
        for label, mask in zip(CLASSES[1:], masks.T, strict=True)
        for start, end in (np.flatnonzero(np.diff(mask, prepend=0, append=0)) / RATE)
        .reshape(-1, 2)
        .tolist()
    ]


def write_recordings(parent, features, labels, prefix="day", rows=(), **columns):
    """Write a cache of day0.mp4, day1.mp4, ... Each of `columns` maps the index to a value."""
    names = [f"{prefix}{index}.mp4" for index in range(len(features))]
    clips = [
        row
        for index, (name, values) in enumerate(zip(names, labels, strict=True))
        for row in make_rows(name, values, **{key: get(index) for key, get in columns.items()})
    ]
    arrays = {f"/v/{name}": steps for name, steps in zip(names, features, strict=True)}
    return write_cache(parent, arrays, [*clips, *rows])
