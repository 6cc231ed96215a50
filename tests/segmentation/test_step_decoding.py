import itertools
import subprocess
import sys

import numpy as np
import pytest

from tests.recordings import make_labels
from vidrift.segmentation import decoding
from vidrift.segmentation.decoding import StepDecoder
from vidrift.segmentation.stored_decoders import load_decoder


@pytest.mark.parametrize("seed", range(6))
def test_path_has_the_highest_score_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    offsets, probabilities = rng.random(3), rng.dirichlet([1, 1, 1], 7)
    costs = rng.random((3, 3)) * (1 - np.eye(3))

    def score_path(path):
        evidence = (np.log(probabilities) + offsets)[range(7), path].sum()
        return evidence - costs[path[:-1], path[1:]].sum()

    decoder = StepDecoder(offsets[None], costs)
    decoded = decoder.decode([rng.dirichlet([1, 1, 1], 20), probabilities])[1].argmax(1)
    expected = max(map(score_path, itertools.product(range(3), repeat=7)))
    assert score_path(decoded) == pytest.approx(expected, abs=1e-4)


def test_chunked_decoding_equals_decoding_at_once(monkeypatch):
    rng = np.random.default_rng(0)
    labels = make_labels(rng, event_count=80, idle_steps=20)
    probabilities = 0.3 * np.eye(4)[labels] + 0.7 * rng.dirichlet([1] * 4, len(labels))
    decoder = StepDecoder(np.zeros((1, 4)), 2 - 2 * np.eye(4))
    (chunked,) = decoder.decode([probabilities])
    assert len(labels) > 2 * decoding.CHUNK_STEPS
    monkeypatch.setattr(decoding, "CHUNK_STEPS", len(labels))
    np.testing.assert_array_equal(chunked, decoder.decode([probabilities])[0])
    assert (chunked.argmax(1) == labels).mean() > 0.97 > (probabilities.argmax(1) == labels).mean()


def test_a_restored_decoder_keeps_a_certain_step_and_drops_a_doubtful_one():
    training_labels = np.arange(40)[:, None] % [2, 2] > 0
    decoder = StepDecoder.from_labels(
        training_labels, np.ones(2, bool), is_exclusive=False, cost_scale=1, pool=2
    )
    probabilities = np.repeat([[0.01, 0.01], [0.99, 0.6], [0.01, 0.01]], 2, 0)[:5]
    labels = load_decoder(decoder.to_arrays()).decode_recording(probabilities)
    assert np.argwhere(labels).tolist() == [[2, 0], [3, 0]]


def test_fitted_transitions_resolve_a_doubtful_step_by_the_usual_order():
    labels = np.eye(3, dtype=bool)[np.arange(300) // 10 % 3]
    decoder = StepDecoder.from_labels(labels, np.ones(3, bool), True, cost_scale=1, pool=1)
    probabilities = np.repeat([[0.98, 0.01, 0.01], [0.02, 0.44, 0.54]], 8, 0)
    assert decoder.decode_recording(probabilities)[-1].argmax() == 2
    assert decoder.fit_transitions([labels]).decode_recording(probabilities)[-1].argmax() == 1


def test_decoders_import_neither_torch_nor_scikit_learn():
    code = "import sys, vidrift.segmentation.stored_decoders; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "sklearn"} & set(modules)
