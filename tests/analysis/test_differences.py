"""Differences between conditions, against SciPy's tests and simulated audits."""

import numpy as np
import pytest
from scipy import stats

import vidrift
from tests.analysis.helpers import (
    draw_spans,
    find_difference,
    make_audited_recording,
    make_ethogram,
    write_labels,
    write_table,
    write_timeline,
)
from vidrift.analysis.differences import compare_conditions, make_conditions
from vidrift.analysis.intervals import Sample, estimate_difference
from vidrift.analysis.sessions import Session

DURATION, SPAN_COUNT, DRAW_COUNT = 600, 100, 150
SECONDS = [3, 5, 4, 9, 8, 12, 20, 11]


def analyze_totals(tmp_path, design_rows, **options):
    events = {f"{n}.mp4": [(1, 1 + seconds, "groom")] for n, seconds in enumerate(SECONDS)}
    rows = [(video, *row) for video, row in zip(events, design_rows, strict=True)]
    design = write_table(tmp_path / "design.csv", "path,individual,condition", rows)
    return vidrift.analyze(write_timeline(tmp_path / "events.csv", events), design, **options)


def assert_equals_test(row, test):
    assert (row.low, row.high) == pytest.approx(tuple(test.confidence_interval()))
    assert row.p_value == pytest.approx(test.pvalue)


def test_every_pair_of_conditions_has_a_welch_interval_and_is_marked_uncorrected(tmp_path):
    result = analyze_totals(tmp_path, zip("abcdefgh", "zzzyyxxx", strict=True))
    groups = {"z": SECONDS[:3], "y": SECONDS[3:5], "x": SECONDS[5:]}
    rows = [row for row in result.differences if row.measure == "seconds"]
    assert [row.conditions for row in rows] == [("z", "y"), ("z", "x"), ("y", "x")]
    for row in rows:
        first, second = (groups[name] for name in row.conditions)
        assert_equals_test(row, stats.ttest_ind(second, first, equal_var=False))
    assert not any(row.is_corrected for row in result.differences)
    assert rows[0].correction == "uncorrected: label 50 audit spans"  # all 5 minutes


def test_individuals_in_both_conditions_have_a_paired_interval(tmp_path):
    row = find_difference(analyze_totals(tmp_path, zip("abcddcba", "xxxxyyyy", strict=True)))
    assert_equals_test(row, stats.ttest_rel(SECONDS[:3:-1], SECONDS[:4]))


def test_several_files_of_an_individual_are_one_observation(tmp_path):
    row = find_difference(analyze_totals(tmp_path, zip("aabbccdd", "xxxxyyyy", strict=True)))
    assert_equals_test(row, stats.ttest_ind([20, 31], [8, 13], equal_var=False))
    row = find_difference(analyze_totals(tmp_path, zip("aaaabbbb", "xxxxyyyy", strict=True)))
    assert (row.estimate, row.low, row.high) == (30, None, None)


def test_partly_paired_intervals_cover_the_true_difference():
    rng, coverage = np.random.default_rng(0), []
    for _ in range(1000):
        values = rng.normal(0, 1, 8) + rng.normal(0, 0.5, (2, 8))
        first = Sample(dict(zip("abcdef", values[0], strict=False)), 5)
        second = Sample(dict(zip("bcdefgh", values[1, 1:], strict=True)), 6)
        estimate = estimate_difference(first, second)
        coverage.append(estimate.low <= 0 <= estimate.high)
    assert 0.93 < np.mean(coverage) < 0.98


def make_events(rng, count, seconds):
    starts = rng.choice(np.arange(0, DURATION - seconds, seconds + 1), count, replace=False)
    return [(start, start + seconds, "groom") for start in sorted(starts.tolist())]


def simulate_audits(bout_counts, bout_seconds, recalls, audited_count=6):
    """Return the errors of the corrected difference and of the audit alone, and the coverage."""
    rng, conditions, totals = np.random.default_rng(0), [], []
    for count, recall in zip(bout_counts, recalls, strict=True):
        true = [make_events(rng, count, bout_seconds) for _ in range(6)]
        found = [[event for event in events if rng.random() < recall] for events in true]
        conditions.append([
            [make_ethogram(events, 0, DURATION) for events in pair]
            for pair in zip(true, found, strict=True)
        ])  # fmt: skip
        totals.append(count * bout_seconds)
    outcomes, expected = [], totals[1] - totals[0]
    for _ in range(DRAW_COUNT):
        sessions, audit_totals = [], [0, 0]
        for number, individuals in enumerate(conditions):
            sizes = rng.permutation([10] * audited_count + [0] * (6 - audited_count))
            for pair, size in zip(individuals, sizes, strict=True):
                recording = make_audited_recording(*pair, draw_spans(rng, 0, SPAN_COUNT, size))
                sessions.append(Session(str(len(sessions)), str(number), "", {}, recording))
                audited = pair[0].restrict_to(recording.audit).get_bouts("groom")
                audit_totals[number] += 10 * np.diff(audited).sum() / audited_count
        row = compare_conditions(make_conditions(sessions, ["groom"]), ["groom"])[0]
        errors = row.estimate - expected, audit_totals[1] - audit_totals[0] - expected
        outcomes.append([*errors, row.is_corrected and row.low <= expected <= row.high])
    return np.transpose(outcomes)


