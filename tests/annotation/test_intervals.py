"""Interval edits, against a model with one set of labels per second."""

from hypothesis import given
from hypothesis import strategies as st

from vidrift.annotation.intervals import (
    Interval,
    has_overlap,
    insert_interval,
    normalize_intervals,
    remove_span,
)

SECONDS = 12
UNWATCHED = Interval("v", 0, SECONDS, "unwatched")
spans = st.lists(st.integers(0, SECONDS), min_size=2, max_size=2, unique=True).map(sorted)
edits = st.lists(st.tuples(spans, st.sampled_from(["a", "b", "background", None])), max_size=8)


def apply_edits(intervals, operations, allows_overlap=False):
    for span, label in operations:
        if label is None:
            intervals = remove_span(intervals, span)
        else:
            intervals = insert_interval(intervals, Interval("v", *span, label), allows_overlap)
        intervals = normalize_intervals(intervals, UNWATCHED)
    return intervals


def get_labels_by_second(intervals):
    return [sorted(i.label for i in intervals if i.start <= t < i.end) for t in range(SECONDS)]


@given(edits, st.booleans())
def test_every_second_has_the_labels_last_given_or_is_unwatched(operations, allows_overlap):
    expected = [set() for _ in range(SECONDS)]
    for span, label in operations:
        for second in range(*span):
            is_added = allows_overlap and label in ("a", "b")
            retained = expected[second] - {"background"} if is_added else set()
            expected[second] = (retained | {label}) - {None}
    intervals = apply_edits([UNWATCHED], operations, allows_overlap)
    assert get_labels_by_second(intervals) == [sorted(s) or ["unwatched"] for s in expected]
    assert has_overlap(intervals) == any(len(labels) > 1 for labels in expected)


@given(st.lists(st.tuples(spans, st.sampled_from(["a", "b", "background", "unwatched"]))))
def test_events_have_priority_over_background_and_nothing_exceeds_the_item(rows):
    intervals = [Interval("v", start, end + 3, label) for (start, end), label in rows]
    actual = get_labels_by_second(normalized := normalize_intervals(intervals, UNWATCHED))
    for given_labels, labels in zip(get_labels_by_second(intervals), actual, strict=True):
        fallback = ["background" if "background" in given_labels else "unwatched"]
        assert labels == (sorted({"a", "b"}.intersection(given_labels)) or fallback)
    assert max(row.end for row in normalized) == SECONDS
