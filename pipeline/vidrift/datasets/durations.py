"""Validation of intervals against the durations of their videos."""

from collections.abc import Iterable, Mapping

from vidrift.datasets.manifest import Clip
from vidrift.datasets.overrides import format_override
from vidrift.datasets.values import UNWATCHED
from vidrift.errors import VidriftError, format_list

START_TOLERANCE_SECONDS = 1.0  # the duration in a header can be inexact
# People round the last interval's end up. A larger excess indicates another unit or another video.
END_TOLERANCE_SECONDS, END_TOLERANCE_FRACTION = 5.0, 0.25


def check_durations(clips: Iterable[Clip], durations: Mapping[str, float | None]) -> None:
    """Reject intervals that start after, or end far after, their video's duration by path."""
    late_starts, late_ends = [], []
    for clip in clips:
        if not (duration := durations.get(clip.path)) or UNWATCHED in clip.labels:
            continue
        description = f"{clip.id} (the video ends at {duration:g} s)"
        tolerance = max(END_TOLERANCE_SECONDS, END_TOLERANCE_FRACTION * duration)
        if (clip.start or 0) > duration + START_TOLERANCE_SECONDS:
            late_starts.append(description)
        elif (clip.end or 0) > duration + tolerance:
            late_ends.append(description)
    if invalid := late_starts or late_ends:
        raise VidriftError(
            f"{len(invalid):,} interval(s) {'start' if late_starts else 'extend far'} after the "
            f"end of their video: {format_list(invalid)}. Times are in seconds or mm:ss. Correct "
            "them, or leave an end empty for the end of the video. If they are frame numbers, pass "
            f"{format_override('start_frame', 'HEADING')} and the same for end_frame."
        )
