"""Measures the constants that reproduce a transformers processor, by running it on probe images.

A processor's configuration does not determine them: its class may add an offset, reverse the
channels or enlarge the resized edge.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vidrift.backbones.calibration_images import make_calibration_images
from vidrift.recipe import Framing, InputTransform
from vidrift.video import frame_picture

PROBE_HEIGHT, PROBE_WIDTH = 300, 420
EXACT_ERROR = 0.5  # in 8-bit levels; the resamplers of Pillow and torchvision differ by less
MAX_EDGE_RATIO = 1.5  # of the resized edge to the crop


class ProcessorFit(NamedTuple):
    size: int
    transform: InputTransform
    error: float  # the mean absolute difference from the processor's output, in 8-bit levels


def measure_processor(processor: Any, takes_videos: bool) -> ProcessorFit:
    """Return the input size and the transform that best reproduce `processor`."""
    options = processor.to_dict()
    shape = (PROBE_HEIGHT, PROBE_WIDTH, 3)
    black, white, red = (
        np.median(_run_processor(processor, takes_videos, np.full(shape, rgb, np.uint8)), (0, 1))
        for rgb in ((0, 0, 0), (255, 255, 255), (255, 0, 0))
    )
    stds = 1 / (white - black)
    means = -black * stds
    transform = InputTransform(
        mean=_round_constants(means, options.get("image_mean")),
        std=_round_constants(stds, options.get("image_std")),
        interpolation=Image.Resampling(options["resample"]).name.lower(),
        is_bgr=bool((red * stds + means).argmax() == 2),
    )
    probe = make_calibration_images(1, PROBE_WIDTH, seed=2)[0, :PROBE_HEIGHT]
    expected = 255 * (_run_processor(processor, takes_videos, probe) * stds + means)
    if transform.is_bgr:
        expected = expected[..., ::-1]
    size = len(expected)
    fits = []
    for crop_fraction, crop_mode in _iter_crops(size, options):
        framing = Framing(size, "crop", crop_fraction, transform.interpolation, crop_mode)
        error = float(np.abs(frame_picture(probe, framing) - expected).mean())
        candidate = replace(transform, crop_fraction=crop_fraction, crop_mode=crop_mode)
        fits.append(ProcessorFit(size, candidate, error))
        if error <= EXACT_ERROR:
            break
    return min(fits, key=lambda fit: fit.error)


def _run_processor(processor: Any, takes_videos: bool, rgb: np.ndarray) -> np.ndarray:
    """Return the central square of the output for one frame, as (size, size, 3)."""
    inputs = processor([[rgb]] if takes_videos else [rgb], return_tensors="pt")
    pixels = inputs.get("pixel_values_videos", inputs.get("pixel_values")).double().numpy()
    height, width = pixels.shape[-2:]
    size = min(height, width)
    top, left = (height - size) // 2, (width - size) // 2
    frame = pixels.reshape(-1, 3, height, width)[0].transpose(1, 2, 0)
    return frame[top : top + size, left : left + size]


def _round_constants(measured: np.ndarray, declared: Any) -> tuple[float, ...]:
    """Remove float32 rounding errors, which would make a digest depend on the machine."""
    if declared is not None and np.allclose(measured, declared, rtol=0, atol=1e-5):
        return tuple(round(float(value), 8) for value in np.broadcast_to(declared, 3))
    return tuple(round(float(value), 4) + 0.0 for value in measured)  # + 0.0 replaces -0.0


def _iter_crops(size: int, options: dict[str, Any]) -> Iterator[tuple[float, str]]:
    """Yield each (crop fraction, crop mode), starting with those nearest to the declared ones."""
    resized = dict(options["size"])
    declared_edge = resized.get("shortest_edge") or resized.get("height") or size
    if options.get("crop_pct"):
        declared_edge = int(size / options["crop_pct"])
    edges = {max(declared_edge, size), *range(size, int(MAX_EDGE_RATIO * size) + 1)}
    for edge in sorted(edges, key=lambda edge: abs(edge - declared_edge)):
        crop_fraction = size / edge
        if math.floor(size / crop_fraction) < edge:  # as `frame_picture` inverts it
            crop_fraction = math.nextafter(crop_fraction, 0)
        for crop_mode in ("center-floor", "squash", "center"):
            yield crop_fraction, crop_mode
