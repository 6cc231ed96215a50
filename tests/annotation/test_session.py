"""Predictions, queues, the audit and the export, without a server."""

import numpy as np
import pytest

import vidrift
from tests.annotation.helpers import EVENTS, read_rows, write_clips, write_recordings
from vidrift.annotation import AnnotationSession
from vidrift.annotation.candidates import ItemSpan
from vidrift.annotation.intervals import Interval
from vidrift.annotation.predictor import PredictedSpan
from vidrift.annotation.step_descriptors import DescriptorHead
from vidrift.annotation.totals import iter_total_rows
from vidrift.errors import VidriftError
from vidrift.retrieval.embeddings import ClipEmbeddings


@pytest.fixture
def recordings(tmp_path):
    """A session in which the first minute of the first recording is labelled."""
    cache, path = write_recordings(tmp_path), tmp_path / "labels.csv"
    with AnnotationSession(cache, path, "segmentation", run_directory=tmp_path / "runs") as session:
        for name in ("dig", "run"):
            session.editor.create_class(name)
        for start, end, label in EVENTS[:6]:
            session.editor.set_label(session.items[0].key, (start, end), label)
        session.editor.mark_reviewed(session.items[0].key, [(0, 60)])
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


def finish_true_audit(session):
    [(span, _)] = session.suggest("audit")
    for start, end, label in EVENTS:
        if (start := max(start, span.start)) < (end := min(end, span.end)):
            session.editor.set_label(session.items[span.item_index].key, (start, end), label)
    session.finish_audit(span)
    return span


def test_unlabelled_recordings_are_predicted_and_exported(recordings):
    events = [span for span in recordings.get_predictions(2) if span.label != "background"]
    assert [span.label for span in events] == [label for *_, label in EVENTS]
    np.testing.assert_allclose([span[:2] for span in events], [e[:2] for e in EVENTS], atol=0.41)
    job = recordings.start_export()
    job.thread.join()
    assert job.error is None
    assert (job.run.path / "report.html").is_file()
    totals = [row for row in read_rows(job.totals_path) if row["label"] == "dig"]
    assert [(row["video"], row["count"], row["reviewed_seconds"]) for row in totals] == [
        ("day1.mp4", "6", "12.0"), ("day2.mp4", "6", "0.0"), ("day3.mp4", "6", "0.0"),
    ]  # fmt: skip
    assert [float(row["seconds"]) for row in totals] == pytest.approx([24] * 3, abs=2)


def test_totals_prefer_labels_and_join_a_bout_across_the_reviewed_boundary(recordings):
    item = recordings.items[0]
    labels = [Interval(item.key, 0, 8, "background"), Interval(item.key, 8, 10, "dig")]
    predicted = [PredictedSpan(a, b, "dig", 1) for a, b in [(1, 2), (9, 13), (20, 21.5)]]
    assert next(iter_total_rows(item, labels, predicted, ["dig"]))[1:] == ("dig", 2, 6.5, 2, 4.5)
    assert list(iter_total_rows(item, labels, [], ["dig"]))[-1][1:4] == ("unwatched", 1, 110)


@pytest.mark.parametrize(("predicted_end", "expected_count"), [(10.3, 1), (30, 2)])
def test_totals_do_not_count_a_remainder_shorter_than_one_step(
    recordings, monkeypatch, predicted_end, expected_count
):
    key = recordings.items[1].key
    recordings.editor.set_label(key, (5, 10), "dig")
    recordings.editor.mark_reviewed(key, [(0, 10.25)])
    predicted = [PredictedSpan(5, predicted_end, "dig", 1)]
    monkeypatch.setattr(recordings, "get_predictions", lambda _: predicted)
    row = next(row for row in recordings.compute_totals() if row[:2] == ("day2.mp4", "dig"))
    assert row[2:4] == (expected_count, pytest.approx(5 + predicted_end - 10.25))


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
    assert recordings.predictor.score is None
    spans = [finish_true_audit(recordings) for _ in range(5)]
    masks, fit = [], DescriptorHead.fit

    def record_masks(head, features, labels, step_masks, **options):
        masks[:] = step_masks
        return fit(head, features, labels, step_masks, **options)

    monkeypatch.setattr(DescriptorHead, "fit", record_masks)
    for item in recordings.items:
        recordings.editor.accept_prediction(item.key, EVENTS)
        recordings.editor.mark_reviewed(item.key, [(0, 120)])
    recordings.trainer.wait_until_idle()
    for index, start, end in spans:
        assert not masks[index][max(int(5 * start) - 20, 0) : int(5 * end) + 20].any()
    assert all(mask.any() for mask in masks)
    assert recordings.predictor.score.span_count == 5
    assert recordings.predictor.score.value > 0.9


def test_only_a_drawn_span_can_be_audited(recordings):
    with pytest.raises(VidriftError, match="no longer pending"):
        recordings.finish_audit(ItemSpan(0, 3, 7))


def test_following_suggestions_does_not_change_the_audit_sample(tmp_path):
    draws = []
    for round_count in (0, 6):
        (tmp_path / str(round_count)).mkdir()
        session, true_labels = open_clips(tmp_path / str(round_count), 3)
        with session:
            for _ in range(round_count):
                for (index, *_), _ in session.suggest("next"):
                    session.editor.set_label(session.items[index].key, None, true_labels[index])
            draws.append([])
            for _ in range(8):
                [(span, _)] = session.suggest("audit")
                session.finish_audit(span, true_labels[span.item_index])
                draws[-1].append(span.item_index)
    assert draws[0] == draws[1]


def test_the_clip_score_uses_audits_only_and_training_omits_their_groups(tmp_path, monkeypatch):
    trained_rows, predict = [], ClipEmbeddings.predict

    def record_rows(embeddings, rows, targets):
        trained_rows[:] = rows.tolist()
        return predict(embeddings, rows, targets)

    monkeypatch.setattr(ClipEmbeddings, "predict", record_rows)
    session, true_labels = open_clips(tmp_path, 30, get_group=lambda index: f"g{index % 30}")
    with session:
        audited = []
        for is_correct in (True, True, True, False):
            [(span, _)] = session.suggest("audit")
            audited.append(index := span.item_index)
            session.finish_audit(span, true_labels[index if is_correct else index - 1])
        session.trainer.wait_until_idle()
        assert (session.predictor.score.value, session.predictor.score.span_count) == (0.75, 4)
        assert len(trained_rows) >= 20
        assert {row % 30 for row in trained_rows}.isdisjoint(index % 30 for index in audited)


def test_a_runs_mistake_is_offered_until_its_label_is_corrected(tmp_path):
    session, _ = open_clips(tmp_path, 60)
    with session:
        session.editor.set_label("videos/7.mp4", None, "c0")
        assert session.suggest("errors")[0].span.item_index == 7
    run = vidrift.train(session.cache, "mean", labels=tmp_path / "labels.csv", out=tmp_path / "run")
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
