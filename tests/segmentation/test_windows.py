import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from tests.recordings import CLASSES, make_recordings
from tests.synthetic import write_cache
from vidrift import VidriftError
from vidrift.datasets import Clip, Manifest, make_clip_id
from vidrift.heads.pooling import MeanHead
from vidrift.model_selection.targets import FoldResult, HeldOut
from vidrift.segmentation.heads import RecordingView
from vidrift.segmentation.heads.window import WindowHead
from vidrift.segmentation.recordings import collect_recordings
from vidrift.segmentation.scoring import TimelineMetrics
from vidrift.segmentation.steps import StepLabels
from vidrift.segmentation.timeline import Windowing, compute_time_bins
from vidrift.segmentation.windows import Windows
from vidrift.training import cross_validate

TWO_SECONDS = Windowing(2, 1)
RATE = 10


def make_row(label, start, end, **columns):
    clip_id = make_clip_id("a.mp4", start, end)
    return Clip(clip_id, "/a.mp4", (label,) if label else (), start, end, **columns)


def make_steps(rows, duration=60, rate=RATE):
    manifest = Manifest("events", rows)
    (recording,) = collect_recordings(manifest)
    recording.duration = duration
    return StepLabels([recording], [np.arange(duration * rate + 1) / rate], manifest)


def label_windows(steps, windowing=TWO_SECONDS):
    """Return each window's labels, by its start in seconds."""
    labels, classes = steps.recordings[0].labels, np.array(steps.classes)
    view = RecordingView(None, 0, range(len(labels)), 1 / RATE)
    windows = Windows.cover_steps([view], 0, slice(0, len(labels)), windowing)
    matrix = windows.compute_labels(labels, classes != "background", steps.target_type)
    return dict(
        zip(windows.ranges[:, 0] / RATE, (tuple(classes[row]) for row in matrix), strict=True)
    )


def get_starts(windows, label):
    return [start for start, labels in windows.items() if label in labels]


def record_windows(monkeypatch):
    """Return a list that receives the (training, test) window tables of each split."""
    tables, cross_validate_clips = [], MeanHead.cross_validate

    def record_splits(head, clips, targets, splits):
        tables.extend(
            (clips.source.table[train], clips.source.table[test]) for train, test in splits
        )
        return cross_validate_clips(head, clips, targets, splits)

    monkeypatch.setattr(MeanHead, "cross_validate", record_splits)
    return tables


def write_recording(tmp_path, rows, duration):
    features = np.random.default_rng(0).random((duration * 5, 8))
    return write_cache(tmp_path, {"/a.mp4": features}, rows)


def score_steps(steps, decoded):
    rows = np.arange(len(steps.manifest))
    return TimelineMetrics(
        steps, HeldOut([rows], [FoldResult(1.0 * decoded, decoded=decoded)]), rows
    )


@given(st.floats(0.05, 100), st.floats(0.1, 20), st.floats(0.05, 1))
def test_windows_stay_in_range_and_their_time_bins_tile_it(length, window, hop_fraction):
    spans = Windowing(window, window * hop_fraction).make_spans(3, 3 + length)
    bins = compute_time_bins(spans)
    assert (bins[0, 0], bins[-1, 1]) == pytest.approx((3, 3 + length), abs=2e-3)
    assert (bins[1:, 0] == bins[:-1, 1]).all()
    assert np.diff(spans) == pytest.approx(min(window, length), abs=2e-3)
    assert (spans[:, 0] <= bins[:, 0] + 2e-3).all()
    assert (bins[:, 1] <= spans[:, 1] + 2e-3).all()


@given(st.integers(0, 5800), st.integers(1, 900), st.sampled_from([0.3, 1, 2]))
def test_an_event_of_any_length_gets_a_window(start, length, hop):
    steps = make_steps([make_row("jump", start / 100, (start + length) / 100)])
    assert get_starts(label_windows(steps, Windowing(2, hop)), "jump")


def test_a_window_has_the_event_that_fills_half_of_it_or_lies_in_it():
    rows = [make_row("walk", 10.2, 13.4), make_row("blink", 30.1, 30.3)]
    windows = label_windows(make_steps(rows))
    assert get_starts(windows, "walk") == [10, 11, 12]
    assert get_starts(windows, "blink") == [29, 30]
    assert len(get_starts(windows, "background")) == 59 - 5


