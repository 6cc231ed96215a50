"""The training data: frames that are decoded once into a memory map, and augmented batches."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from vidrift.datasets import Clip
from vidrift.errors import VidriftError
from vidrift.model_selection.relations import factorize
from vidrift.model_selection.target_types import TargetType
from vidrift.model_selection.targets import Targets
from vidrift.nn.batching import choose_steps
from vidrift.nn.training import Batch
from vidrift.progress import track_progress
from vidrift.recipe import Framing, Sampling
from vidrift.video import Chunk, DecodeFailure, DecodeJob, DecodePool, TrackRequest

MAX_ZOOM_OUT = 1.25
PADDING_COLOR = (124, 116, 104)  # ImageNet's mean


class FrameStore(NamedTuple):
    """`pixels[frame_indices[clip id]]` is a clip: (samples, frames, size, size, 3) uint8."""

    pixels: np.ndarray
    frame_indices: dict[str, np.ndarray]
    failed: dict[str, str]  # clip id -> reason


def decode_frames(
    pool: DecodePool, clips: Sequence[Clip], sampling: Sampling, framing: Framing, directory: Path
) -> FrameStore:
    """Decode into an unnamed file in `directory`, which exists only while `pixels` is mapped."""
    requests: dict[str, list[TrackRequest]] = defaultdict(list)
    for clip in clips:
        requests[clip.path].append(TrackRequest(clip.id, crop=clip.crop, interval=clip.interval))
    jobs = [DecodeJob(path, tuple(requests[path])) for path in requests]
    indices: dict[str, list[np.ndarray]] = defaultdict(list)
    frame_count, failed = 0, {}
    try:
        directory.mkdir(parents=True, exist_ok=True)
        progress = track_progress("Decoding", len(clips) * sampling.amount, "samples")
        with tempfile.TemporaryFile(dir=directory) as file, progress as advance:
            for event in pool.decode(jobs, sampling, framing):
                if isinstance(event, Chunk):
                    # On a full disk, `write` raises, whereas writing to a map causes SIGBUS.
                    file.write(np.ascontiguousarray(event.frames).data)
                    indices[event.key].append(event.frame_indices.astype(np.int64) + frame_count)
                    frame_count += len(event.frames)
                    advance(len(event.frame_indices))
                elif isinstance(event, DecodeFailure):
                    failed.update(dict.fromkeys(event.keys, event.reason))
            file.flush()
            shape = (frame_count, framing.size, framing.size, 3)
            pixels = np.memmap(file, np.uint8, "r", shape=shape) if frame_count else np.empty(shape)
    except OSError as error:
        raise VidriftError(
            f"Cannot store the decoded frames in {directory}: {error.strerror}. "
            "Free some disk space, or choose another directory for `out`."
        ) from error
    decoded = {key: np.concatenate(parts) for key, parts in indices.items() if key not in failed}
    return FrameStore(pixels, decoded, failed)


def build_augmentation(size: int, mirror: bool, resize: str = "squash") -> v2.Transform:
    """Return a transform that applies the same random parameters to all frames of a call.

    Hue, frame order and any region of the frame can determine a label. So unless `resize` is
    "crop", frames are scaled down and translated within a padded image, and never cropped.
    """
    if resize == "crop":
        geometry = [v2.RandomResizedCrop(size, scale=(0.5, 1.0))]
    else:
        geometry = [v2.RandomZoomOut(PADDING_COLOR, (1.0, MAX_ZOOM_OUT)), v2.Resize((size, size))]
    flip = v2.RandomHorizontalFlip(0.5 if mirror else 0.0)
    return v2.Compose([*geometry, flip, v2.ColorJitter(brightness=0.3, contrast=0.3)])


def encode_labels(clips: Sequence[Clip], target_type: TargetType) -> Targets:
    classes = target_type.list_classes(clips)
    if len(classes) < (2 if target_type.is_exclusive else 1):
        raise VidriftError("Too few classes have a readable training clip. Repair the videos.")
    groups = factorize([clip.group or clip.path for clip in clips])
    return Targets(target_type.encode_clips(clips, classes), groups, target_type)


@dataclass
class PixelBatches:
    """Each epoch draws one sample from each of `step_count` equal parts of every clip."""

    pixels: np.ndarray  # (frames, size, size, 3) uint8
    frame_indices: np.ndarray  # (clips, samples, segment length), into `pixels`
    targets: Targets
    augment: v2.Transform
    batch_size: int
    step_count: int

    def __len__(self) -> int:
        return math.ceil(len(self.frame_indices) / self.batch_size)

    def iter_epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        matrix, weights = self.targets.matrix, self.targets.compute_clip_weights("balanced")
        for rows in np.array_split(rng.permutation(len(self.frame_indices)), len(self)):
            pixels = self.sample_pixels(rows, rng)
            yield Batch((pixels,), torch.tensor(matrix[rows]), torch.tensor(weights[rows]))

    def sample_pixels(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Return (clips, steps, segment length, size, size, 3) uint8."""
        clips = []
        for samples in self.frame_indices[rows]:
            steps = choose_steps(len(samples), self.step_count, rng)
            indices = samples if steps is None else samples[steps]
            frames = torch.from_numpy(self.pixels[indices.ravel()]).movedim(-1, 1)
            clips.append(self.augment(frames).movedim(1, -1).unflatten(0, indices.shape))
        return torch.stack(clips)
