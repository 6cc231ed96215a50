"""Small label files, and simulated audits of label files."""

import csv
from collections import defaultdict

import numpy as np

from vidrift.analysis.recording import Ethogram, Recording
from vidrift.segmentation.spans import EMPTY, merge_spans

TIMELINE_HEADER = "video,start,end,seconds,label,probability,trained_on"
SPAN_SECONDS = 6


def write_table(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def fill_background(events, start, end):
    """Return the (start, end, label) `events` within a span, and background between them."""
    rows, position = [], start
    for low, high, label in sorted(events):
        if low < end and high > start:
            rows += [(position, low, "background")] * (low > position)
            rows.append((max(low, start), min(high, end), label))
            position = max(position, high)
    return rows + [(position, end, "background")] * (position < end)


def write_timeline(path, events_by_video, duration=60, trained_on=()):
    rows = [
        (video, start, end, end - start, label, 0.9, int(video in trained_on))
        for video, events in events_by_video.items()
        for start, end, label in fill_background(events, 0, duration)
    ]
    return write_table(path, TIMELINE_HEADER, rows)


def write_labels(path, events_by_video, spans_by_video, source):
    """Write the true events within some spans, with their background."""
    rows = [
        (video, label, start, end, source)
        for video, spans in spans_by_video.items()
        for span in spans
        for start, end, label in fill_background(events_by_video[video], *span)
    ]
    return write_table(path, "path,label,start,end,source", rows)


def find_difference(result, label="groom", measure="seconds"):
    return next(row for row in result.differences if (row.label, row.measure) == (label, measure))


def make_ethogram(events, start, end):
    spans = defaultdict(list)
    for low, high, label in events:
        spans[label].append((low, high))
    scored = merge_spans([(start, end)])
    bouts = {label: merge_spans(items) for label, items in spans.items()}
    return Ethogram(bouts, scored).restrict_to(scored)


def draw_spans(rng, start, span_count, size):
    starts = start + SPAN_SECONDS * rng.choice(span_count, size, replace=False)
    return np.column_stack([starts, starts + SPAN_SECONDS])


def make_audited_recording(true, model, spans):
    audit = merge_spans(spans)
    labels = model.override_with(true.restrict_to(audit))
    return Recording(labels, model, audit, audit, EMPTY, model.scored)
