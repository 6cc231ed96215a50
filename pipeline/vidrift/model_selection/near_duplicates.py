"""Finds clips that were probably cut from one recording, and re-encoded copies of recordings.

Rows are clustered by average linkage on the cosine distance between their centred mean features,
divided by a local scale. A row's scale is the smaller of two quantiles of its distances: a low one
to other classes and a high one to the same class. Unlike a nearest-neighbour distance, neither is
moved by a few wrong labels. The first keeps a scene that all classes share, such as a fixed
camera's, from counting as a recording; the second does the same for the appearance of a class.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vidrift.model_selection.relations import (
    average_by_group,
    factorize,
    normalize_rows,
    sum_by_group,
)

MAX_RELATIVE_DISTANCE = 0.55
# A new clip is compared with every training clip, so its test must be stricter than the linkage.
SEARCH_RADIUS_FACTOR = 0.8
OTHER_CLASS_QUANTILE, SAME_CLASS_QUANTILE = 0.05, 0.7
MIN_SCALE = 2e-4
COMMON_FRACTION = 0.1
REFERENCE_ROWS = 1000  # the quantiles are estimated on a sample of this size
MAX_BUCKET_ROWS = 2000  # all pairwise distances are computed within a bucket
PROJECTED_WIDTH = 256
SIGNATURE_WIDTH = 512
MIN_SIGNATURE_CHANGES = 4
MAX_SIGNATURE_DISTANCE = 0.2


class NearDuplicateIndex(NamedTuple):
    """An index that detects near duplicates of a set of recordings."""

    center: np.ndarray
    projection: np.ndarray  # (channels, width), or empty if features are not projected
    prototypes: np.ndarray  # unit vectors of rows, and means of those over clusters
    radii: np.ndarray
    signatures: np.ndarray

    def find_near_duplicates(self, features: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of mean `features` that are near an indexed recording."""
        points = _embed(features, self.center, self.projection)
        return _find_within_radius(points, self.prototypes, self.radii)

    def find_copies(self, signatures: np.ndarray) -> np.ndarray:
        """Return a mask of the `signatures` that nearly equal an indexed one."""
        return _find_within_radius(signatures, self.signatures, MAX_SIGNATURE_DISTANCE)


class NearDuplicates(NamedTuple):
    clusters: np.ndarray  # a code for each row
    is_uniform: np.ndarray  # for each class: its rows are as similar as clips of one recording
    search_index: NearDuplicateIndex


def find_near_duplicates(
    features: np.ndarray, labels: np.ndarray, is_mixed: np.ndarray, signatures: np.ndarray
) -> NearDuplicates:
    """Cluster recordings, given their mean `features` and the boolean matrix of their `labels`.

    `is_mixed` marks the recordings whose clips have different labels.
    """
    rng, center = np.random.default_rng(0), features.mean(0)
    projection = np.empty((0, 0), np.float16)
    if len(features) > MAX_BUCKET_ROWS and features.shape[1] > PROJECTED_WIDTH:
        projection = rng.standard_normal((features.shape[1], PROJECTED_WIDTH)).astype(np.float16)
    points = _embed(features, center, projection)
    same_scales, other_scales = _compute_scales(points, labels, is_mixed, rng)
    radii = MAX_RELATIVE_DISTANCE * np.minimum(same_scales, other_scales).clip(MIN_SCALE)
    clusters = _cluster(points, radii, rng)
    is_compact = same_scales < MAX_RELATIVE_DISTANCE * other_scales
    is_uniform = is_compact.astype(np.float32) @ labels > SAME_CLASS_QUANTILE * labels.sum(0)

    rows = np.column_stack([points, SEARCH_RADIUS_FACTOR * radii])
    rows = np.vstack([rows, average_by_group(rows, clusters)[np.bincount(clusters) > 1]])
    # The minimum radius covers the rounding to float16.
    index = NearDuplicateIndex(
        center, projection, rows[:, :-1].astype(np.float16), rows[:, -1].clip(2e-3),
        signatures[signatures.any(1)].astype(np.float16),
    )  # fmt: skip
    return NearDuplicates(clusters, is_uniform, index)


