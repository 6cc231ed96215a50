import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter1d

from tests.recordings import CLASSES, make_features, make_labels, make_recordings
from vidrift import VidriftError, make_head
from vidrift.nn.two_stage import compute_moving_means
from vidrift.segmentation.heads import StepHead, training_set
from vidrift.segmentation.metrics import score_recording


def fit_head(features, labels, masks=None, name="reservoir", classes=CLASSES, **settings):
    return make_head(name, per_step=True, **settings).fit(features, labels, masks, classes=classes)


def compute_f1(head, features, labels):
    y_true = labels if labels.ndim == 2 else np.eye(len(CLASSES), dtype=bool)[labels]
    return score_recording(y_true, head.predict(features).labels, head.is_event)[-1]


def test_moving_means_exclude_the_padding():
    values, mask = torch.rand(1, 16, 3), (torch.arange(16) < 12).float()[None, :, None]
    sums, counts = (uniform_filter1d(x[0, :12], 5, 0, mode="constant") for x in (values, mask))
    actual = compute_moving_means(values * mask, mask, radius=2)[0, :12]
    np.testing.assert_allclose(actual, sums / counts, rtol=1e-5)


def test_a_class_with_one_labelled_event_is_recognized():
    (features,), (labels,) = make_recordings(1, order=[1, 2, 1, 2, 1], noise=0.3)
    mask = np.arange(len(labels)) < np.flatnonzero(labels == 2)[0] + 14
    assert compute_f1(fit_head([features], [labels], [mask]), features, labels) == 1


def test_classes_that_differ_only_in_motion_are_separated_in_wide_features():
    rng = np.random.default_rng(0)
    labels = np.arange(600) // 20 % 2
    features = np.cumsum(rng.normal(size=(600, 300)) * (1 + labels[:, None]), 0) % 50
    head = fit_head([features[:400]], [labels[:400]], classes=CLASSES[:2])
    assert (head.predict(features[400:]).labels[:, 1] == labels[400:]).mean() > 0.9


@pytest.mark.parametrize(("event_steps", "idle_steps"), [(1, 5), (200, 200), (4, 400)])
def test_time_scales_follow_the_events(event_steps, idle_steps):
    features, labels = make_recordings(3, noise=0.5, event_steps=event_steps, idle_steps=idle_steps)
    head = fit_head(features[:2], labels[:2])
    assert compute_f1(head, features[2], labels[2]) > 0.9
    totals = head.predict(features[2]).labels.sum(0)
    assert totals[1:].sum() == pytest.approx((labels[2] > 0).sum(), rel=0.1)


def test_unseen_order_and_a_behaviour_that_fills_a_recording():
    features, labels = make_recordings(10, order=[1, 2, 3], idle_steps=0)
    head, rng = fit_head(features, labels), np.random.default_rng(1)
    reordered = make_labels(rng, order=[3, 2, 1, 3, 1], idle_steps=0)
    assert (head.predict(make_features(rng, reordered)).labels.argmax(1) == reordered).mean() > 0.85
    assert head.predict(make_features(rng, np.full(300, 2))).labels[:, 2].mean() > 0.95


def test_overlapping_behaviours():
    rng = np.random.default_rng(0)
    labels = np.column_stack([make_labels(rng, 60)[:900] > 0 for _ in range(3)])
    features = make_features(rng, labels)
    head = fit_head([features[:700]], [labels[:700]], classes=CLASSES[1:])
    assert compute_f1(head, features[700:], labels[700:]) > 0.9


def test_order_is_rejected_for_overlapping_classes():
    labels = np.arange(60)[:, None] // [5, 7, 11] % 2 > 0
    features = make_features(np.random.default_rng(0), labels)
    with pytest.raises(VidriftError, match="do not overlap"):
        fit_head([features], [labels], classes=CLASSES[1:], order=True)


def test_masked_labels_and_distant_steps_have_no_effect():
    (features,), (labels,) = make_recordings(1, event_count=200)
    mask = np.arange(len(labels)) < 300
    expected = fit_head([features], [labels], [mask]).predict(features, 0, 400)
    changed = np.where(np.arange(len(labels))[:, None] < 1000, features, 9)
    head = fit_head([changed], [np.where(mask, labels, 1)], [mask])
    np.testing.assert_array_equal(head.predict(changed, 0, 400).probabilities, expected[0])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("reservoir", {"center": True, "position": True, "order": True}),
        ("ms-tcn", {"stages": 2, "layers": 3, "width": 16, "epochs": 8, "learning_rate": 0.01}),
        ("pic", {"layers": 2, "width": 32, "epochs": 4, "learning_rate": 0.01}),
    ],
)
def test_saved_head_predicts_the_same_in_any_chunks(name, settings, tmp_path, monkeypatch):
    features, labels = make_recordings(4, event_steps=30, event_count=9)
    head = fit_head(features[:3], labels[:3], name=name, **settings)
    assert compute_f1(head, features[3], labels[3]) > 0.8
    expected = head.predict(features[3]).probabilities
    head.save(tmp_path / "head")
    monkeypatch.setattr(training_set, "CHUNK_STEPS", 50)
    monkeypatch.setattr(training_set, "READ_VALUES", 1)
    actual = StepHead.load(tmp_path / "head").predict(features[3], 31, 333).probabilities
    np.testing.assert_allclose(actual, expected[31:333], atol=2e-3)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.zeros(9, int), "Label some events"), (np.full(9, 7), "below 4"), (np.ones(8), "shape")],
)
def test_invalid_labels_are_rejected(labels, message):
    with pytest.raises(VidriftError, match=message):
        fit_head([np.ones((9, 3))], [labels])


def test_totals_are_unbiased_for_noisy_rare_events():
    features, labels = make_recordings(4, noise=2.2, idle_steps=190, event_count=18)
    head = fit_head(features[:2], labels[:2])
    predicted = sum(head.predict(steps).labels[:, 1:].sum() for steps in features[2:])
    assert predicted == pytest.approx((np.concatenate(labels[2:]) > 0).sum(), rel=0.15)