@pytest.mark.parametrize("label", ["unwatched", None])
def test_no_training_window_overlaps_unwatched_or_unlabelled_time(label, tmp_path, monkeypatch):
    rows = [make_row("walk", start, start + 3) for start in (5, 12, 45, 54)]
    tables = record_windows(monkeypatch)
    cross_validate(
        write_recording(tmp_path, [*rows, make_row(label, 20.4, 40.4)], 60), "mean", window=2
    )
    spans = np.concatenate([train for train, _ in tables])[:, 1:] / 5
    assert not ((spans[:, 0] < 40.4) & (spans[:, 1] > 20.4)).any()
    assert {(18.4, 20.4), (40.4, 42.4)} <= set(map(tuple, spans.tolist()))


def test_frequent_overlaps_make_windows_multi_label_and_one_overlap_does_not():
    walks = [make_row("walk", start, start + 6) for start in (0, 10, 20, 30)]
    calls = [make_row("call", start + 2, start + 4) for start in (0, 10, 20, 30)]
    frequent, single = (
        label_windows(make_steps(walks + calls)),
        label_windows(make_steps(walks + calls[:1])),
    )
    assert (frequent[2], frequent[58]) == (("call", "walk"), ())
    assert (single[2], single[58]) == (("call",), ("background",))


@pytest.mark.parametrize("protocol", ["folds", "split", "random"])
@pytest.mark.parametrize("grouped", [False, True])
def test_no_training_window_overlaps_a_test_window(protocol, grouped, tmp_path, monkeypatch):
    rows = [
        make_row(
            "ab"[n % 2],
            10 * n,
            10 * n + 4,
            group=str(n // 4) if grouped else None,
            split="test" if n > 14 else "train",
        )
        for n in range(20)
    ]
    tables = record_windows(monkeypatch)
    heads = {"head": "mean", "settings": {"alpha": [1, 2]}}
    cross_validate(
        write_recording(tmp_path, rows, 200), **heads, window=2, protocol=protocol, jobs=1
    )
    assert tables
    for train, test in tables:
        assert len(train) > 200 / 3
        assert not ((train[:, 1:2] < test[:, 2]) & (train[:, 2:] > test[:, 1])).any()


def test_a_window_head_has_the_boundaries_of_its_events():
    (features, *others), (labels, *other_labels) = make_recordings(event_steps=20, idle_steps=20)
    head = WindowHead(window=6, hop=1).fit(others, other_labels, classes=CLASSES)
    assert (head.predict(features).labels.argmax(1) == labels).mean() > 0.95


def test_scores_per_second_are_scikit_learns_on_each_second():
    y_true, y_pred = np.random.default_rng(0).integers(0, 3, (2, 40)).repeat(3, axis=1)
    rows = [make_row("ab"[code], n, n + 1) for n, code in enumerate(y_true) if code < 2]
    metrics = score_steps(make_steps(rows, 120, rate=1), np.eye(3, dtype=bool)[y_pred])
    assert metrics.score(title="accuracy per second") == pytest.approx(
        accuracy_score(y_true, y_pred)
    )
    assert metrics.score(title="F1 per second") == pytest.approx(
        f1_score(y_true, y_pred, labels=[0, 1], average="macro")
    )


def test_an_interval_matches_one_event_and_unwatched_time_is_not_scored():
    rows = [make_row("a", *span) for span in [(1, 5), (6, 7), (10, 14), (40, 45)]]
    steps = make_steps([*rows, make_row("unwatched", 30, 50)], 50, rate=1)
    found = np.isin(np.arange(50), [1, 2, 3, 4, 5, 6, 10, 11, 13, 20, 41])
    metrics = score_steps(steps, np.column_stack([found, ~found]))
    assert metrics.score(title="F1 per event") == pytest.approx(2 * 2 / (3 + 4))
    assert metrics.score(title="F1@50") == pytest.approx(2 * 2 / (3 + 4))


def test_smoothing_weighs_neighbours_by_their_overlap():
    spike = np.array([0, 0, 1, 0, 0.0])[:, None]
    assert TWO_SECONDS.smooth(spike)[:, 0] == pytest.approx([0, 0.25, 0.5, 0.25, 0])
    assert (TWO_SECONDS.smooth(spike, 0) == spike).all()


@pytest.mark.parametrize(
    ("window", "hop", "message"),
    [
        (None, 1, "requires `window`"),
        (1, 2, "exceeds"),
        (0, None, "`window` must"),
        (2, 0, "`hop` must"),
    ],
)
def test_invalid_windows_are_rejected(window, hop, message):
    with pytest.raises(VidriftError, match=message):
        Windowing.from_options(window, hop)
