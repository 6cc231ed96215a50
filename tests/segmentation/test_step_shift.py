"""The default head follows footage whose order, durations or frequencies differ from training."""

import numpy as np
import pytest

from tests.recordings import CLASSES, make_recordings
from vidrift.segmentation.heads import ReservoirStepHead
from vidrift.segmentation.metrics import find_events

NOISE = 1.1


def fit_head(count, **options):
    return ReservoirStepHead().fit(*make_recordings(count, 0, NOISE, **options), classes=CLASSES)


def predict_labels(head, **options):
    """Return the true and the predicted label masks of four new recordings."""
    features, labels = make_recordings(4, 1, NOISE, **options)
    predicted = np.concatenate([head.predict(steps).labels for steps in features])
    return np.eye(len(CLASSES), dtype=bool)[np.concatenate(labels)], predicted


@pytest.fixture(scope="module")
def procedure_head():
    return fit_head(10, order=[1, 2, 3], event_steps=30, idle_steps=0)


@pytest.fixture(scope="module")
def bout_head():
    return fit_head(4, event_count=9, event_steps=20, idle_steps=100)


def test_a_skipped_step_is_not_reported(procedure_head):
    _, predicted = predict_labels(procedure_head, order=[1, 3], event_steps=30, idle_steps=0)
    assert not predicted[:, 2].any()


def test_a_reversed_order_is_followed(procedure_head):
    true, predicted = predict_labels(procedure_head, order=[3, 2, 1], event_steps=30, idle_steps=0)
    assert (true == predicted).all(1).mean() > 0.9


@pytest.mark.parametrize(("event_steps", "idle_steps"), [(6.7, 100), (20, 4), (20, 580), (6.7, 17)])
def test_shorter_rarer_or_more_frequent_bouts_are_counted(bout_head, event_steps, idle_steps):
    options = {"event_steps": event_steps, "idle_steps": idle_steps}
    true, predicted = (mask[:, 1:] for mask in predict_labels(bout_head, **options))
    _, retrained = predict_labels(fit_head(4, event_count=9, **options), **options)
    for expected in (true, retrained[:, 1:]):
        assert len(find_events(predicted)) == pytest.approx(len(find_events(expected)), rel=0.15)
        assert predicted.sum() == pytest.approx(expected.sum(), rel=0.15)


def test_position_separates_identical_steps_of_a_fixed_procedure():
    features, labels = make_recordings(9, order=[1, 1, 1, 1], event_steps=12, idle_steps=60)
    labels = [np.where(np.arange(len(y)) > len(y) / 2, 2 * y, y) for y in labels]
    head = ReservoirStepHead(position=True).fit(features[1:], labels[1:], classes=CLASSES)
    is_event = labels[0] > 0
    assert (head.predict(features[0]).labels.argmax(1) == labels[0])[is_event].mean() > 0.85