def compute_signatures(
    features: np.ndarray, labels: np.ndarray, recordings: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Return a unit vector for each recording's temporal profile, or zeros if it has too few clips.

    It sums the changes between successive clips with equal labels, modulated by their start time.
    So it is shared by copies, but not by recordings with the same scene or schedule of events.
    """
    signatures = np.zeros((recordings.max() + 1, SIGNATURE_WIDTH), np.float32)
    order = np.lexsort((starts, recordings))
    is_pair = (np.diff(recordings[order]) == 0) & ~np.diff(labels[order], axis=0).any(1)
    earlier, later = order[:-1][is_pair], order[1:][is_pair]
    if len(later):
        columns = np.arange(SIGNATURE_WIDTH)
        sampled = features[:, columns * features.shape[1] // SIGNATURE_WIDTH]
        carriers = np.cos(np.outer(starts[later], 0.2 + 3 * (columns * 0.618034 % 1)) + columns)
        sums = sum_by_group((sampled[later] - sampled[earlier]) * carriers, recordings[later])
        is_reliable = np.bincount(recordings[later]) >= MIN_SIGNATURE_CHANGES
        signatures[: len(sums)] = normalize_rows(sums) * is_reliable[:, None]
    return signatures


def find_copies(signatures: np.ndarray) -> np.ndarray:
    """Return a code for each recording, shared by those with nearly equal signatures."""
    codes, rows = np.arange(len(signatures)), np.flatnonzero(signatures.any(1))
    if len(rows):
        radii = np.full(len(rows), MAX_SIGNATURE_DISTANCE, np.float32)
        codes[rows] = len(codes) + _cluster(signatures[rows], radii, np.random.default_rng(0))
    return factorize(codes.tolist())


def _embed(features: np.ndarray, center: np.ndarray, projection: np.ndarray) -> np.ndarray:
    points = features - center
    return normalize_rows(points @ projection.astype(np.float32) if projection.size else points)


def _split_rows(row_count: int, column_count: int) -> list[np.ndarray]:
    return np.array_split(np.arange(row_count), row_count * column_count // 2**22 + 1)


def _find_within_radius(
    points: np.ndarray, prototypes: np.ndarray, radii: np.ndarray | float
) -> np.ndarray:
    columns = prototypes.astype(np.float32).T
    blocks = _split_rows(len(points), len(prototypes))
    return np.concatenate([(1 - points[rows] @ columns < radii).any(1) for rows in blocks])


def _compute_scales(
    points: np.ndarray, labels: np.ndarray, is_mixed: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's distance quantiles to rows of its class, and to rows of other classes."""
    references, labels = rng.permutation(len(points))[:REFERENCE_ROWS], labels.astype(np.float32)
    same_scales, other_scales = np.empty((2, len(points)), np.float32)
    label_counts = labels.sum(1)
    for rows in _split_rows(len(points), len(references)):
        distances = 1 - points[rows] @ points[references].T
        common = labels[rows] @ labels[references].T
        is_other = 3 * common < label_counts[rows, None] + label_counts[references]  # Jaccard < 0.5
        is_same = ~is_other & (rows[:, None] != references)
        # A common set of several labels, or of none, is treated as a separate class.
        is_equal = is_same & (2 * common == label_counts[rows, None] + label_counts[references])
        is_same = np.where(is_equal.mean(1, keepdims=True) >= COMMON_FRACTION, is_equal, is_same)
        same_scales[rows] = _compute_quantiles(distances, is_same, SAME_CLASS_QUANTILE)
        # Where recordings contain the same classes, the scene does not reveal the label.
        is_informative = is_other.mean(1) > np.where(is_mixed[rows], 0.5, 0)
        other_scales[rows] = np.where(
            is_informative, _compute_quantiles(distances, is_other, OTHER_CLASS_QUANTILE), 0
        )
    return same_scales, other_scales


def _compute_quantiles(values: np.ndarray, mask: np.ndarray, quantile: float) -> np.ndarray:
    """Return each row's quantile of its masked values, rounded up, or infinity if it has none."""
    ranks = np.ceil(quantile * (mask.sum(1) - 1).clip(0)).astype(int)
    return np.sort(np.where(mask, values, np.inf), axis=1)[np.arange(len(values)), ranks]


def _cluster(points: np.ndarray, radii: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Large sets are clustered in buckets, then again in other buckets to merge across borders."""
    codes = np.arange(len(points))
    for _ in range(3):
        # The mean distance between two clusters is 1 minus the product of their mean points.
        centers = average_by_group(points, codes)
        mean_radii = average_by_group(radii[:, None], codes)[:, 0]
        merged, cluster_count = np.empty(len(centers), int), 0
        for rows in _iter_buckets(centers, np.arange(len(centers)), rng):
            merged[rows] = cluster_count + _cluster_bucket(centers[rows], mean_radii[rows])
            cluster_count = merged[rows].max() + 1
        codes = merged[codes]
        if len(centers) <= MAX_BUCKET_ROWS:
            break
    return codes


def _cluster_bucket(points: np.ndarray, radii: np.ndarray) -> np.ndarray:
    # Imported here, because prediction does not cluster.
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    if len(points) == 1:
        return np.zeros(1, int)
    distances = (1 - points @ points.T).clip(0) / ((radii[:, None] + radii) / 2)
    return fcluster(linkage(squareform(distances, checks=False), "average"), 1, "distance") - 1


def _iter_buckets(
    points: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield neighbourhoods of at most MAX_BUCKET_ROWS rows, formed around random pivots."""
    if len(rows) <= MAX_BUCKET_ROWS:
        yield rows
        return
    pivots = points[rng.choice(rows, 2 * len(rows) // MAX_BUCKET_ROWS + 1, replace=False)]
    nearest = (points[rows] @ pivots.T).argmax(1)
    if np.bincount(nearest).max() > 0.9 * len(rows):  # the points are nearly identical
        nearest = np.arange(len(rows)) // MAX_BUCKET_ROWS
    for pivot in np.unique(nearest):
        yield from _iter_buckets(points, rows[nearest == pivot], rng)
