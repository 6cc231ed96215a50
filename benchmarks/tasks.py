"""A long-range task of concatenated clips, on which temporal averaging performs at chance."""

from collections import defaultdict

import numpy as np

from vidrift.cache import Cache

PAIRINGS = (((0, 1), (2, 3)), ((0, 2), (1, 3)), ((0, 3), (1, 2)))
STEPS_PER_CLIP = 4
DISTRACTOR_COUNT = 4
TEST_FRACTION = 0.3


def make_concatenated_sequences(
    cache: Cache, seed: int = 0, train: int = 600, test: int = 300
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return sequences, labels, groups, and the (train, test) indices.

    A sequence of 32 steps is a pair of actions, four clips of other actions, and a second pair.
    `seed` selects four actions. Every sequence contains all four, in random order, and its class is
    their pairing. The cache needs five classes, each with two recordings or more.

    Test sequences are made of each action's first recordings by name, and training sequences of
    the rest. Sequences within a split share recordings, so each split is one group.
    """
    rng = np.random.default_rng(seed)
    clips = cache.sequences()
    recordings: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, clip in enumerate(cache.manifest.clips):
        recordings[clip.labels[0]][clip.group or clip.id].append(row)
    actions = rng.permutation(sorted(recordings))
    test_recordings = {
        name
        for names in recordings.values()
        for name in sorted(names)[: max(round(TEST_FRACTION * len(names)), 1)]
    }

    def sample_excerpt(action: str, use_test_set: bool) -> np.ndarray:
        names = [name for name in recordings[action] if (name in test_recordings) == use_test_set]
        row = rng.choice([row for name in names for row in recordings[action][name]])
        steps = (np.arange(STEPS_PER_CLIP) + rng.random()) * clips.lengths[row] / STEPS_PER_CLIP
        return clips.read(row, steps.astype(int))

    def make_sequence(label: int, use_test_set: bool) -> np.ndarray:
        first, last = (rng.permutation(pair) for pair in rng.permutation(PAIRINGS[label]))
        order = [*actions[first], *rng.choice(actions[4:], DISTRACTOR_COUNT), *actions[last]]
        return np.concatenate([sample_excerpt(action, use_test_set) for action in order])

    labels, is_test = np.arange(train + test) % len(PAIRINGS), np.arange(train + test) >= train
    sequences = [
        make_sequence(label, use_test_set)
        for label, use_test_set in zip(labels, is_test, strict=True)
    ]
    split = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    return sequences, labels, is_test.astype(int), split
