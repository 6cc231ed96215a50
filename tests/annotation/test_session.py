"""Predictions, queues, the audit and the export, without a server."""

import threading
from collections import Counter

import numpy as np
import pytest

import vidrift
from tests.annotation.helpers import EVENTS, read_rows, write_clips, write_recordings
from vidrift.annotation import AnnotationSession, routes
from vidrift.annotation.candidates import ItemSpan
from vidrift.annotation.commands import apply_command
from vidrift.annotation.intervals import Interval
from vidrift.annotation.items import Item
from vidrift.annotation.predictor import PredictedSpan
from vidrift.annotation.totals import TOTALS_HEADER, make_item_totals
from vidrift.datasets import Clip
from vidrift.errors import VidriftError
from vidrift.segmentation.heads import ReservoirStepHead


@pytest.fixture
def recordings(tmp_path):
    """A session in which the first minute of the first recording is labelled."""
    cache, path = write_recordings(tmp_path), tmp_path / "labels.csv"
    with AnnotationSession(cache, path, "segmentation", run_directory=tmp_path / "runs") as session:
        for name in ("dig", "run"):
            session.editor.create_class(name)
        for start, end, label in EVENTS[:6]:
            session.editor.set_label(session.items[0].key, (start, end), label)
        session.editor.mark_reviewed(session.items[0].key, (0, 60))
        session.trainer.wait_until_idle()
        yield session


def open_clips(directory, labelled_count, run=None, **options):
    cache, true_labels = write_clips(directory, **options)
    path = directory / "labels.csv"
    if not path.exists():
        rows = [f"videos/{index}.mp4,{true_labels[index]}" for index in range(labelled_count)]
        path.write_text("\n".join(["path,label", *rows]))
    return AnnotationSession(
        cache, path, "classification", None, run, directory / "runs"
    ), true_labels


def get_true_label(seconds):
    return next((label for start, end, label in EVENTS if start <= seconds < end), "background")


def answer_draw(session, label=None):
    """Label the next draw with `label` or else with `EVENTS`, and return it."""
    session.blind_check.start()
    span = session.blind_check.pending
    answers = [(span.start, span.end, label)] if label else EVENTS
    spans = [{"start": start, "end": end, "label": name} for start, end, name in answers]
    draw = {"item": span.item_index, "start": span.start, "end": span.end}
    apply_command(session, {"command": "answer_draw", **draw, "spans": spans})
    return span


def test_the_totals_and_the_score_are_those_of_the_saved_run(recordings):
    events = [span for span in recordings.reveal_predictions(2)[0] if span.label != "background"]
    assert [span.label for span in events] == [label for *_, label in EVENTS]
    np.testing.assert_allclose([span[:2] for span in events], [e[:2] for e in EVENTS], atol=0.41)
    audit = answer_draw(recordings)
    recordings.blind_check.stop()
    job = recordings.start_export()
    job.thread.join()
    assert job.error is None
    assert (job.run.path / "report.html").is_file()
    totals = [row for row in read_rows(job.totals_path) if row["label"] == "dig"]
    assert [(row["video"], row["count"], row["scored_seconds"]) for row in totals] == [
        (f"day{day}.mp4", "6", "120.0") for day in (1, 2, 3)
    ]
    assert [float(row["seconds"]) for row in totals] == pytest.approx([24] * 3, abs=2)
    timelines = vidrift.load_model(job.run).predict_timelines(recordings.cache, closed_set=True)
    assert [(float(row["start"]), row["label"]) for row in read_rows(job.events_path)] == [
        (interval.start, interval.label) for item in timelines for interval in item.intervals
    ]
    assert recordings.get_score() == job.score
    assert job.score.span_count == 1
    assert not any(
        clip.path == recordings.items[audit.item_index].clip.path
        and clip.start < audit.end
        and clip.end > audit.start
        for clip in job.run.manifest.clips
    )


def test_a_second_save_during_training_has_the_newer_labels(recordings, monkeypatch):
    can_finish = threading.Event()

    def fail_training(*_, **__):
        can_finish.wait()
        raise VidriftError("Too few labels.")

    monkeypatch.setattr("vidrift.annotation.export.train", fail_training)
    first = recordings.start_export()
    recordings.editor.set_label(recordings.items[2].key, (0, 100), "dig")
    second = recordings.start_export()
    assert routes.get_export(recordings, {})["totals_file"] is None
    can_finish.set()
    second.thread.join()
    for job, expected in (first, "0.0"), (second, "100.0"):
        rows = read_rows(job.totals_path)
        assert [row["reviewed_seconds"] for row in rows if row["label"] == "dig"][2] == expected


