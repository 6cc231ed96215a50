"""Finds the filming sessions of videos that have no given groups.

A session adds an offset to the features of its videos, by its lighting for example. If a session
shows mostly one class, a head learns that offset instead of the behaviour. Directories, file times
and clusters of features each propose sessions, and the features must confirm the proposal.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from vidrift.model_selection.relations import average_by_group, factorize, sum_by_group

MIN_SESSIONS = 4
CLUSTER_COUNTS = (4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 40)
MIN_MEAN_VIDEOS = 3  # per session
SESSION_GAP_SECONDS = 1800  # between the modification times of two successive files
MAX_SAMPLE_VIDEOS, MAX_COMPONENTS = 1000, 64
PERMUTATION_COUNT = 99
MIN_SILHOUETTE_PEAK = 0.4  # about 0.25 without clusters, in noise and in real clips


def iter_sessions(
    paths: Sequence[str], features: np.ndarray, strata: np.ndarray
) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the confirmed session codes of the videos, and the evidence that proposed them.

    `features` has each video's mean, and `strata` the code of its set of labels.
    """
    if len(paths) < MIN_SESSIONS * MIN_MEAN_VIDEOS:
        return
    from sklearn.utils.extmath import randomized_svd  # prediction does not need it

    sample = np.random.default_rng(0).permutation(len(paths))[:MAX_SAMPLE_VIDEOS]
    center = features[sample].mean(0)
    width = min(MAX_COMPONENTS, len(sample) - 1, features.shape[1])
    axes = randomized_svd(features[sample] - center, width, n_iter=3, random_state=0)[2].T
    points = features @ axes - center @ axes
    proposals = {
        "directory": lambda: factorize([Path(path).parent for path in paths]),
        "file time": lambda: _split_file_times(paths),
        "appearance": lambda: _cluster_points(points, sample),
    }
    for evidence, propose_sessions in proposals.items():
        sessions = propose_sessions()
        is_plausible = MIN_SESSIONS <= sessions.max() + 1 <= len(paths) / MIN_MEAN_VIDEOS
        if is_plausible and _has_offsets(points[sample], strata[sample], sessions[sample]):
            yield sessions, evidence


def _split_file_times(paths: Sequence[str]) -> np.ndarray:
    try:
        times = np.array([Path(path).stat().st_mtime for path in paths])
    except (OSError, ValueError):  # a cache is usable without its videos
        return np.zeros(len(paths), int)
    ordered = np.sort(times)
    return ordered[1:][np.diff(ordered) > SESSION_GAP_SECONDS].searchsorted(times, "right")


def _cluster_points(points: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return Ward's clusters if their number is evident, and otherwise one code for all points.

    The centres of k clusters span k - 1 principal axes, so the other axes are only noise. The
    number k is evident if the silhouette exceeds that of 2k clusters by MIN_SILHOUETTE_PEAK / √k.
    """
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import pdist, squareform
    from sklearn.metrics import pairwise_distances_argmin, silhouette_score

    @cache
    def cluster_sample(count: int) -> tuple[np.ndarray, float]:
        distances = pdist(points[sample, : count - 1])
        codes = fcluster(linkage(distances, "ward"), count, "maxclust") - 1
        if not codes.any():  # the points are identical
            return codes, 0.0
        return codes, silhouette_score(squareform(distances), codes, metric="precomputed")

    peaks = {
        count: (cluster_sample(count)[1] - cluster_sample(2 * count)[1]) * count**0.5
        for count in CLUSTER_COUNTS
        if count * MIN_MEAN_VIDEOS <= len(sample)
    }
    count = max(peaks, key=peaks.__getitem__)
    if peaks[count] < MIN_SILHOUETTE_PEAK:
        return np.zeros(len(points), int)
    centers = average_by_group(points[sample, : count - 1], cluster_sample(count)[0])
    return factorize(pairwise_distances_argmin(points[:, : count - 1], centers).tolist())


def _has_offsets(points: np.ndarray, strata: np.ndarray, sessions: np.ndarray) -> bool:
    """Test by permutation whether videos with equal labels differ by session."""
    strata, sessions = factorize(strata.tolist()), factorize(sessions.tolist())
    residuals = points - average_by_group(points, strata)[strata]
    rng, by_stratum = np.random.default_rng(0), np.argsort(strata, kind="stable")

    def measure_offsets(order: np.ndarray) -> float:
        sums = sum_by_group(residuals[order], sessions[by_stratum])
        return float(np.square(sums).sum(1) @ (1 / np.bincount(sessions)))

    orders = (np.lexsort((rng.random(len(strata)), strata)) for _ in range(PERMUTATION_COUNT))
    return measure_offsets(by_stratum) > 1.001 * max(map(measure_offsets, orders))
