"""Finds the relations between a data set's clips: groups, recordings, near duplicates and time."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from vidrift.cache.provenance import TrainingRecord
from vidrift.datasets import BACKGROUND
from vidrift.errors import format_list
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.relations import ClipRelations, factorize, sum_by_group
from vidrift.model_selection.sessions import iter_sessions

MIN_RECORDINGS = 3
MAX_SESSION_FRACTION = 2 / 3  # of a class; above it, the session is the class with wrong labels
MAX_CONFINED_FRACTION = 0.25  # of clips whose class lies in one group, and so cannot be tested
MAX_CONFOUNDING = 0.5
MIN_APPEARANCE_GROUPS, MIN_APPEARANCE_FRACTION = 5, 0.25
BLOCK_COUNTS = (10, 20, 40, 80)
MAX_GAP_SECONDS = 30.0


@dataclass(frozen=True)
class Grouping:
    relations: ClipRelations
    description: str  # completes "5 folds ..."
    notes: tuple[str, ...] = ()


def normalize_group_name(name: str | None) -> str | None:
    """Remove the differences of case, spacing and Unicode form between spellings of one group."""
    return name and " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_confined_classes(
    labels: np.ndarray, groups: np.ndarray, group_fraction: float = 1.0
) -> np.ndarray:
    """Return a mask of classes with at least `group_fraction` of their clips in one group."""
    counts = sum_by_group(labels, groups)
    return (counts.max(0, initial=0) >= group_fraction * counts.sum(0)) & counts.any(0)


def group_clips(data: Dataset, *, force_time_blocks: bool = False) -> Grouping:
    """Relate clips by their given groups, and also by recording or by block of time."""
    group_names = [normalize_group_name(clip.group) for clip in data.clips]
    groups, recording_count = factorize(group_names), data.recordings.max() + 1
    has_intervals = recording_count < len(data.clips) and np.isfinite(data.spans[:, 1]).any()
    spans = _get_global_spans(data) if has_intervals else None
    gap, notes, recordings = 0.0, [], None
    if has_intervals and (force_time_blocks or _should_use_time_blocks(data)):
        sources, gap = _make_time_blocks(data)
        description = (
            f"by {sources.max() + 1} blocks of time, {gap:g} s apart, within {recording_count:,} "
            "recording(s)"
        )
    else:
        recordings = data.recordings
        clusters, is_uniform, _ = data.near_duplicates
        sources = _split_appearance_clusters(data, clusters[data.recordings], groups)
        description = f"with near duplicates kept together ({sources.max() + 1:,} sets found)"
        if has_intervals:
            description = f"by recording, {description[:-1]} among {recording_count:,} recordings)"
        if is_uniform.any() and not any(group_names):
            names = format_list(list(compress(data.stratum_names, is_uniform)))
            notes.append(
                f"Most clips of {names} are near duplicates of each other. If they come from one "
                "recording, assign them to one group."
            )
    if (group_count := len(set(group_names) - {None})) > 1:
        description = f"by the {group_count:,} given groups, and {description}"
    elif recordings is not None and (found := _find_sessions(data)):
        groups, evidence = found
        description = f"by {groups.max() + 1:,} sessions found by {evidence}, and {description}"
    relations = ClipRelations(groups, sources, spans, gap, recordings)
    return Grouping(relations, description, tuple(notes))


def find_fitted_clips(
    fingerprints: Sequence[str], groups: Sequence[str | None], record: TrainingRecord
) -> np.ndarray:
    """Return a mask of the clips whose video or group is in `record`, or in a group with one."""
    is_fitted = np.array([fingerprint in record.fingerprints for fingerprint in fingerprints])
    names = [normalize_group_name(group) for group in groups]
    codes, fitted_names = factorize(names), set(map(normalize_group_name, record.groups))
    return np.isin(codes, codes[is_fitted]) | [name in fitted_names for name in names]


def make_training_record(data: Dataset) -> TrainingRecord:
    groups = frozenset(clip.group for clip in data.clips if clip.group is not None)
    return TrainingRecord(frozenset(data.video_fingerprints), groups)


def _find_sessions(data: Dataset) -> tuple[np.ndarray, str] | None:
    """Return each clip's session and the evidence, if the classes can be tested across sessions."""
    if any(clip.split for clip in data.clips):
        return None
    first_rows = np.unique(data.recordings, return_index=True)[1]
    paths = [data.clips[row].path for row in first_rows]
    label_sets = sum_by_group(data.strata, data.recordings) > 0
    strata = factorize([row.tobytes() for row in label_sets])
    for sessions, evidence in iter_sessions(paths, data.recording_features, strata):
        if _is_testable(data.strata, sessions[data.recordings], MAX_SESSION_FRACTION):
            return sessions[data.recordings], evidence
    return None


