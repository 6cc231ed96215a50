"""`analyze` and `agreement`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vidrift.analysis.budget import count_bins
from vidrift.analysis.design import DesignRow, read_design
from vidrift.analysis.differences import compare_conditions, make_conditions
from vidrift.analysis.human_labels import apply_labels, resolve_unmarked_ends
from vidrift.analysis.keys import RecordingSet
from vidrift.analysis.notes import (
    format_note,
    iter_class_notes,
    iter_condition_notes,
    iter_session_notes,
)
from vidrift.analysis.reliability import (
    EthogramPair,
    align_pair,
    restrict_to_common_time,
    score_classes,
)
from vidrift.analysis.results import Agreement, Analysis
from vidrift.analysis.sessions import Session, make_sessions, match_design
from vidrift.analysis.sources import SourceReader, open_saved_run
from vidrift.datasets.overrides import Columns, format_assignments, parse_columns
from vidrift.datasets.rows import SourceLocation
from vidrift.errors import VidriftError, check_number
from vidrift.files import PathLike
from vidrift.labels import LabelSource
from vidrift.segmentation.spans import sum_seconds

logger = logging.getLogger(__name__)

MIN_BIN_SECONDS = 0.01
MAX_BUDGET_ROWS = 1_000_000


def analyze(
    events: LabelSource,
    design: PathLike | None = None,
    labels: LabelSource | None = None,
    *,
    bin: float | None = None,
    out: PathLike | None = None,
    run: PathLike | None = None,
    videos: PathLike | None = None,
    columns: Columns | None = None,
    unmarked_ends: str | None = None,
) -> Analysis:
    """Measure each individual's behaviour, and the differences between conditions.

    Args:
        events: Timelines from `predict`, label files, or a segmentation run for its held-out
            predictions.
        design: A table with a row per `path`, and optionally `individual`, `condition`, `crop` and
            `start`. Other columns are copied. By default, each recording is an individual.
        labels: Human labels, which replace the predictions in `events`. Rows with the source
            "audit" must be a random sample, and correct the differences for the model's errors.
        bin: The seconds per time bin of the budget. By default, a recording is one bin.
        out: The directory for the tables, the figures and analysis.html.
        run: The run that predicted `events`, for the page's methods paragraph.
        videos: The directory of a label file's videos, from which their lengths are read.
        columns: As in `read_manifest`. It applies to `labels` if given, and else to `events`.
        unmarked_ends: Whether the time before a label file's first row and after its last is
            "background" or "unwatched". By default, long ends of `labels` keep their predictions.

    Returns:
        The `differences`, the time `budget` and `notes`.

    Raises:
        VidriftError: If a file is invalid, or a row of `design` matches no recording.

    Example:
        >>> result = vidrift.analyze("events.csv", design="design.csv", labels="labels.csv")
        >>> [(row.label, row.estimate, row.low, row.high) for row in result.differences]
    """
    if bin is not None:
        check_number("`bin`", bin, MIN_BIN_SECONDS)
    if out is not None and Path(out).expanduser().is_file():
        raise VidriftError(f"`out={str(out)!r}` is a file. Pass a directory.")
    rows = None if design is None else read_design(design)
    saved_run = None if run is None else open_saved_run(run)
    reader = SourceReader()
    if labels is None:
        recordings = reader.read_recordings(events, videos=videos, columns=columns)
        notes = resolve_unmarked_ends(recordings, unmarked_ends)
    else:
        predictions = reader.read_recordings(events, is_model=True, videos=videos)
        human = reader.read_recordings(labels, videos=videos, columns=columns)
        recordings, notes = apply_labels(predictions, human, unmarked_ends)
    if not (classes := reader.classes):
        raise VidriftError(
            f"{recordings.source_name} has only background or unscored time: no class to measure."
        )
    if rows is None:
        location = SourceLocation(recordings.source_name)
        rows = [DesignRow(location, key._replace(individual=None)) for key in recordings]
        rows = list(dict.fromkeys(rows))
    files = match_design(rows, recordings)
    omitted = recordings.keys() - {file.key for file in files}
    notes += format_note("Not in the design, so left out: {}.", sorted(map(str, omitted)))
    sessions = make_sessions(files, recordings)
    _check_row_count(sessions, classes, bin)
    conditions = make_conditions(sessions, classes)
    notes += [*iter_session_notes(sessions), *iter_condition_notes(conditions)]
    differences = compare_conditions(conditions, classes)
    checked = _pair_with_predictions(sessions)
    result = Analysis(classes, differences, notes, bin, sessions, conditions, checked)
    for note in notes:
        logger.warning(note)
    if out is not None:
        from vidrift.analysis.page import write_analysis  # matplotlib is slow to import

        write_analysis(result, Path(out).expanduser(), saved_run or reader.run)
    return result


def _check_row_count(
    sessions: Sequence[Session], classes: Sequence[str], bin_seconds: float | None
) -> None:
    row_count = len(classes) * sum(count_bins(item.recording, bin_seconds) for item in sessions)
    if bin_seconds and row_count > MAX_BUDGET_ROWS:
        raise VidriftError(
            f"`bin={bin_seconds:g}` gives {row_count:,} rows, and the limit is "
            f"{MAX_BUDGET_ROWS:,}. Increase `bin`."
        )


def _pair_with_predictions(sessions: Sequence[Session]) -> list[EthogramPair]:
    """Return human labels and held-out predictions: in the audit spans only, if there are any."""
    recordings = [session.recording for session in sessions]
    has_audit = any(len(recording.audit) for recording in recordings)
    return restrict_to_common_time([
        (r.labels.restrict_to(r.audit if has_audit else r.human), r.model.exclude_time(r.fitted))
        for r in recordings
    ])  # fmt: skip


def agreement(
    first: LabelSource,
    second: LabelSource,
    *,
    raters: Sequence[str] | None = None,
    videos: PathLike | None = None,
    columns: Columns | None = None,
    unmarked_ends: str | None = None,
) -> Agreement:
    """Score the agreement of two raters, or of a model and a rater, on the time that both scored.

    Args:
        first: A label file, a timeline, or a segmentation run for its held-out predictions.
        second: Another.
        raters: The rater's name in `first` and in `second`, for files that have several raters.
            A single name applies to `second`.
        videos: The directory of the label files' videos, from which their lengths are read.
        columns: As in `read_manifest`, for both label files.
        unmarked_ends: Whether the time before a label file's first row and after its last is
            "background", as by default, or "unwatched".

    Returns:
        Each class's frame F1, Cohen's kappa, event F1 and the ICC of its totals per recording.

    Raises:
        VidriftError: If a file is invalid, or the two have no scored time in common.

    Example:
        >>> for row in vidrift.agreement("labels.csv", "rater2.csv").classes:
        ...     print(row.label, row.frame_f1, row.kappa, row.event_f1, row.icc)
    """
    names: list[str | None] = [raters] if isinstance(raters, str) else [*(raters or ())]
    if len(names) > 2:
        raise VidriftError(f"`raters` takes one or two names, not {len(names)}.")
    reader, sets = SourceReader(), []
    for source, rater in zip((first, second), [None, None, *names][-2:], strict=True):
        assignments = format_assignments(parse_columns(columns))
        options: dict[str, Any] = {"columns": assignments + [f"rater={rater}"] * bool(rater)}
        sets.append(reader.read_recordings(source, videos=videos, **options))
    result = _compare_sets(sets[0], sets[1], unmarked_ends)
    for note in result.notes:
        logger.warning(note)
    return result


def _compare_sets(
    first: RecordingSet, second: RecordingSet, unmarked_ends: str | None
) -> Agreement:
    """Score the recordings that both sets have."""
    keys = first.pair_with(second)
    notes = resolve_unmarked_ends(first, unmarked_ends, {a: second[b].end for a, b in keys.items()})
    notes += resolve_unmarked_ends(
        second, unmarked_ends, {b: first[a].end for a, b in keys.items()}
    )
    pairs = restrict_to_common_time([align_pair(first[a], second[b]) for a, b in keys.items()])
    if not pairs:
        raise VidriftError(
            f"{first.source_name} and {second.source_name} scored no time in common. Pass labels "
            "of the same parts of the recordings."
        )
    unpaired = [*(first.keys() - keys.keys()), *(second.keys() - set(keys.values()))]
    notes += format_note("In only one source, so left out: {}.", sorted(map(str, unpaired)))
    notes += format_note(
        "The model was fitted on these recordings, so it agrees more than on new ones: {}. For "
        "held-out predictions, pass the run's directory.",
        [a for a, b in keys.items() if len(first[a].fitted) or len(second[b].fitted)],
    )
    notes += format_note(
        "The length of these recordings is not known, so kappa ignores the time after their last "
        'event: {}. Add a "background" row up to the end, or pass `videos`.',
        [a for a, b in keys.items() if not (first[a].has_known_end or second[b].has_known_end)],
    )
    notes += iter_class_notes(first, second)
    seconds = round(sum(sum_seconds(ethogram.scored) for ethogram, _ in pairs), 3)
    return Agreement(score_classes(pairs), len(pairs), seconds, notes)