ITEM = Item("v", Clip("v", "/v.mp4"), 0, 120, 120)


def test_totals_prefer_labels_and_join_a_bout_across_the_reviewed_boundary():
    labels = [Interval("v", 0, 8, "background"), Interval("v", 8, 10, "dig")]
    predicted = [PredictedSpan(a, b, "dig", 1) for a, b in [(1, 2), (9, 13), (20, 21.5)]]
    row = make_item_totals(ITEM, labels, predicted, ["dig"])[0]
    assert dict(zip(TOTALS_HEADER, row, strict=True)) == {
        "video": "v", "label": "dig", "count": 2, "seconds": 6.5, "reviewed_seconds": 2,
        "predicted_seconds": 4.5, "scored_seconds": 14.5,
    }  # fmt: skip


def test_totals_are_empty_without_labels_and_predictions():
    assert make_item_totals(ITEM, [], [], ["dig"]) == [
        ["v", "dig", "", "", "", "", 0],
        ["v", "unwatched", 1, 120, 0, 0, 0],
    ]


@pytest.mark.parametrize(("predicted_end", "expected"), [(10.3, [1, 5]), (30, [2, 24.75])])
def test_totals_omit_a_remainder_shorter_than_one_step(predicted_end, expected):
    labels = [Interval("v", 5, 10, "dig"), Interval("v", 10, 10.25, "background")]
    predicted = [PredictedSpan(5, predicted_end, "dig", 1)]
    assert make_item_totals(ITEM, labels, predicted, ["dig"], 0.2)[0][2:4] == expected


def test_queues_offer_unreviewed_spans_of_the_requested_kind(recordings):
    example = ItemSpan(0, 13, 17)
    for suggestions in (
        recordings.suggest("class", "run"),
        recordings.suggest("search", None, example),
    ):
        assert len(suggestions) >= 3
        assert {get_true_label((s.span.start + s.span.end) / 2) for s in suggestions} == {"run"}
        assert all(s.span.item_index > 0 or s.span.start >= 60 for s in suggestions)
    skipped = recordings.suggest("next")[0]
    recordings.queues.skip(skipped.span)
    assert skipped not in recordings.suggest("next")


def test_a_wrong_interval_is_the_first_doubtful_label(recordings):
    for start, end, label in EVENTS:
        wrong_label = "dig" if start == 53 else label
        recordings.editor.set_label(recordings.items[1].key, (start, end), wrong_label)
    span, held_out = recordings.suggest("errors")[0]
    assert (span, held_out[0].label) == ((1, 53, 57), "run")


def test_audited_spans_and_their_surroundings_are_scored_and_not_trained_on(
    recordings, monkeypatch
):
    assert recordings.get_score() is None
    spans = [answer_draw(recordings) for _ in range(5)]
    recordings.blind_check.stop()
    masks, fit = [], ReservoirStepHead.fit

    def record_masks(head, features, labels, step_masks, **options):
        masks[:] = step_masks
        return fit(head, features, labels, step_masks, **options)

    monkeypatch.setattr(ReservoirStepHead, "fit", record_masks)
    with recordings.store.lock:
        for item in recordings.items:
            recordings.editor.accept_prediction(item.key, EVENTS)
            recordings.editor.mark_reviewed(item.key, (0, 120))
    recordings.trainer.wait_until_idle()
    for index, start, end in spans:
        assert not masks[index][max(int(5 * start) - 20, 0) : int(5 * end) + 20].any()
    assert all(mask.any() for mask in masks)
    assert recordings.get_score().span_count == 5
    assert recordings.get_score().accuracy > 0.9


def test_draws_are_spread_evenly_and_do_not_depend_on_labels(tmp_path):
    cache, draws = write_recordings(tmp_path), []
    for name in ("unlabelled.csv", "labelled.csv"):
        with AnnotationSession(cache, tmp_path / name, "segmentation") as session:
            session.editor.create_class("dig")
            for item in session.items if draws else ():
                for start, end, _ in EVENTS:
                    session.editor.set_label(item.key, (start, end), "dig")
            draws.append([answer_draw(session, "dig") for _ in range(12)])
    assert draws[0] == draws[1]
    assert Counter(span.item_index for span in draws[0]) == {0: 4, 1: 4, 2: 4}
    audited = [row for row in read_rows(tmp_path / "labelled.csv") if row["source"] == "audit"]
    assert sum(float(row["end"]) - float(row["start"]) for row in audited) == 12 * 6


