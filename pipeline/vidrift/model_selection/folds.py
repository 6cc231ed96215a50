"""Stratified cross-validation folds that keep related clips out of the training set."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vidrift.model_selection.relations import ClipRelations, merge_groupings, sum_by_group

Split = tuple[np.ndarray, np.ndarray]  # indices of the training clips, and of the test clips

MIN_CLASS_COVERAGE = 0.75  # fraction of the test labels whose class has training clips
MIN_TRAINING_FRACTION = 0.4  # of all clips, on average over the test clips
MIN_STABLE_FRACTION = 0.75
MAX_GROUPS_PER_FOLD = 4  # with more, merging a few groups costs no fold and no training clip
MAX_CROSSED_FOLDS = 3  # along each of the two groupings


class Folds(NamedTuple):
    splits: list[Split]  # empty if no clip can be tested
    units: np.ndarray  # codes of the sets of clips that were assigned to folds together
    is_crossed: bool = False


def assign_folds(labels: np.ndarray, groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each clip's fold, greedily: large groups first, each to the least loaded fold.

    Unlike scikit-learn's StratifiedGroupKFold, this takes multi-label data and 100,000 groups.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes, counts = np.bincount(groups), sum_by_group(labels, groups)
    weights = np.column_stack([counts / np.maximum(counts.sum(0), 1), 0.1 * sizes / len(groups)])
    order = np.argsort(-sizes * np.random.default_rng(seed).uniform(0.5, 1, len(sizes)))
    loads = np.zeros((min(fold_count, len(sizes)), weights.shape[1]))
    fold_by_group = np.empty(len(sizes), int)
    for group in order:
        fold_by_group[group] = fold = (loads @ weights[group]).argmin()
        loads[fold] += weights[group]
    return fold_by_group[groups]


def make_folds(labels: np.ndarray, relations: ClipRelations, fold_count: int, seed: int) -> Folds:
    """Return folds for the (clips, classes) 0/1 matrix `labels`.

    The first assignment that leaves sufficient training clips is used: of the given groups, of the
    connected components, of the sources, or of the cross product of groups and sources. Training
    clips that are related to a test clip are dropped.
    """
    best_folds, best_quality = Folds([], relations.components), 0.0
    for units, assigned, is_crossed in _iter_assignments(labels, relations, fold_count, seed):
        tests = [np.flatnonzero(assigned == fold) for fold in np.unique(assigned)]
        pairs = ((relations.select_training_clips(test), test) for test in tests)
        folds = Folds([pair for pair in pairs if len(pair[0])], units, is_crossed)
        covered = sum(labels[test].sum(0) @ labels[train].any(0) for train, test in folds.splits)
        coverage = covered / max(labels.sum(), 1)
        fraction = sum(len(train) * len(test) for train, test in folds.splits) / len(labels) ** 2
        if coverage >= MIN_CLASS_COVERAGE and fraction >= MIN_TRAINING_FRACTION:
            return folds
        if coverage * fraction > best_quality:
            best_folds, best_quality = folds, coverage * fraction
    return best_folds


def _iter_assignments(
    labels: np.ndarray, relations: ClipRelations, fold_count: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    components, groupings = relations.components, relations.groupings
    if len(groupings) == 2 and relations.recordings is not None:
        # Groups that share a video are tested together. Those that only look alike are not.
        groups = merge_groupings(groupings[1], relations.recordings)
        if components.max() < min(groups.max(), MAX_GROUPS_PER_FOLD * fold_count):
            yield groups, assign_folds(labels, groups, fold_count, seed), False
    first_rows = np.unique(components, return_index=True)[1]
    source_count = len(np.unique(relations.sources))
    if source_count > len(first_rows) >= max(MIN_STABLE_FRACTION * source_count, 10 * fold_count):
        # Groups that merge few sources move only those, so that the score stays comparable.
        assigned = assign_folds(labels, relations.sources, fold_count, seed)[first_rows][components]
    else:
        assigned = assign_folds(labels, components, fold_count, seed)
    yield components, assigned, False
    if len(groupings) < 2 or relations.partition is not None:
        return
    for keys in reversed(groupings):
        yield keys, assign_folds(labels, keys, fold_count, seed), False
    sources, groups = groupings
    group_folds = assign_folds(labels, groups, min(fold_count, MAX_CROSSED_FOLDS), seed)
    source_folds = assign_folds(labels, sources, min(fold_count, MAX_CROSSED_FOLDS), seed)
    yield sources, source_folds * MAX_CROSSED_FOLDS + group_folds, True


def sample_by_group(
    groups: np.ndarray, max_count: int, seed: int, min_groups: int = 20
) -> np.ndarray:
    """Return at most `max_count` rows: full groups if they are small, else rows of `min_groups`."""
    if len(groups) <= max_count:
        return np.arange(len(groups))
    rng = np.random.default_rng(seed)
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = rng.permutation(len(sizes))
    group_count = max(int(np.cumsum(sizes[order]).searchsorted(max_count)) + 1, min_groups)
    return np.sort(rng.permutation(np.flatnonzero(np.isin(codes, order[:group_count])))[:max_count])