def _split_appearance_clusters(
    data: Dataset, clusters: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Split each cluster that reflects a class, and not one recording, into its recordings.

    Such a cluster contains much of its class, from many given groups that also have other clips.
    """
    pairs, pair_sizes = np.unique(np.column_stack([clusters, groups]), axis=0, return_counts=True)
    is_crossing = pair_sizes < np.bincount(groups)[pairs[:, 1]]
    fractions = sum_by_group(data.strata, clusters) / data.strata.sum(0).clip(1)
    is_appearance = np.bincount(pairs[:, 0], is_crossing) >= MIN_APPEARANCE_GROUPS
    is_appearance &= fractions.max(1, initial=0) >= MIN_APPEARANCE_FRACTION
    codes = np.where(is_appearance[clusters], len(clusters) + data.recordings, clusters)
    return np.unique(codes, return_inverse=True)[1]


def _get_global_spans(data: Dataset) -> np.ndarray:
    """Return the spans on one time axis, with the recordings further apart than any gap."""
    length = data.spans[np.isfinite(data.spans)].max() + 1
    offsets = data.recordings[:, None] * (length + 2 * MAX_GAP_SECONDS)
    return np.minimum(data.spans, length) + offsets


def _should_use_time_blocks(data: Dataset) -> bool:
    if data.recordings.max() + 1 >= MIN_RECORDINGS and _is_testable(data.strata, data.recordings):
        return False
    # If recording and class are confounded, time blocks would leak the class.
    counts = sum_by_group(
        data.strata[:, np.array(data.stratum_names) != BACKGROUND], data.recordings
    )
    majority = counts.sum(0).max(initial=0)
    return counts.max(1, initial=0).sum() - majority <= MAX_CONFOUNDING * (counts.sum() - majority)


def _is_testable(labels: np.ndarray, groups: np.ndarray, group_fraction: float = 1.0) -> bool:
    is_confined = find_confined_classes(labels, groups, group_fraction)
    fraction = labels[:, is_confined].sum() / max(labels.sum(), 1)
    return fraction <= MAX_CONFINED_FRACTION and is_confined.mean() < 0.5


def _make_time_blocks(data: Dataset) -> tuple[np.ndarray, float]:
    """Return each clip's block, and the gap in seconds to keep around a test block."""
    starts, ends = data.spans.T
    order = np.lexsort((starts, data.recordings))
    recording_starts = np.flatnonzero(np.diff(data.recordings[order])) + 1
    label_changes = np.flatnonzero(np.diff(data.strata[order], axis=0).any(1)) + 1
    blocks = np.empty(len(order), int)
    for block_count in BLOCK_COUNTS:
        size = max(len(order) / block_count, 1)
        boundaries = np.arange(size, len(order) - 0.5, size).round().astype(int)
        if len(label_changes):  # move each cut to a nearby boundary between events
            nearest = label_changes[np.abs(label_changes - boundaries[:, None]).argmin(1)]
            boundaries = np.where(np.abs(nearest - boundaries) <= size / 2, nearest, boundaries)
        boundaries = np.union1d(boundaries, recording_starts)
        blocks[order] = boundaries.searchsorted(np.arange(len(order)), "right")
        if _is_testable(data.strata, blocks) or size < 4:
            break
    clip_seconds = float(np.median((ends - starts)[np.isfinite(ends)]))
    strides: np.ndarray = np.diff(starts[order])
    block_seconds = size * float(np.median(abs(strides[strides != 0]) if strides.any() else 0))
    gap = min(max(min(clip_seconds, 0.25 * block_seconds), 0.1 * block_seconds), MAX_GAP_SECONDS)
    return blocks, round(gap, 1)