@pytest.mark.parametrize("audited_count", [6, 3])
def test_the_correction_removes_the_bias_of_a_model_that_is_worse_in_one_condition(audited_count):
    errors, audit_errors, coverage = simulate_audits((30, 40), 3, (0.95, 0.6), audited_count)
    assert abs(errors.mean()) < 2.5 * stats.sem(errors) < 5  # the model alone is 43 s off
    assert coverage.mean() >= 0.93
    assert audit_errors.var() / errors.var() > 1.5


def test_a_rare_behaviour_that_the_model_misses_is_covered():
    errors, _, coverage = simulate_audits((1, 2), 5, (1, 0))
    assert abs(errors.mean()) < 2.5 * stats.sem(errors)
    assert coverage.mean() >= 0.95


@pytest.fixture
def study(tmp_path):
    """Grooming fills half of every 6 s in a and b, and all of it in c and d."""
    true = {v: [(t, t + (3 if v < "c" else 6), "groom") for t in range(0, 60, 6)] for v in "abcd"}
    design = write_table(
        tmp_path / "design.csv", "path,condition", zip("abcd", "xxyy", strict=True)
    )
    spans = {video: [(6, 12), (36, 42)] for video in true}

    def analyze_study(predicted, source="audit", audited="abcd", trained_on=(), extra_spans=None):
        events = write_timeline(tmp_path / "events.csv", predicted, trained_on=trained_on)
        labels = [write_labels(tmp_path / "l.csv", true, {v: spans[v] for v in audited}, source)]
        if extra_spans:
            labels.append(write_labels(tmp_path / "more.csv", true, extra_spans, "manual"))
        return vidrift.analyze(events, design=design, labels=labels)

    return analyze_study


NOTHING = dict.fromkeys("abcd", ())


def test_audit_rows_correct_seconds_and_fractions_only(study):
    result = study(NOTHING)
    assert [row.measure for row in result.differences if row.is_corrected] == [
        "seconds",
        "fraction",
    ]
    assert [row.estimate for row in result.differences[:2]] == pytest.approx([30, 0.5])
    assert "cannot correct" in find_difference(result, measure="bouts").correction


@pytest.mark.parametrize("options", [{"source": "manual"}, {"audited": "abc"}])
def test_other_labels_and_one_audited_individual_do_not_correct(study, options):
    result = study(NOTHING, **options)
    assert not any(row.is_corrected for row in result.differences)
    assert "not corrected" in result.notes[-1]


@pytest.mark.parametrize("extra_spans", [{"c": [(12, 30)]}, {"c": [(0, 6), (12, 36), (42, 60)]}])
def test_labels_beside_the_audit_are_not_counted_twice(study, extra_spans):
    assert find_difference(study(NOTHING, extra_spans=extra_spans)).estimate == pytest.approx(30)


def test_predictions_of_a_model_that_was_fitted_on_the_audit_are_not_used(study):
    memorized = {v: [(t, t + (3 if v < "c" else 6), "groom") for t in (6, 36)] for v in "abcd"}
    assert find_difference(study(memorized)).estimate == pytest.approx(6)
    result = study(memorized, trained_on="abcd")
    assert find_difference(result).estimate == pytest.approx(30)
    assert "audit alone" in str(result.notes) and not result.checked


def test_an_audit_of_events_without_their_background_does_not_correct(tmp_path):
    rows = [(f"{n}.mp4", "groom", 1, 2, "audit") for n in range(8)]
    labels = write_table(tmp_path / "labels.csv", "path,label,start,end,source", rows)
    result = analyze_totals(tmp_path, zip("abcdefgh", "xxxxyyyy", strict=True), labels=labels)
    assert not find_difference(result).is_corrected
    assert 'no "background" rows' in result.notes[0]
