"""The metrics of temporal action segmentation (Lea et al., 2017), from per-step label masks."""

from collections.abc import Sequence

import numpy as np

IOU_PERCENTAGES = (10, 25, 50)


def find_events(labels: np.ndarray) -> np.ndarray:
    """Return (events, 3) start, stop and class of the runs in a (steps, classes) mask.

    They are sorted by class, and then by start.
    """
    classes, edges = np.nonzero(np.diff(labels.T, prepend=False, append=False))
    return np.column_stack([edges[::2], edges[1::2], classes[::2]])


def compute_edit_distance(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the Levenshtein distance, by the bit-parallel algorithm of Myers (1999)."""
    if not len(first):
        return len(second)
    symbols, mask = np.asarray(first), (1 << len(first)) - 1
    matches = {
        symbol: int.from_bytes(np.packbits(symbols == symbol, bitorder="little"), "little")
        for symbol in set(second)
    }
    positive, negative = mask, 0  # the vertical differences within the current column
    for symbol in second:
        diagonal = (((matches[symbol] & positive) + positive) ^ positive) | matches[symbol]
        diagonal |= negative
        increases = (negative | ~(diagonal | positive)) << 1 | 1
        positive = ((positive & diagonal) << 1 | ~(diagonal | increases)) & mask
        negative = increases & diagonal & mask
    return len(second) + positive.bit_count() - negative.bit_count()


def compute_edit_score(true_events: np.ndarray, predicted_events: np.ndarray) -> float:
    """Return 1 minus the normalized edit distance between the class sequences, or NaN if empty."""
    first, second = (
        events[np.argsort(events[:, 0], kind="stable"), 2].tolist()
        for events in (true_events, predicted_events)
    )
    longest = max(len(first), len(second))
    return 1 - compute_edit_distance(first, second) / longest if longest else np.nan


def count_true_positives(true_events: np.ndarray, predicted_events: np.ndarray) -> np.ndarray:
    """Return the number of matched events for each of IOU_PERCENTAGES.

    A predicted event is compared with the true event of its class that has the highest
    intersection over union. Each true event is matched at most once.
    """
    stride = max(true_events[:, 1].max(initial=0), predicted_events[:, 1].max(initial=0)) + 1
    true, predicted = (e[:, :2] + stride * e[:, 2:] for e in (true_events, predicted_events))
    lows = true[:, 1].searchsorted(predicted[:, 0], "right")
    counts = true[:, 0].searchsorted(predicted[:, 1]) - lows
    # All overlapping pairs: at most as many as there are events.
    rows = np.repeat(np.arange(len(predicted)), counts)
    columns = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts - lows, counts)
    edges = np.sort(np.hstack([predicted[rows], true[columns]]))
    intersections, unions = edges[:, 2] - edges[:, 1], edges[:, 3] - edges[:, 0]
    order = np.lexsort((-intersections / unions, rows))
    best = order[np.diff(rows[order], prepend=-1) > 0]
    is_match = 100 * intersections[best] >= np.outer(IOU_PERCENTAGES, unions[best])
    return np.array([len(np.unique(columns[best][mask])) for mask in is_match])


def score_recording(
    y_true: np.ndarray, predicted: np.ndarray, is_event: np.ndarray, mask: np.ndarray | None = None
) -> np.ndarray:
    """Return accuracy, edit score and F1 at each of IOU_PERCENTAGES, from 0 to 1.

    `y_true` and `predicted` are (steps, classes) masks. A step is correct if all its labels are.
    Edit and F1 use only the classes in the mask `is_event`, and are NaN if neither has an event.
    Only the steps in `mask` are scored.
    """
    mask = np.ones(len(y_true), bool) if mask is None else mask
    true_events, predicted_events = (
        find_events(labels[:, is_event] & mask[:, None]) for labels in (y_true, predicted)
    )
    event_count = len(true_events) + len(predicted_events) or np.nan
    return np.array([
        (y_true == predicted).all(1)[mask].mean(),
        compute_edit_score(true_events, predicted_events),
        *(2 * count_true_positives(true_events, predicted_events) / event_count),
    ])  # fmt: skip
