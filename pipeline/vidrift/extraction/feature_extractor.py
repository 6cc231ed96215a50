"""The one path from the frames of steps to their features."""

from collections.abc import Callable
from typing import Any


class FeatureExtractor:
    """Maps steps of shape (steps, frames, size, size, 3) to features (steps, *step_shape).

    A segment backbone takes each step as one input. An image backbone takes each frame, and a
    step's feature is the mean over its frames. Arrays and tensors are both accepted, so extraction,
    prediction, streams, ONNX export and fine-tuning differ only in how they run the backbone.

    Args:
        backbone: Maps a batch of inputs to features, and has the attribute `takes_segments`. It is
            a `Backbone` where gradients or a graph are needed, and otherwise a `BackboneRunner`.
    """

    def __init__(self, backbone: Any) -> None:
        self.backbone = backbone

    def __call__(self, steps: Any, run_backbone: Callable[[Any], Any] | None = None) -> Any:
        """Return the features of `steps`. `run_backbone` replaces the direct call."""
        inputs = self.split_steps(steps)
        return self.merge_features((run_backbone or self.backbone)(inputs), len(steps))

    def extract_segment(self, frames: Any, output_indices: Any, frames_per_step: int) -> Any:
        """Return the features of the steps that one segment of a stream provides.

        `output_indices` is None if the segment is a single step. An image backbone, which may be
        joined with a video encoder, takes the first frame of each step.
        """
        if output_indices is None:
            return self(frames[None])
        if self.backbone.takes_segments:
            return self.backbone(frames[None])[0][output_indices]
        return self.backbone(frames[output_indices * frames_per_step])

    def split_steps(self, steps: Any) -> Any:
        """Return the backbone's inputs. `steps` may hold frame indices instead of frames."""
        return steps if self.backbone.takes_segments else steps.reshape(-1, *steps.shape[2:])

    def merge_features(self, features: Any, step_count: int) -> Any:
        """Return the features of the steps, given those of the inputs from `split_steps`."""
        by_step = features.reshape(step_count, -1, *features.shape[1:])
        return by_step[:, 0] if by_step.shape[1] == 1 else by_step.mean(1)
