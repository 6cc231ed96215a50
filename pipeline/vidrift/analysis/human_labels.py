"""Decides which time a label file covers, and lays its labels over predictions."""

from collections.abc import Mapping
from dataclasses import replace

from vidrift.analysis.keys import RecordingKey, RecordingSet
from vidrift.analysis.notes import format_note, iter_class_notes
from vidrift.datasets import BACKGROUND, UNWATCHED
from vidrift.errors import check_choice
from vidrift.segmentation.spans import EMPTY, merge_spans, subtract_spans
from vidrift.segmentation.unmarked_ends import (
    find_ambiguous_ends,
    find_longest_pause,
    list_unmarked_ends,
)


def resolve_unmarked_ends(
    recordings: RecordingSet,
    unmarked_ends: str | None,
    durations: Mapping[RecordingKey, float] | None = None,
    fallback: str = BACKGROUND,
) -> list[str]:
    """Remove the time outside each recording's rows if it was not watched, and return notes.

    Args:
        recordings: Changed in place.
        unmarked_ends: "background" or "unwatched". By default, short ends are background.
        durations: The recordings' ends according to another source.
        fallback: What long ends are by default.
    """
    if unmarked_ends is not None:
        check_choice("`unmarked_ends`", unmarked_ends, (BACKGROUND, UNWATCHED))
    if unmarked_ends == BACKGROUND:
        return []
    marked_spans = {key: item.marked for key, item in recordings.items() if len(item.marked)}
    longest_pause, descriptions = find_longest_pause([*marked_spans.values()]), []
    for key, marked in marked_spans.items():
        recording = recordings[key]
        duration = max(recording.end, (durations or {}).get(key, 0))
        if unmarked_ends is None:
            ends = find_ambiguous_ends(marked, duration, longest_pause)
            descriptions += [f"{key} from {start:g} to {end:g} s" for start, end in ends]
        else:
            ends = list_unmarked_ends(marked, duration)
        if (unmarked_ends or fallback) == UNWATCHED:
            time = merge_spans(ends)
            human = subtract_spans(recording.human, time)
            recordings[key] = replace(
                recording, labels=recording.labels.exclude_time(time), human=human
            )
    alternative = UNWATCHED if fallback == BACKGROUND else BACKGROUND
    return format_note(
        f"The labels have no row for {{}}, which counts as {fallback}. If that is wrong, pass "
        f"`unmarked_ends={alternative!r}`.",
        descriptions,
    )


def apply_labels(
    predictions: RecordingSet, human: RecordingSet, unmarked_ends: str | None
) -> tuple[RecordingSet, list[str]]:
    """Return the recordings of both sets, with `human` replacing `predictions`, and notes."""
    pairs = predictions.pair_with(human)
    durations = {other: predictions[key].end for key, other in pairs.items()}
    notes = resolve_unmarked_ends(human, unmarked_ends, durations, fallback=UNWATCHED)
    notes += iter_class_notes(predictions, human)
    if _lacks_audit_background(predictions, human):
        notes.append(
            f'The audit in {human.source_name} has no "background" rows, so the extent of its '
            "spans is not known, and it corrects nothing. Cover each span with rows."
        )
        human.update({key: replace(item, audit=EMPTY) for key, item in human.items()})
    combined = {key: predictions[key].override_with(human[other]) for key, other in pairs.items()}
    unpaired = {key: recording for key, recording in human.items() if key not in durations}
    return RecordingSet(predictions.source_name, predictions | combined | unpaired), notes


def _lacks_audit_background(predictions: RecordingSet, human: RecordingSet) -> bool:
    """Whether the audit lists only events, although the model finds time without any."""
    audits = [item.labels.restrict_to(item.audit) for item in human.values() if len(item.audit)]
    if not audits or any(audit.has_background for audit in audits):
        return False
    return any(item.labels.restrict_to(item.extent).has_background for item in predictions.values())
