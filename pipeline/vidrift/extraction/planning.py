"""Determines which steps remain to be extracted, and checks that the job is feasible."""

import itertools
import math
import shutil
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from vidrift.cache.hashing import FileHashCache, hash_bytes, read_signature
from vidrift.cache.index import ShardIndex
from vidrift.cache.track import FULL_SPAN, get_required_span, get_track_key, merge_spans
from vidrift.datasets import Clip
from vidrift.datasets.durations import check_durations
from vidrift.errors import VideoError, VidriftError
from vidrift.progress import track_progress
from vidrift.recipe import Sampling, Span
from vidrift.video import DecodeJob, DecodePool, TrackRequest, VideoInfo

SEEKABLE_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm")
MIN_SPLIT_SECONDS = 5.0
RESERVED_BYTES = 16 * 2**20


def compute_fingerprints(paths: Iterable[str], hashes: FileHashCache) -> dict[str, str]:
    """Return the content digest of each distinct path."""
    fingerprints = dict.fromkeys(paths, "")
    with track_progress("Reading videos", len(fingerprints), "files") as advance:
        for path in fingerprints:
            try:
                fingerprints[path] = hashes.get_digest(path)
            except OSError:  # probing fails too, and reports the reason
                fingerprints[path] = f"unreadable-{hash_bytes(ascii(path).encode())}"
            advance()
    return fingerprints


def verify_signature(job: DecodeJob, fingerprints: dict[str, str], hashes: FileHashCache) -> str:
    """Return the file signature of a job's video, or "" if its fingerprint has changed."""
    # In this order, any change after the comparison changes the signature.
    signature = read_signature(job.path) or ""
    try:
        return signature if hashes.get_digest(job.path) == fingerprints[job.path] else ""
    except OSError:
        return ""


def plan_jobs(
    clips: Iterable[Clip],
    fingerprints: dict[str, str],
    sampling: Sampling,
    index: ShardIndex,
    whole: bool,
) -> list[DecodeJob]:
    """Return one job for each video with missing steps, however many clips or copies it has."""
    missing_spans: dict[str, list[Span]] = defaultdict(list)
    first_clips: dict[str, Clip] = {}
    for clip in clips:
        key = get_track_key(fingerprints[clip.path], clip, sampling)
        span = FULL_SPAN if whole else get_required_span(clip, sampling)
        missing_spans[key] += index.find_missing(key, span)
        first_clips.setdefault(key, clip)
    paths: dict[str, str] = {}
    requests: dict[str, list[TrackRequest]] = defaultdict(list)
    for key, clip in first_clips.items():
        if missing_spans[key]:
            path = paths.setdefault(fingerprints[clip.path], clip.path)
            spans = tuple(merge_spans(missing_spans[key]))
            interval = None if sampling.is_on_grid else clip.interval
            requests[path].append(TrackRequest(key, spans, clip.crop, interval))
    return [DecodeJob(path, tuple(requests[path])) for path in requests]


def probe_videos(
    pool: DecodePool, jobs: list[DecodeJob]
) -> tuple[dict[str, VideoInfo], dict[str, str]]:
    """Return the headers by path, and the failure reasons by track key for unreadable files."""
    infos, failures = {}, {}
    for job, info in zip(jobs, pool.probe([job.path for job in jobs]), strict=True):
        if isinstance(info, VideoError):
            failures.update({request.key: info.reason for request in job.requests})
        else:
            infos[job.path] = info
    return infos, failures


def split_long_jobs(
    jobs: list[DecodeJob], infos: dict[str, VideoInfo], sampling: Sampling, worker_count: int
) -> list[DecodeJob]:
    """With fewer videos than workers, split long ones in time: a job is decoded on one core."""
    max_parts = worker_count // len(jobs)
    if sampling.mode != "fps" or max_parts < 2:
        return jobs
    split_jobs = []
    for job in jobs:
        duration, is_seekable = (
            infos[job.path].duration,
            job.path.lower().endswith(SEEKABLE_SUFFIXES),
        )
        count = min(max_parts, int(duration // MIN_SPLIT_SECONDS)) if is_seekable else 1
        # The boundaries are on the sampling grid, so that no step belongs to two parts.
        steps = (round(duration * part / count * sampling.amount) for part in range(1, count))
        bounds = [0.0, *(round(step / sampling.amount, 6) for step in steps), math.inf]
        for low, high in itertools.pairwise(bounds):
            requests = []
            for request in job.requests:
                clipped = ((max(start, low), min(end, high)) for start, end in request.spans)
                if spans := tuple(span for span in clipped if span[0] < span[1]):
                    requests.append(replace(request, spans=spans))
            split_jobs += [DecodeJob(job.path, tuple(requests))] if requests else []
    return split_jobs


def estimate_steps(job: DecodeJob, info: VideoInfo, sampling: Sampling) -> int:
    rates = {"fps": sampling.amount, "every": info.fps / sampling.amount}
    rate, end = (
        (rates[sampling.mode], info.duration) if sampling.is_on_grid else (1, sampling.amount)
    )
    spans = (span for request in job.requests for span in request.spans)
    return sum(max(math.ceil((min(high, end) - low) * rate), 1) for low, high in spans)


def check_intervals(
    clips: list[Clip],
    infos: dict[str, VideoInfo],
    fingerprints: dict[str, str],
    sampling: Sampling,
    index: ShardIndex,
) -> None:
    """Compare the intervals with each video's duration, from its header or from the cache."""
    durations: dict[str, float | None] = {path: info.duration for path, info in infos.items()}
    for clip in (clip for clip in clips if clip.interval and clip.path not in durations):
        track = index.tracks.get(get_track_key(fingerprints[clip.path], clip, sampling))
        durations[clip.path] = track.duration if track and not track.cut_short else None
    check_durations(clips, durations)


def check_disk_space(directory: Path, byte_count: int, remedy: str) -> None:
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    if byte_count + RESERVED_BYTES > (free_bytes := shutil.disk_usage(existing).free):
        raise VidriftError(
            f"About {(byte_count + RESERVED_BYTES) / 1e6:,.0f} MB are required, but {existing} "
            f"has {free_bytes / 1e6:,.0f} MB free. Free some disk space, {remedy}."
        )
