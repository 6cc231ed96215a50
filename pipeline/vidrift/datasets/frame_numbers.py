"""Conversion of intervals in frame numbers to seconds."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import LabelRow, ReadContext, TimeUnit
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError

# Decoders and annotation tools disagree about the last few frames of a video.
FRAME_TOLERANCE, FRAME_TOLERANCE_FRACTION = 5, 0.01
TAIL_TOLERANCE_SECONDS = 1.0
TAILS_IN_SECONDS = (TimeUnit.TAIL_SECONDS, TimeUnit.LIMIT_SECONDS)
FPS_OVERRIDE = format_override("fps", 30)

# Returns the start time of each frame of a row's video, followed by the video's end.
FrameTimeReader = Callable[[LabelRow], Sequence[float]]


def convert_to_seconds(
    rows: list[LabelRow], read_times: FrameTimeReader, context: ReadContext, has_steps: bool
) -> list[LabelRow]:
    """Convert the rows by their videos' timestamps, or by the "fps" of the `columns` argument.

    With `has_steps`, the times are those of feature steps. They apply only to a video whose labels
    have one row per step.
    """
    indices_by_video = defaultdict(list)
    for index, row in enumerate(rows):
        if row.unit is not TimeUnit.SECONDS:
            indices_by_video[row.video].append(index)
    converted: list[LabelRow | None] = list(rows)
    for indices in indices_by_video.values():
        video_rows = [rows[index] for index in indices]
        counts_frames = any(row.unit not in TAILS_IN_SECONDS for row in video_rows)
        fps = context.overrides.get_number("fps", 0) if counts_frames else None
        times: Sequence[float] | None = None
        try:
            if has_steps and all(row.unit is not TimeUnit.FRAME_COUNT for row in video_rows):
                raise VidriftError("Imported features have none.")
            times = read_times(video_rows[0])
        except VidriftError as error:
            if counts_frames and fps is None:
                message = (
                    f"frame numbers require the video's timestamps. {error} Alternatively, set "
                    f"the frame rate of the labels, as in {FPS_OVERRIDE}."
                )
                context.errors.add(video_rows[0].location, message, "videos without timestamps")
        if counts_frames:
            time_base = f"at {fps:g} per second" if fps else "by each video's timestamps"
            context.summary.add_used("frame numbers", time_base)
        for index, row in zip(indices, video_rows, strict=True):
            converted[index] = None
            with context.errors.catch(row.location):
                converted[index] = _convert_row(row, times, fps)
    return [row._replace(unit=TimeUnit.SECONDS) for row in converted if row is not None]


def _convert_row(
    row: LabelRow, times: Sequence[float] | None, fps: float | None
) -> LabelRow | None:
    """Return None for a row that is unconvertible, or a tail that is beyond the video."""
    if fps and row.unit not in TAILS_IN_SECONDS:
        start, end = (None if n is None else round(n / fps, 6) for n in (row.start, row.end))
        unit = TimeUnit.SECONDS if row.unit is TimeUnit.FRAMES else TimeUnit.TAIL_SECONDS
        row = row._replace(start=start, end=end, unit=unit)
    if row.unit is TimeUnit.SECONDS:
        return row
    if times is None:
        return row if row.unit is TimeUnit.LIMIT_SECONDS else None
    if row.unit in TAILS_IN_SECONDS:
        return row if (row.start or 0) < times[-1] - TAIL_TOLERANCE_SECONDS else None
    count, first = len(times) - 1, int(row.start or 0)
    tolerance = max(FRAME_TOLERANCE, FRAME_TOLERANCE_FRACTION * count)
    remedy = f"If the labels have another frame rate, set it, as in {FPS_OVERRIDE}."
    video = f"{quote_text(row.video)} has {count:,} frames"
    if row.unit is TimeUnit.FRAME_COUNT and abs(first - count) > tolerance:
        raise VidriftError(f"the file labels {first:,} frames, but {video}. {remedy}")
    if row.unit is not TimeUnit.FRAMES and first >= count - tolerance:
        return None
    if (last := int(max(first, row.end or 0))) > count + tolerance:
        raise VidriftError(f"the interval extends to frame {last:,}, but {video}. {remedy}")
    if first >= count:
        return None
    start, end = (
        None if n is None else round(float(times[min(int(n), count)]), 6)
        for n in (row.start, row.end)
    )
    return row._replace(start=start, end=end)
