import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from vidrift import VidriftError
from vidrift.cache import as_sequences
from vidrift.datasets import Clip, Manifest, make_clip_id
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.splits import CrossValidationConfig, make_plan
from vidrift.segmentation.events import TimelineScores
from vidrift.segmentation.timeline import Windowing, compute_time_bins
from vidrift.segmentation.windows import Windows, collect_recordings

TWO_SECONDS = Windowing(2, 1)


def make_row(label, start, end, **columns):
    return Clip(
        make_clip_id("a.mp4", start, end),
        "/a.mp4",
        (label,) if label else (),
        start,
        end,
        **columns,
    )


def make_window_manifest(rows, duration=60, windowing=TWO_SECONDS):
    manifest = Manifest("events", rows)
    recordings = collect_recordings(manifest)
    for recording in recordings:
        recording.duration = duration
    return Windows(recordings, windowing, manifest).manifest


def get_starts(manifest, label):
    return [clip.start for clip in manifest.clips if label in clip.labels]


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
    windows = make_window_manifest(
        [make_row("jump", start / 100, (start + length) / 100)], 60, Windowing(2, hop)
    )
    assert get_starts(windows, "jump")


def test_a_window_has_the_event_that_fills_half_of_it_or_lies_in_it():
    windows = make_window_manifest([make_row("walk", 10.2, 13.4), make_row("blink", 30.1, 30.3)])
    assert get_starts(windows, "walk") == [10, 11, 12]
    assert get_starts(windows, "blink") == [29, 30]
    assert len(get_starts(windows, "background")) == 59 - 5


@pytest.mark.parametrize("label", ["unwatched", None])
def test_no_window_overlaps_unwatched_or_unlabelled_time(label):
    windows = make_window_manifest([make_row("walk", 5, 8), make_row(label, 20.5, 40.5)]).clips
    assert not [clip for clip in windows if clip.start < 40.5 and clip.end > 20.5]
    assert {(18.5, 20.5), (40.5, 42.5)} <= {clip.interval for clip in windows}


def test_frequent_overlaps_make_windows_multi_label_and_one_overlap_does_not():
    walks = [make_row("walk", start, start + 6) for start in (0, 10, 20, 30)]
    calls = [make_row("call", start + 2, start + 4) for start in (0, 10, 20, 30)]
    frequent, single = make_window_manifest(walks + calls), make_window_manifest(walks + calls[:1])
    assert (frequent.multi_label, frequent.clips[2].labels, frequent.clips[-1].labels) == (
        True,
        ("call", "walk"),
        (),
    )
    assert (single.multi_label, single.clips[2].labels) == (False, ("call",))


@pytest.mark.parametrize("protocol", ["folds", "split", "random"])
@pytest.mark.parametrize("grouped", [False, True])
def test_no_training_window_overlaps_a_test_window(protocol, grouped):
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
    clips = make_window_manifest(rows, 200).clips
    data = Dataset(
        clips,
        ["same"] * len(clips),
        False,
        as_sequences(np.random.default_rng(0).random((len(clips), 1, 8))),
    )
    spans = np.array([clip.interval for clip in clips])
    for train, test in make_plan(data, CrossValidationConfig(protocol), windowed=True).splits:
        starts, ends = spans[train].T[..., None]
        assert len(train) > len(clips) / 3
        assert not ((starts < spans[test, 1]) & (ends > spans[test, 0])).any()


def test_scores_per_second_are_scikit_learns_on_each_second():
    classes = ["a", "b", "background"]
    y_true, y_pred = np.random.default_rng(0).integers(0, 3, (2, 40)).repeat(3, axis=1)
    events = {n: [(s, s + 1) for s in np.flatnonzero(y_true == classes.index(n))] for n in "ab"}
    scores = TimelineScores(classes, multi_label=False)
    scores.add(events, np.arange(120)[:, None] + [0, 1], np.eye(3, dtype=bool)[y_pred])
    assert scores.compute_scores()["accuracy per second"] == pytest.approx(
        accuracy_score(y_true, y_pred)
    )
    assert scores.compute_scores()["F1 per second"] == pytest.approx(
        f1_score(y_true, y_pred, labels=[0, 1], average="macro")
    )


def test_an_interval_matches_one_event_and_untested_time_is_not_scored():
    selected = np.zeros((30, 1), bool)
    selected[[1, 2, 3, 4, 5, 6, 10, 12, 20]] = True  # over two events; twice in one; in none
    scores = TimelineScores(["a"], multi_label=True)
    scores.add(
        {"a": [(1, 3), (5, 7), (10, 13), (40, 45)]}, np.arange(30)[:, None] + [0, 1], selected
    )
    assert scores.compute_scores()["F1 per event"] == pytest.approx(2 * 2 / (3 + 4))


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
