import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidrift.segmentation.metrics import compute_edit_distance, score_recording

IS_EVENT = np.array([False, True, True])
labels = st.lists(st.integers(0, 2), min_size=30, max_size=30)


def score_text(true, predicted, mask=None):
    masks = (np.array(list(text))[:, None] == list(".ab") for text in (true, predicted))
    return score_recording(*masks, IS_EVENT, mask)


@pytest.mark.parametrize(
    ("true", "predicted", "expected"),
    [
        ("aaaa..bbbb", "aaaa..bbbb", [1, 1, 1, 1, 1]),
        # Three predicted events for two true ones. Only one fragment of "a" can match, at IoU 2/4.
        ("aaaa..bbbb", "aa.a..bbbb", [0.9, 2 / 3, 0.8, 0.8, 0.8]),
        # The IoUs are 1/5 and 2/5.
        ("aaaaabbbbb", "a.......bb", [0.3, 1, 1, 0.5, 0]),
        ("aaaaabbbbb", "bbbbbaaaaa", [0, 0, 0, 0, 0]),
        ("..........", "....a.....", [0.9, 0, 0, 0, 0]),
        ("....", "....", [1, np.nan, np.nan, np.nan, np.nan]),
    ],
)
def test_metrics_equal_manual_calculations(true, predicted, expected):
    np.testing.assert_allclose(score_text(true, predicted), expected)


def test_masked_steps_are_not_scored():
    np.testing.assert_allclose(score_text("aa..aa", "aabbaa", np.arange(6) // 2 != 1), 1)


@given(*[st.lists(st.integers(0, 3), max_size=80)] * 2)
def test_edit_distance_equals_the_recurrence(first, second):
    row = list(range(len(second) + 1))
    for i, a in enumerate(first, 1):
        previous, row = row, [i]
        for j, b in enumerate(second):
            row.append(min(previous[j] + (a != b), previous[j + 1] + 1, row[-1] + 1))
    assert compute_edit_distance(first, second) == row[-1]


@given(labels, labels)
def test_f1_equals_the_definition(true, predicted):
    def list_events(values):
        runs = np.split(np.arange(30), np.flatnonzero(np.diff(values)) + 1)
        return [(values[run[0]], set(run)) for run in runs if values[run[0]]]

    true_events, predicted_events = list_events(true), list_events(predicted)
    expected = []
    for threshold in (0.1, 0.25, 0.5):
        matched = set()
        for label, steps in predicted_events:
            ious = [len(s & steps) / len(s | steps) * (c == label) for c, s in true_events]
            if max(ious, default=0) >= threshold:
                matched.add(np.argmax(ious))
        expected.append(2 * len(matched) / (len(true_events) + len(predicted_events) or np.nan))
    masks = (np.eye(3, dtype=bool)[values] for values in (true, predicted))
    np.testing.assert_allclose(score_recording(*masks, IS_EVENT)[2:], expected)
