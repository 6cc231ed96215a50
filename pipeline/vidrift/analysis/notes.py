"""The caveats of an analysis, as sentences that name the remedy."""

from collections import Counter
from collections.abc import Iterator, Sequence

from vidrift.analysis.correction import AUDIT_SPAN_SECONDS
from vidrift.analysis.differences import MIN_RELATIVE_COMPLETENESS, Condition
from vidrift.analysis.keys import RecordingSet
from vidrift.analysis.sessions import Session
from vidrift.errors import format_list
from vidrift.segmentation.spans import intersect_spans, sum_seconds


def format_note(template: str, names: Sequence[object]) -> list[str]:
    """Return `template` with the distinct `names` in place of {}, or nothing if there are none."""
    return [template.format(format_list(list(dict.fromkeys(names))))] if names else []


def iter_session_notes(sessions: Sequence[Session]) -> Iterator[str]:
    yield from format_note(
        "No time was scored, so the values are empty and are not compared: {}.",
        [item.path for item in sessions if not item.recording.scored_seconds],
    )
    yield from format_note(
        "The length of these recordings is not known, so each is taken to end with its last "
        'event: {}. Add a "background" row up to the end, or pass `videos`.',
        [item.path for item in sessions if not item.recording.has_known_end],
    )
    yield from format_note(
        'By their "start", these files are not consecutive. The time between is unscored: {}.',
        [item.path for item in sessions if len(item.recording.extent) > 1],
    )
    yield from format_note(
        "The model was fitted on these recordings, so their correction uses the audit alone, and "
        "is less precise: {}. For held-out predictions, pass the run's directory.",
        [s.path for s in sessions if len(intersect_spans(s.recording.fitted, s.recording.audit))],
    )
    counts = Counter((item.individual, item.condition) for item in sessions)
    yield from format_note(
        "These individuals have several sessions in one condition, which are added up for "
        "comparisons: {}.",
        [individual for (individual, _), count in counts.items() if count > 1],
    )


def iter_condition_notes(conditions: Sequence[Condition]) -> Iterator[str]:
    if len(conditions) < 2:
        yield 'To compare conditions, pass a `design` whose "condition" column has two or more.'
        return
    yield from format_note(
        "An interval needs at least two individuals with scored time, but there are fewer in: {}.",
        [item.name for item in conditions if len(item.recordings) < 2],
    )
    yield from format_note(
        "Over a tenth of the time is unscored, so seconds and bouts are scaled up for comparisons, "
        "as if that time were like the rest: {}.",
        [name for item in conditions for name in item.scaled_individuals],
    )
    lengths = [sum_seconds(r.extent) for item in conditions for r in item.recordings.values()]
    if lengths and min(lengths) < MIN_RELATIVE_COMPLETENESS * max(lengths):
        yield (
            f"The individuals were recorded for {min(lengths):,.0f} to {max(lengths):,.0f} s. "
            "Compare fractions, since seconds and bouts grow with the length."
        )
    if any(item.has_predictions and not item.corrected for item in conditions):
        yield from format_note(
            "Differences are not corrected for the model's errors, which can shrink or create an "
            f"effect. Label random spans of {AUDIT_SPAN_SECONDS:g} s as blind checks in "
            "`vidrift.annotate`, and pass them as `labels`: {}.",
            [f"{c.missing_span_count:,} in {c.name}" for c in conditions if c.missing_span_count],
        )


def iter_class_notes(first: RecordingSet, second: RecordingSet) -> Iterator[str]:
    """Report the classes that only one of two sources has, which may be misspelled."""
    for source, other in ((first, second), (second, first)):
        if names := sorted(_list_classes(other) - _list_classes(source)):
            yield (
                f"{source.source_name} has no {format_list(names)}, which therefore counts as "
                "absent there. If it has another name there, rename it."
            )


def _list_classes(recordings: RecordingSet) -> set[str]:
    return {label for recording in recordings.values() for label in recording.labels.bouts}
