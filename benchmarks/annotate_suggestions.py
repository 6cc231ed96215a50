"""Active learning on the workouts, with their true labels in place of a user.

Usage: python -m benchmarks.annotate_suggestions CACHE..., with caches of shared/data/workouts.csv.
"""

import argparse
from dataclasses import replace

import numpy as np

import vidrift
from vidrift.cache import Cache
from vidrift.datasets import Clip, make_clip_id
from vidrift.model_selection.targets import encode_targets
from vidrift.retrieval.embeddings import ClipEmbeddings

BATCH_SIZE, TEST_FRACTION = 10, 0.3
SUGGESTED_COUNTS, RANDOM_COUNTS, RANDOM_DRAWS = (20, 40), (20, 40, 60, 80, 120), 5
WINDOW_SECONDS, RARE_FRACTION, RARE_TARGET_COUNT = 2, 0.02, 10


def select_clips(cache: Cache, clips: list[Clip]) -> Cache:
    return cache.with_manifest(replace(cache.manifest, clips=clips))


def measure_accuracies(cache: Cache, embeddings: ClipEmbeddings, seed: int) -> list[float]:
    """Return the page's model's accuracy on held-out recordings, for each count of labels."""
    rng, clips = np.random.default_rng(seed), list(cache.clips.values())
    test_groups = set()
    for name in cache.manifest.classes:
        groups = sorted({clip.group for clip in clips if clip.labels == (name,)})
        test_groups.update(rng.choice(groups, round(TEST_FRACTION * len(groups)), replace=False))
    pool = select_clips(cache, [clip for clip in clips if clip.group not in test_groups])
    test_ids = [clip.id for clip in clips if clip.group in test_groups]
    true_labels = {clip.id: clip.labels[0] for clip in clips}

    row_indices = {clip_id: row for row, clip_id in enumerate(cache)}

    def compute_accuracy(ids: list[str]) -> float:
        groups = [cache.clips[clip_id].group for clip_id in ids]
        classes, targets = encode_targets([*map(true_labels.get, ids)], groups, len(ids))
        probabilities = embeddings.predict(np.array([*map(row_indices.get, ids)]), targets)
        predicted = classes[probabilities.argmax(1)][[*map(row_indices.get, test_ids)]]
        return np.mean(predicted == [*map(true_labels.get, test_ids)])

    labels: dict[str, str] = {}
    while len(labels) < max(SUGGESTED_COUNTS):
        labels |= {i: true_labels[i] for i in vidrift.suggest_clips(pool, labels, BATCH_SIZE)}
    orders = [rng.permutation(list(pool)).tolist() for _ in range(RANDOM_DRAWS)]
    return [
        *(compute_accuracy(list(labels)[:count]) for count in SUGGESTED_COUNTS),
        *(np.mean([compute_accuracy(ids[:count]) for ids in orders]) for count in RANDOM_COUNTS),
    ]


def count_rare_reviews(cache: Cache, name: str, seed: int) -> tuple[int, float]:
    """Return the reviews until ten examples of `name` are found: suggested, and in random order.

    The clips are cut into windows, so that 2% of them are more than ten. The search starts with
    no label, and the user answers only "is it this class?".
    """
    rng = np.random.default_rng(seed)
    windows = [
        clip._replace(id=make_clip_id(clip.id, start, end), start=start, end=end)
        for clip in cache.clips.values()
        for start in range(0, int(cache.times(clip.id)[-1]) - 1, WINDOW_SECONDS)
        for end in [start + WINDOW_SECONDS]
    ]
    others, rare = ([w for w in windows if (w.labels == (name,)) == flag] for flag in (False, True))
    rare_count = round(len(others) * RARE_FRACTION / (1 - RARE_FRACTION))
    if min(rare_count, len(rare)) < RARE_TARGET_COUNT:
        raise SystemExit(f"{cache.path} has too few clips of {name}. Extract all workouts.")
    pool = select_clips(cache, others + [rare[i] for i in rng.permutation(len(rare))[:rare_count]])
    labels: dict[str, bool] = {}
    while sum(labels.values()) < RARE_TARGET_COUNT:
        names = {clip_id: name if is_rare else "other" for clip_id, is_rare in labels.items()}
        target = name if any(labels.values()) else None
        for clip_id in vidrift.suggest_clips(pool, names, 5, target=target):
            if sum(labels.values()) < RARE_TARGET_COUNT:
                labels[clip_id] = pool.clips[clip_id].labels == (name,)
    # The mean of the negative hypergeometric distribution.
    return len(labels), RARE_TARGET_COUNT * (len(pool) + 1) / (rare_count + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("caches", nargs="+")
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    titles = [f"{n} suggested" for n in SUGGESTED_COUNTS] + [f"{n} random" for n in RANDOM_COUNTS]
    for cache in map(vidrift.open_cache, arguments.caches):
        print(cache.recipe, flush=True)
        embeddings = ClipEmbeddings.compute(cache.sequences())
        scores = 100 * np.array(
            [measure_accuracies(cache, embeddings, s) for s in range(arguments.seeds)]
        )
        errors = scores.std(0, ddof=1) / np.sqrt(len(scores))
        for title, mean, error in zip(titles, scores.mean(0), errors, strict=True):
            print(f"  {title:<14}{mean:5.1f}% ± {error:.1f}", flush=True)
        reviews = np.array([count_rare_reviews(cache, n, 0) for n in cache.manifest.classes])
        suggested, random = reviews.mean(0)
        print(f"  Ten of a 2% class: {suggested:.0f} reviews, against {random:.0f} at random")
        print(f"  By class: {reviews[:, 0].astype(int).tolist()}", flush=True)


if __name__ == "__main__":
    main()
