from concurrent.futures import Future

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vidrift.extraction.batching import FeatureBatcher
from vidrift.extraction.feature_extractor import FeatureExtractor
from vidrift.video import Chunk


class MockRunner:
    """A runner whose feature is each frame's first value."""

    workers, step_shape = [None], (1,)

    def __init__(self, batch_size, takes_segments):
        self.batch_size, self.takes_segments, self.inputs = batch_size, takes_segments, []

    def submit(self, inputs):
        assert len(inputs) <= self.batch_size
        self.inputs += inputs
        future = Future()
        future.set_result(np.stack(inputs)[..., 0, 0, 0].reshape(len(inputs), -1).astype("f"))
        return future


def make_chunk(gray_levels, length):
    """Return uniform frames, with a step starting at each one that has `length` frames left."""
    frames = np.array(gray_levels, np.uint8)[:, None, None, None] * np.ones((2, 2, 3), np.uint8)
    frame_indices = np.lib.stride_tricks.sliding_window_view(np.arange(len(gray_levels)), length)
    times, digests = (
        np.arange(len(frame_indices)),
        np.array([bytes([s]) * 16 for s in gray_levels], "V16"),
    )
    return Chunk("clip", times, np.inf, times, frames, digests, frame_indices)


@given(
    st.lists(st.lists(st.integers(0, 5), min_size=3, max_size=9), min_size=1, max_size=6),
    st.integers(1, 3),
    st.integers(1, 8),
    st.booleans(),
)
def test_every_step_has_its_feature_and_duplicate_inputs_run_once(
    clips, length, batch_size, takes_segments
):
    batcher = FeatureBatcher(FeatureExtractor(MockRunner(batch_size, takes_segments)))
    results = [
        step for gray_levels in clips for step in batcher.push(make_chunk(gray_levels, length))
    ]
    results += batcher.flush()
    windows = [
        np.lib.stride_tricks.sliding_window_view(gray_levels, length) for gray_levels in clips
    ]
    for (_, features), window in zip(results, windows, strict=True):
        expected = window if takes_segments else window.mean(1, keepdims=True)
        np.testing.assert_allclose(features, expected, rtol=1e-6)
    inputs = np.concatenate(windows if takes_segments else clips)
    assert len(batcher.runner.inputs) == len(np.unique(inputs, axis=0))


def test_queued_frames_of_a_static_video_do_not_retain_their_chunk():
    batcher, chunk = (
        FeatureBatcher(FeatureExtractor(MockRunner(1, takes_segments=False))),
        make_chunk([7] * 32, 1),
    )
    list(batcher.push(chunk))
    assert not np.shares_memory(batcher.runner.inputs[0], chunk.frames)
