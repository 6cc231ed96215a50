import itertools

import numpy as np
import pytest

from tests.recordings import make_labels
from vidrift.segmentation import decoding
from vidrift.segmentation.decoding import SemiMarkovDecoder, find_segments


@pytest.mark.parametrize("seed", range(6))
def test_path_has_the_highest_score_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    durations, slopes = -3 * rng.random((3, 1, 3)), -rng.random((1, 3))
    transitions = np.where(np.eye(3), -np.inf, -rng.random((3, 3)))[:, None]
    probabilities = rng.dirichlet([1, 1, 1], 7)
    table = np.vstack([durations[:, 0], durations[-1] + np.arange(1, 9)[:, None] * slopes])

    def score_path(path):
        states, lengths = find_segments(np.array(path))
        total = np.log(probabilities[range(7), path]).sum()
        for index, (state, length) in enumerate(zip(states, lengths, strict=True)):
            is_censored = index in (0, len(states) - 1)
            total += table[length - 1 :, state].max() if is_censored else table[length - 1, state]
        return total + transitions[states[:-1], 0, states[1:]].sum()

    decoder = SemiMarkovDecoder(durations, slopes, transitions, np.zeros((1, 3)))
    decoded = decoder.decode([rng.dirichlet([1, 1, 1], 20), probabilities])[1].argmax(1)
    expected = max(map(score_path, itertools.product(range(3), repeat=7)))
    assert score_path(decoded) == pytest.approx(expected, abs=1e-4)


def test_chunked_decoding_equals_decoding_at_once(monkeypatch):
    rng = np.random.default_rng(0)
    labels = make_labels(rng, event_count=40, idle_steps=60)
    probabilities = 0.3 * np.eye(4)[labels] + 0.7 * rng.dirichlet([1] * 4, len(labels))
    decoder = SemiMarkovDecoder.fit([labels[:, None]], np.arange(4) > 0)
    (chunked,) = decoder.decode([probabilities])
    assert len(labels) > 2 * decoding.CHUNK_STEPS
    monkeypatch.setattr(decoding, "CHUNK_STEPS", len(labels))
    np.testing.assert_array_equal(chunked, decoder.decode([probabilities])[0])
    assert (chunked.argmax(1) == labels).mean() > 0.97 > (probabilities.argmax(1) == labels).mean()
