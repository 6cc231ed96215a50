from types import SimpleNamespace

import numpy as np

from benchmarks.tasks import make_concatenated_sequences
from vidrift.cache import as_sequences
from vidrift.datasets import Clip, Manifest


def test_class_is_the_action_pairing_and_test_recordings_are_disjoint_from_training():
    pairs = [(action, recording) for action in range(6) for recording in range(4)]
    clips = [Clip(f"{a}-{r}", "", (str(a),), group=f"{a}-{r}") for a, r in pairs]
    features = as_sequences([np.tile(pair, (2 + pair[1], 1)) for pair in pairs])
    cache = SimpleNamespace(manifest=Manifest("set", clips), sequences=lambda: features)
    joined, labels, _, (train, test) = make_concatenated_sequences(cache, 0, train=60, test=30)
    actions, recordings = np.array(joined).transpose(2, 0, 1)
    assert actions.shape == (90, 32)
    assert not set(recordings[train].flat) & set(recordings[test].flat)
    pairings = [frozenset(map(frozenset, (row[:8], row[-8:]))) for row in actions]
    assert len(set(pairings)) == len(set(zip(pairings, labels, strict=True))) == 3
    assert len(set(actions[:, :8].flat)) == 4
    assert not set(actions[:, :8].flat) & set(actions[:, 8:24].flat)