def test_no_prediction_leaves_the_server_during_a_check(recordings):
    recordings.editor.accept_prediction(recordings.items[1].key, EVENTS)
    answer_draw(recordings)
    for index in range(3):
        item = routes.get_item(recordings, {"item": index})
        assert (item["predictions"], item["confidence"], item["labels"]) == ([], "", [])
    assert recordings.get_score() is None
    for handler, document in [
        (routes.list_suggestions, {"queue": "errors"}),
        (routes.list_items, {"query": "dig", "item": 0}),
        (routes.list_revisions, {"before": 99}),
        (apply_command, {"command": "export"}),
    ]:
        with pytest.raises(VidriftError, match="during a blind check"):
            handler(recordings, document)
    apply_command(recordings, {"command": "undo"})
    with pytest.raises(VidriftError, match="during a blind check"):
        apply_command(recordings, {"command": "undo"})


def test_an_open_draw_and_a_clip_displayed_with_its_prediction_are_never_drawn_again(tmp_path):
    with open_clips(tmp_path, 9, count=15)[0] as session:
        session.trainer.wait_until_idle()
        session.blind_check.start()
        open_draw = session.blind_check.pending
        session.blind_check.stop()
        with pytest.raises(VidriftError, match="no longer open"):
            session.blind_check.require_pending(open_draw)
        exposed, *others = sorted(set(range(9, 15)) - {open_draw.item_index})
        assert routes.get_item(session, {"item": exposed})["predictions"]
    with AnnotationSession(session.cache, tmp_path / "labels.csv", "classification") as session:
        assert sorted(answer_draw(session, "c0").item_index for _ in others) == others
        assert session.blind_check.pending is None


def test_following_suggestions_does_not_change_the_audit_sample(tmp_path):
    draws = []
    for round_count in (0, 6):
        (tmp_path / str(round_count)).mkdir()
        session, true_labels = open_clips(tmp_path / str(round_count), 3)
        with session:
            for _ in range(round_count):
                for (index, *_), _ in session.suggest("next"):
                    session.editor.set_label(session.items[index].key, None, true_labels[index])
            draws.append([answer_draw(session, "c0") for _ in range(8)])
    assert draws[0] == draws[1]


def test_the_clip_score_uses_audits_only_and_the_run_omits_their_groups(tmp_path):
    session, true_labels = open_clips(tmp_path, 30, get_group=lambda index: f"g{index % 30}")
    with session:
        audited = []
        session.blind_check.start()
        for is_correct in (True, True, True, False):
            audited.append(index := session.blind_check.pending.item_index)
            answer_draw(session, true_labels[index if is_correct else index - 1])
        session.blind_check.stop()
        session.trainer.wait_until_idle()
        assert (session.get_score().accuracy, session.get_score().span_count) == (0.75, 4)
        job = session.start_export()
        job.thread.join()
    assert (job.error, job.score.accuracy) == (None, 0.75)
    trained_groups = {clip.group for clip in job.run.manifest.clips}
    assert len(trained_groups) >= 20
    assert trained_groups.isdisjoint(f"g{index % 30}" for index in audited)


def test_a_runs_mistake_is_offered_until_its_label_is_corrected(tmp_path):
    session, _ = open_clips(tmp_path, 60)
    with session:
        session.editor.set_label("videos/7.mp4", None, "c0")
        assert session.suggest("errors")[0].span.item_index == 7
    run = vidrift.train(session.cache, "mean", labels=session.files.path, out=tmp_path / "run")
    with open_clips(tmp_path, 60, run)[0] as session:
        [(span, held_out)] = session.suggest("run")
        assert (span.item_index, held_out[0].label) == (7, "c1")
        session.editor.set_label("videos/7.mp4", None, "c1")
        assert session.suggest("run") == []


def test_a_segmentation_runs_longest_mistake_is_the_wrong_label(tmp_path):
    cache, path = write_recordings(tmp_path), tmp_path / "labels.csv"
    rows = [
        f"videos/day{day}.mp4,{'dig' if (day, start) == (2, 53) else label},{start},{end}"
        for day in (1, 2, 3)
        for start, end, label in EVENTS
    ]
    path.write_text("\n".join(["path,label,start,end", *rows]))
    run = vidrift.train(cache, labels=path, task="segmentation", out=tmp_path / "run")
    with AnnotationSession(cache, path, "segmentation", run=run) as session:
        span, held_out = session.suggest("run")[0]
    assert (span, held_out[0].label) == (pytest.approx((1, 53, 57), abs=0.41), "run")
