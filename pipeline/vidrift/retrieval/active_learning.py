"""Active learning: selects the clips whose labels would improve a classifier the most."""

from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from weakref import finalize

import numpy as np
from scipy.stats import rankdata
from sklearn.preprocessing import MultiLabelBinarizer

from vidrift.cache import Cache, open_cache
from vidrift.errors import VidriftError, check_choice, check_number, format_suggestion
from vidrift.files import PathLike
from vidrift.model_selection.relations import ClipRelations, factorize
from vidrift.model_selection.target_types import get_target_type
from vidrift.model_selection.targets import Targets
from vidrift.retrieval.embeddings import ClipEmbeddings

STRATEGIES = ("auto", "diverse", "uncertain", "rare", "mislabelled")
MAX_POOL_SIZE = 1500  # all pairwise similarities are computed within the pool
MAX_RARE_RATIO = 0.25  # a rare class's label count, relative to the mean of the other classes
MIN_NOVELTY_LABELS = 5
MAX_EXAMPLE_COUNT = 500  # positive examples, and negative ones
KERNEL_SHARPNESS, NOISE_VARIANCE, EXPLORATION_WEIGHT = 2.0, 0.2, 0.1

_embeddings_by_cache_id: dict[int, ClipEmbeddings] = {}


def compute_uncertainty(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    """Return 1 minus the margin between the two most probable decisions, for each row."""
    if multi_label or probabilities.shape[1] < 2:
        return 1 - 2 * np.abs(probabilities - 0.5).min(1)
    return 1 - np.diff(np.sort(probabilities, axis=1)[:, -2:])[:, 0]


def select_representatives(
    vectors: np.ndarray,
    candidates: np.ndarray,
    labelled: np.ndarray,
    count: int,
    uncertainty: np.ndarray | None = None,
) -> list[int]:
    """Return up to `count` of the rows `candidates`, by greedy facility location.

    Each selected row gives the largest increase in the candidates' similarity to their nearest
    labelled or selected row. With `uncertainty`, candidates are weighted by its rank.
    """
    rng = np.random.default_rng(len(labelled))
    pool, size = rng.permutation(candidates), max(MAX_POOL_SIZE, count)
    if uncertainty is not None and len(pool) > size:
        # Half of the pool is the most uncertain rows, which a random sample would miss.
        remainder = pool[size // 2 :]
        pool[size // 2 :] = remainder[np.argsort(-uncertainty[remainder], kind="stable")]
    pool = pool[:size]
    weights = np.ones(len(pool)) if uncertainty is None else rankdata(uncertainty[pool])
    points, references = vectors[pool], vectors[rng.permutation(labelled)[: 2 * MAX_POOL_SIZE]]
    similarities = points @ points.T
    coverage = (points @ references.T).max(1, initial=0)
    selected: list[int] = []
    for _ in range(min(count, len(pool))):
        gains = (similarities - coverage).clip(0) @ weights.astype(np.float32)
        gains[selected] = -1
        selected.append(int(gains.argmax()))
        coverage = np.maximum(coverage, similarities[selected[-1]])
    return pool[selected].tolist()


def rank_class_candidates(
    vectors: np.ndarray, candidates: np.ndarray, labelled: np.ndarray, is_positive: np.ndarray
) -> list[int]:
    """Return the best of `candidates` for one class, by a Gaussian process's upper bound.

    The kernel is local, so a refuted example does not discredit the class's other appearances.
    Its settings are fixed, because they cannot be cross-validated on one positive example.
    """
    rng = np.random.default_rng(0)
    positives, negatives = (
        rng.permutation(labelled[mask])[:MAX_EXAMPLE_COUNT] for mask in (is_positive, ~is_positive)
    )
    points = vectors[np.concatenate([positives, negatives])]
    y = np.arange(len(points)) < len(positives)
    gram = np.exp(KERNEL_SHARPNESS * (points @ points.T - 1.0), dtype=float)
    inverse = np.linalg.inv(gram + NOISE_VARIANCE * np.eye(len(points)))
    kernel = np.exp(KERNEL_SHARPNESS * ((vectors @ points.T)[candidates] - 1))
    means = kernel @ (inverse @ y).astype(np.float32)
    best = np.argsort(-means, kind="stable")[:MAX_POOL_SIZE]
    variances = 1 - (kernel[best] @ inverse * kernel[best]).sum(1)
    bounds = means[best] + EXPLORATION_WEIGHT * np.sqrt(variances.clip(0))
    return candidates[best[np.argsort(-bounds, kind="stable")]].tolist()


def select_novel_rows(
    vectors: np.ndarray, candidates: np.ndarray, labelled: np.ndarray, count: int
) -> list[int]:
    """Return up to `count` of `candidates`, each the least similar to all rows before it."""
    references = vectors[np.random.default_rng(0).permutation(labelled)[:MAX_POOL_SIZE]]
    coverage, selected = (vectors @ references.T)[candidates].max(1), []
    for _ in range(min(count, len(candidates))):
        coverage[index := coverage.argmin()] = np.inf
        selected.append(int(candidates[index]))
        coverage = np.maximum(coverage, (vectors @ vectors[selected[-1]])[candidates])
    return selected


def rank_label_errors(probabilities: np.ndarray, targets: Targets) -> list[int]:
    """Return the rows whose held-out `probabilities` contradict their labels, the worst first."""
    is_labelled = targets.matrix > 0
    if not targets.type.is_exclusive:
        margins = np.abs(probabilities - is_labelled).max(1) - 0.5
    else:
        margins = probabilities.max(1) - (probabilities * is_labelled).sum(1)
    # A class with a single example is absent from the fold that predicts it.
    margins[(is_labelled & (is_labelled.sum(0) < 2)).any(1)] = 0
    rows = np.flatnonzero(margins > 0)
    return rows[np.argsort(-margins[rows], kind="stable")].tolist()


def select_next_rows(
    vectors: np.ndarray,
    candidates: np.ndarray,
    labelled: np.ndarray,
    label_matrix: np.ndarray,
    count: int,
    uncertainty: np.ndarray | None,
) -> list[int]:
    """Return representative rows, alternating with probable examples of a rare class if any.

    If several labels have all been of one class, the others are rare, so novel rows are returned.
    """
    if label_matrix.shape[1] == 1 and len(labelled) >= MIN_NOVELTY_LABELS:
        return select_novel_rows(vectors, candidates, labelled, count)
    rankings = [select_representatives(vectors, candidates, labelled, count, uncertainty)]
    counts = np.sort(label_matrix.sum(0))
    if len(counts) > 1 and 0 < counts[0] < MAX_RARE_RATIO * counts[1:].mean():
        is_positive = label_matrix[:, label_matrix.sum(0).argmin()] > 0
        rankings.append(rank_class_candidates(vectors, candidates, labelled, is_positive)[:count])
        if len(labelled) % 2:  # with `count=1`, successive calls alternate
            rankings.reverse()
    rows = dict.fromkeys(chain.from_iterable(zip_longest(*rankings)))
    return [row for row in rows if row is not None][:count]


def suggest_clips(
    cache: PathLike | Cache,
    labels: Mapping[str, str | Sequence[str]],
    count: int = 10,
    *,
    strategy: str = "auto",
    target: str | None = None,
) -> list[str]:
    """Return the clips to label next. The cache's own labels are ignored.

    Suggested clips are a biased sample: train on them, but do not test on them.

    Args:
        cache: A cache or its directory. Repeated calls with one `Cache` reuse its embeddings.
        labels: The class, or a list of classes, by clip id. It may be empty.
        count: The maximum number of clips to return.
        strategy: "diverse" selects clips that represent the unlabelled ones. "uncertain" weights
            them by the classifier's uncertainty. "rare" selects probable examples of `target`.
            "auto" is "uncertain", mixed with "rare" while a class has far fewer labels than the
            others. "mislabelled" returns labelled clips whose labels are probably wrong.
        target: The class for "rare". By default, the one with the fewest labels.

    Returns:
        Clip ids, the most useful first.

    Raises:
        VidriftError: If `labels` has an id that is not in the cache, or an option is invalid.

    Example:
        >>> cache = vidrift.extract("videos/")
        >>> first = vidrift.suggest_clips(cache, {}, count=8)
        >>> labels = {clip: clip.split("/")[0] for clip in first}
        >>> vidrift.suggest_clips(cache, labels)
    """
    check_number("`count`", count, 0, integer=True)
    check_choice("`strategy`", strategy, STRATEGIES)
    cache = open_cache(cache)
    ids = list(cache)
    labelled, classes, targets = _encode_labels(cache, labels)
    if target is not None:
        if strategy not in ("auto", "rare"):
            raise VidriftError(f'`target` requires `strategy="rare"`, not "{strategy}".')
        check_choice("`target`", target, classes)
        strategy = "rare"
    if strategy == "rare" and not classes:
        raise VidriftError('`strategy="rare"` requires an example of the class in `labels`.')
    if not ids:
        return []
    embeddings = _get_embeddings(cache)
    vectors, candidates = embeddings.unit_vectors, np.setdiff1d(np.arange(len(ids)), labelled)
    if strategy == "mislabelled":
        if len(classes) < 2:
            return []
        rows = labelled[rank_label_errors(embeddings.predict_held_out(labelled, targets), targets)]
        return [ids[row] for row in rows[:count]]
    if strategy == "rare":
        column = targets.matrix.sum(0).argmin() if target is None else classes.index(target)
        ranking = rank_class_candidates(
            vectors, candidates, labelled, targets.matrix[:, column] > 0
        )
        return [ids[row] for row in ranking[:count]]
    uncertainty = None
    if strategy != "diverse" and len(classes) > 1:
        probabilities = embeddings.predict(labelled, targets)
        uncertainty = compute_uncertainty(probabilities, not targets.type.is_exclusive)
    if strategy == "auto":
        ranking = select_next_rows(
            vectors, candidates, labelled, targets.matrix, count, uncertainty
        )
    else:
        ranking = select_representatives(vectors, candidates, labelled, count, uncertainty)
    return [ids[row] for row in ranking]


def _encode_labels(
    cache: Cache, labels: Mapping[str, str | Sequence[str]]
) -> tuple[np.ndarray, list[str], Targets]:
    """Return the indices of the labelled clips in the cache, the classes, and the targets."""
    if not isinstance(labels, Mapping):
        raise VidriftError(
            f"`labels` must map clip ids to classes, not be {type(labels).__name__}."
        )
    for clip_id in labels:
        if clip_id not in cache:
            hint = format_suggestion(str(clip_id), cache)
            raise VidriftError(f'`labels` has "{clip_id}", which is not in {cache.path}.{hint}')
    indexed = [
        (index, clip) for index, clip in enumerate(cache.clips.values()) if clip.id in labels
    ]
    values = [labels[clip.id] for _, clip in indexed]
    names = [value if isinstance(value, list | tuple | set) else [value] for value in values]
    binarizer = MultiLabelBinarizer()
    matrix = binarizer.fit_transform(names).astype(np.float32)
    relations = ClipRelations(
        factorize([clip.group for _, clip in indexed]),
        factorize([cache.fingerprints[clip.path] for _, clip in indexed]),
    )
    targets = Targets(
        matrix, relations.components, get_target_type(bool((matrix.sum(1) != 1).any()))
    )
    return np.array([index for index, _ in indexed], int), binarizer.classes_.tolist(), targets


def _get_embeddings(cache: Cache) -> ClipEmbeddings:
    """Return the embeddings, which are retained until `cache` is garbage collected."""
    if id(cache) not in _embeddings_by_cache_id:
        _embeddings_by_cache_id[id(cache)] = ClipEmbeddings.compute(cache.sequences())
        finalize(cache, _embeddings_by_cache_id.pop, id(cache))
    return _embeddings_by_cache_id[id(cache)]
